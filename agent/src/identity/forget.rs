//! Forgetting the key and the id of the minion that this disk used to be.

use saltward_base::{Result, cli, durable};
use saltward_proto::MinionId;
use saltward_salt::MinionConfig;

use super::finding::Finding;
use super::rules::{Id, Key};
use crate::key_files::{Found, KeyFiles, PRIVATE, PUBLIC};
use crate::machine::{LockedState, Machine};
use crate::seal::{files_named_like, key_left_behind};
use crate::ssh;
use crate::state::{self, NewMinion, RemovedId, State};

/// How the names of the agent's own copies of a key begin. An operator's `minion.pem.bak` is not among them.
const KEY_COPIES: [&str; 6] = [
    "minion.pem.previous",
    "minion.pem.next",
    "minion.pub.next",
    "minion.pem.damaged-",
    "minion.pem.ambiguous-",
    "minion.pem.unaccepted-",
];

/// The state goes last, so that after a kill the next review has the same verdict and finishes the job.
pub fn forget(
    machine: &Machine,
    salt: &MinionConfig,
    locked: &mut LockedState<'_>,
    finding: &Finding,
) -> Result<()> {
    let mut paths = files_named_like(&machine.state_dir, &[&format!("{}.", state::FILE_NAME)])?;
    paths.extend(key_left_behind(salt, &locked.state));
    if salt.pki_dir.is_dir() {
        durable::sweep_staged(&salt.pki_dir);
        paths.extend(files_named_like(&salt.pki_dir, &KEY_COPIES)?);
    }
    if finding.key == Key::JustRestored {
        paths.extend([PRIVATE, PUBLIC].map(|name| KeyFiles(salt).path(name)));
    }
    for path in paths {
        durable::remove(&path)?;
    }
    salt.forget_own_id()?;
    // A user's folder that cannot be changed must not leave the minion's key in the state.
    ssh::remove_own_keys(machine).map(drop).unwrap_or_else(cli::warn);
    ssh::forget_pool(machine).unwrap_or_else(cli::warn);

    let old_id = locked.state.id.clone();
    let old_key = locked.state.enrolled.as_ref().and_then(|key| key.id());
    locked.state = what_is_kept(&locked.state);
    if finding.id == Id::Intact
        && let Some(new_minion) = &mut locked.state.new_minion
    {
        new_minion.removed_id = old_id.clone().zip(old_key).map(|(id, key)| RemovedId { id, key });
    }
    locked.save()?;
    if let Some(id) = old_id {
        tracing::warn!(
            code = "new-minion",
            "this machine is a copy of {id}, or was cleaned or renamed, so the agent has forgotten that id and its key"
        );
    }
    Ok(())
}

/// No secret: whoever gave the original a token did not give it to each copy.
pub fn what_is_kept(old: &State) -> State {
    let mut state = State::default();
    state.contact.clone_from(&old.contact);
    state.token_file_used.clone_from(&old.token_file_used);
    let old_token = old.token.as_ref().map(|token| token.encode().hash());
    state.new_minion = Some(NewMinion { old_token, removed_id: None });
    state
}

/// The id that the agent removed, if its key has come back. Then the machine has only moved, and without
/// that id its minion would start under the host's name.
pub fn id_to_put_back<'a>(salt: &MinionConfig, state: &'a State) -> Option<&'a MinionId> {
    let removed = state.new_minion.as_ref()?.removed_id.as_ref()?;
    if !state.awaits_adoption() || salt.current_id().ok()?.is_some() {
        return None;
    }
    let is_back = matches!(KeyFiles(salt).inspect(), Ok(Found::Valid(key)) if key.id() == removed.key);
    is_back.then_some(&removed.id)
}

pub async fn put_id_back(machine: &Machine) -> Result<()> {
    let mut locked = machine.lock().await?;
    let salt = machine.salt()?;
    let Some(id) = id_to_put_back(&salt, &locked.state) else { return Ok(()) };
    salt.write_own(id, None)?;
    tracing::warn!("the key of {id} is back, so that id is too");
    // Only once: if the id goes again, someone has removed it.
    if let Some(new_minion) = &mut locked.state.new_minion {
        new_minion.removed_id = None;
    }
    locked.save()
}
