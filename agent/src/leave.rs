//! `saltward-agent leave`: the machine retires its own key.

use std::time::Duration;

use saltward_base::{Result, cli};
use saltward_proto::MinionId;
use saltward_proto::messages::Leave;

use crate::client::Client;
use crate::key_files::KeyFiles;
use crate::machine::Machine;
use crate::retry::Retry;
use crate::state::{State, not_enrolled};
use crate::{gate, identity, run_id, ssh};

/// Retires this machine's key on the master. Says whether the master still accepted that key for the id.
pub async fn leave(machine: &Machine, wait: Duration) -> Result<(MinionId, bool)> {
    // A copy must not retire its original's key.
    identity::review_for_command(machine).await?;
    let try_once = async || {
        // Under the lock, or a running agent would find itself unknown and ask to come back.
        let mut locked = machine.lock().await?;
        let State { id: Some(id), enrolled: Some(key), contact: Some(contact), .. } = locked.state.clone()
        else {
            return Err(not_enrolled());
        };
        let request = Leave { id: id.clone(), run: run_id::latest(&machine.state_dir) };
        let reply = Client::new(&contact, Some(&key.load()?))?.send(&request).await?;
        locked.state.left = true;
        // If the enrolled key was not the accepted one, the candidate may be.
        if reply.retired {
            locked.state.candidate = None;
        }
        locked.release_space();
        locked.save()?;
        gate::close(machine)?;
        discard_staged_key(machine).await.unwrap_or_else(cli::warn);
        ssh::forget_pool(machine).map(|()| (id, reply.retired))
    };
    Retry::new(wait).repeat(try_once).await
}

async fn discard_staged_key(machine: &Machine) -> Result<()> {
    let salt = machine.salt()?;
    // Taking the lock removes half-written files too.
    let _keys = machine.lock_keys(&salt).await?;
    KeyFiles(&salt).discard_staged()
}
