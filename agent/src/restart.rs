//! Restarting the minion, which reads its private key and its id only when it starts.

use std::fs::File;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use saltward_base::durable::Lock;
use saltward_base::{IoContext, Kind, Result};
use saltward_salt::MinionConfig;
use tokio::process::Command;

use crate::key_files::{Found, KeyFiles};
use crate::key_kind;
use crate::machine::Machine;
use crate::salt_daemons::SaltDaemons;
use crate::salt_processes::MinionProcess;
use crate::state::State;

const RESTART_TIMEOUT: Duration = Duration::from_secs(180);

pub enum Restart {
    /// It has been made, or none was needed.
    NotOwed,
    /// It stays owed, since it would cut the minion off now.
    PutOff,
}

/// `restart_owed` is in the state, so that a kill between changing a key and restarting does not lose the
/// restart.
pub async fn if_owed(machine: &Machine) -> Result<()> {
    if_still_owed(machine, &mut None).await.map(drop)
}

/// For a caller that tries again. `restarted_for` is the state for which the last restart was made, so that a
/// disk too full to record a restart does not cause one at every try.
pub async fn if_still_owed(machine: &Machine, restarted_for: &mut Option<State>) -> Result<Restart> {
    if !machine.state()?.restart_owed {
        return Ok(Restart::NotOwed);
    }
    // Not the state's lock: the minion's start runs the boot gate, which takes that one.
    let _only_restarter = Lock::wait_for(&make_lock_file(machine)?).await?;
    loop {
        let before = machine.state()?;
        if !before.restart_owed {
            return Ok(Restart::NotOwed);
        }
        if awaits_another_kind_of_key(machine) {
            return Ok(Restart::PutOff);
        }
        if restarted_for.as_ref() != Some(&before) {
            restart_all(machine).await?;
            *restarted_for = Some(before.clone());
        }
        let mut locked = machine.lock().await?;
        // A key that changed again meanwhile needs another restart.
        locked.state.restart_owed &= locked.state.enrolled != before.enrolled;
        locked.save()?;
        *restarted_for = None;
    }
}

/// After a change of `key_type`, a running minion goes on with its key, and a restarted one could not use it.
fn awaits_another_kind_of_key(machine: &Machine) -> bool {
    let Ok(salt) = machine.salt() else { return false };
    matches!(KeyFiles(&salt).inspect(), Ok(Found::Valid(key)) if !key_kind::suits(&salt, key.kind()))
}

pub fn make_lock_file(machine: &Machine) -> Result<PathBuf> {
    let path = machine.state_dir.join("restart.lock");
    File::options().append(true).create(true).open(&path).or_cannot("open", &path)?;
    Ok(path)
}

pub async fn mark_owed(machine: &Machine) -> Result<()> {
    let mut locked = machine.lock().await?;
    locked.state.restart_owed = true;
    locked.save()
}

/// Refuses where systemd runs some other minion than this one, and nothing says how this one is restarted.
pub fn check_possible(machine: &Machine) -> Result<()> {
    if is_under_systemd()
        && machine.settings.restart_minion.is_none()
        && machine.installation().unit.is_none()
    {
        return Err(Kind::Config
            .because("restart-failed", "the usual unit runs another minion, so this one cannot be restarted")
            .next("Set minion-unit or restart-minion in agent.toml."));
    }
    Ok(())
}

/// Refuses too where the agent could only say that a restart is due, since nobody may be there to read that.
pub async fn check_unattended(machine: &Machine) -> Result<()> {
    let has_command =
        machine.settings.restart_minion.as_ref().map_or_else(is_under_systemd, |it| !it.is_empty());
    if !has_command && MinionProcess::default().runs(&machine.salt()?).await != Some(false) {
        return Err(Kind::Config
            .because("restart-failed", "its agent has no way to restart the minion")
            .next("Set restart-minion in agent.toml."));
    }
    Ok(())
}

fn is_under_systemd() -> bool {
    sd_notify::booted().unwrap_or(false)
}

async fn restart_all(machine: &Machine) -> Result<()> {
    let salt = machine.salt().ok();
    salt.as_ref().map_or(Ok(()), check_would_start)?;
    let unit = machine.installation().unit.filter(|_| is_under_systemd());
    let syndic = match salt.and_then(|salt| SaltDaemons::of(&salt).syndic_restart(machine)) {
        Some(command) => restart("syndic", &command).await,
        None => Ok(()),
    };
    let command = match (&machine.settings.restart_minion, unit) {
        (Some(command), _) => command.clone(),
        (None, Some(unit)) if is_switched_off(&unit).await => return syndic,
        (None, Some(unit)) => vec!["systemctl".into(), "restart".into(), unit],
        (None, None) => Vec::new(),
    };
    restart("minion", &command).await.and(syndic)
}

/// Keeps a running minion from being stopped if it would not start again.
fn check_would_start(salt: &MinionConfig) -> Result<()> {
    let bad_config = salt.sign_in.fault("bad-salt-config").cloned();
    if let Some(fault) = bad_config.or_else(|| crate::sign_in::refused_options(salt).next()) {
        return Err(fault);
    }
    match KeyFiles(salt).inspect()? {
        Found::Valid(_) | Found::OddPublic(_) => Ok(()),
        Found::Nothing | Found::Damaged | Found::Unusable(_) => Err(Kind::Failed
            .because("restart-failed", "the minion is not restarted, since its key is missing or damaged")
            .next("Run saltward-agent enroll, which fixes it or says why it cannot.")),
    }
}

/// An inactive unit is not enough to tell: when the master denies a Salt 3008 minion, it exits as if it was
/// stopped.
async fn is_switched_off(unit: &str) -> bool {
    let mut show = Command::new("systemctl");
    let shown = show.args(["show", "--property=ActiveState,UnitFileState", unit]).output().await;
    let shown = shown.map(|shown| String::from_utf8_lossy(&shown.stdout).into_owned()).unwrap_or_default();
    shown.contains("=inactive") && (shown.contains("=disabled") || shown.contains("=masked"))
}

async fn restart(daemon: &str, command: &[String]) -> Result<()> {
    let Some((program, arguments)) = command.split_first() else {
        tracing::warn!(
            "if salt-{daemon} is running, restart it: restart-{daemon} in agent.toml names no command"
        );
        return Ok(());
    };
    tracing::info!("restarting the {daemon}");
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
        .next(format_args!("Restart salt-{daemon} by hand. Until then it may not be able to sign in.")))
}
