//! Telling the server that this machine is shutting down, so that its silence is no surprise.

use std::process::Stdio;
use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_proto::messages::Shutdown;
use tokio::process::Command;
use tokio::time::timeout;

use crate::client::Client;
use crate::machine::Machine;
use crate::state::not_enrolled;
use crate::{identity, run_id};

/// The longest that a stopping agent holds up its machine.
const PATIENCE: Duration = Duration::from_secs(5);

/// Says whether the server believed it, which it does not of a key that another machine may be using.
pub async fn announce(machine: &Machine) -> Result<(MinionId, bool)> {
    let state = identity::reviewed_state(machine)?;
    let (id, key, contact) = state.enrolment().ok_or_else(not_enrolled)?;
    let notice = Shutdown { id: id.clone(), run: run_id::latest(&machine.state_dir) };
    let client = Client::new(contact, Some(&key.load()?))?;
    let too_slow = Kind::Unreachable.because("unreachable", "the server did not answer in time");
    let reply = timeout(PATIENCE, client.send(&notice)).await;
    Ok((id.clone(), reply.map_err(|_| too_slow.next("Check that this machine can reach it."))??.noted))
}

/// For an agent that has been told to stop, which it also is for a restart or an upgrade.
pub async fn announce_if_so(machine: &Machine) {
    let mut ask = Command::new("systemctl");
    let state =
        timeout(PATIENCE, ask.arg("is-system-running").stdin(Stdio::null()).kill_on_drop(true).output())
            .await;
    if !matches!(state, Ok(Ok(state)) if state.stdout.trim_ascii() == b"stopping") {
        return;
    }
    match announce(machine).await {
        Ok(_) => tracing::info!("told the server that this machine is shutting down"),
        Err(failure) => {
            tracing::warn!(code = failure.code, "the server knows nothing of this shutdown: {failure}")
        }
    }
}
