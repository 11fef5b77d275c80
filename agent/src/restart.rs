//! Restarting the minion, which reads its private key and its id only when it starts.

use std::process::Stdio;
use std::time::Duration;

use saltward_base::{Kind, Result};
use tokio::process::Command;

use crate::machine::Machine;

const RESTART_TIMEOUT: Duration = Duration::from_secs(180);

/// The debt is in the state, so that a kill between changing a key and restarting does not lose it.
pub async fn if_owed(machine: &Machine) -> Result<()> {
    if !machine.state()?.restart_owed {
        return Ok(());
    }
    // Not under the lock: the minion's start runs the boot gate, which takes it.
    restart(&machine.settings.restart_minion).await?;
    set_owed(machine, false).await
}

pub async fn set_owed(machine: &Machine, owed: bool) -> Result<()> {
    let mut locked = machine.lock().await?;
    locked.state.restart_owed = owed;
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
