//! `saltward-agent leave`: the machine retires its own key.

use std::time::Duration;

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_proto::messages::Leave;

use crate::client::Client;
use crate::machine::Machine;
use crate::retry::Retry;
use crate::state::{State, not_enrolled};
use crate::{gate, run_id, ssh};

/// Retires this machine's key on the master. Says whether the master still accepted that key for the id.
pub async fn leave(machine: &Machine, wait: Duration) -> Result<(MinionId, bool)> {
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
        locked.save()?;
        gate::close(machine)?;
        ssh::forget_pool(machine).map(|()| (id, reply.retired))
    };
    Retry::new(wait).repeat(try_once).await
}
