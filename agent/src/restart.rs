//! Restarting the minion, which reads its private key and its id only when it starts.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use saltward_base::durable::Lock;
use saltward_base::{IoContext, Kind, Result};
use tokio::process::Command;

use crate::machine::Machine;

const RESTART_TIMEOUT: Duration = Duration::from_secs(180);

/// The debt is in the state, so that a kill between changing a key and restarting does not lose it.
pub async fn if_owed(machine: &Machine) -> Result<()> {
    if !machine.state()?.restart_owed {
        return Ok(());
    }
    // Not the state's lock: the minion's start runs the boot gate, which takes that one.
    let path = machine.state_dir.join("restart.lock");
    File::options().append(true).create(true).open(&path).or_cannot("open", &path)?;
    let _only_restarter = Lock::wait_for(&path).await?;
    loop {
        let before = machine.state()?;
        if !before.restart_owed {
            return Ok(());
        }
        restart(&machine.settings.restart_minion).await?;
        let mut locked = machine.lock().await?;
        // A key that changed again meanwhile needs another.
        locked.state.restart_owed &= locked.state.enrolled != before.enrolled;
        locked.save()?;
    }
}

pub async fn owe(machine: &Machine) -> Result<()> {
    let mut locked = machine.lock().await?;
    locked.state.restart_owed = true;
    locked.save()
}

async fn restart(command: &[String]) -> Result<()> {
    let Some((program, arguments)) = command.split_first() else {
        tracing::warn!(
            "if salt-minion is running, restart it: restart-minion in agent.toml names no command"
        );
        return Ok(());
    };
    tracing::info!("restarting the minion");
    let mut child = Command::new(program);
    child.args(arguments).env_remove("SALTWARD_TOKEN").env_remove("NOTIFY_SOCKET");
    // A daemon that the command leaves behind must not hold a caller's pipes open.
    child.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let cause = match tokio::time::timeout(RESTART_TIMEOUT, child.status()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => status.to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not finish".into(),
    };
    Err(Kind::Failed
        .because("restart-failed", format_args!("`{}` failed: {cause}", command.join(" ")))
        .next("Restart salt-minion by hand. Until then it may not be able to sign in."))
}
