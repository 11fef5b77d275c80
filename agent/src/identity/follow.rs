//! Carrying on under the id that Salt now has, once the master accepts the minion's key there.

use saltward_base::{Result, cli};
use saltward_proto::MinionId;
use saltward_proto::messages::{Enroll, ProvenEnroll};
use saltward_salt::MinionConfig;

use crate::client::Client;
use crate::key_files::{Found, KeyFiles, MASTER};
use crate::machine::Machine;

/// For a machine that was renamed, or is a new minion. It offers no secret and makes no key, so it can only
/// be adopted: who gets in stays the operator's decision, as it is with Salt alone.
pub async fn follow_salts_id(machine: &Machine) -> Result<()> {
    let mut locked = machine.lock().await?;
    let salt = machine.salt()?;
    let files = KeyFiles(&salt);
    let state = &mut locked.state;
    let (Some(id), Some(contact), Found::Valid(key)) = (salts_id(&salt)?, &state.contact, files.inspect()?)
    else {
        return Ok(());
    };
    let may_ask = match state.enrolment() {
        Some((old_id, enrolled, _)) => *old_id != id && enrolled.id() == Some(key.id()),
        // Salt stores its master's key when it signs in. Asking sooner would only make a hold.
        None => state.awaits_adoption() && files.path(MASTER).exists(),
    };
    if !may_ask {
        return Ok(());
    }
    let enroll = Enroll {
        id: id.clone(),
        public_key: key.public().as_str().to_owned(),
        secret: None,
        endorsement: None,
        run: None,
        is_repeat: false,
    };
    let request = ProvenEnroll { enroll, proof: None, tpm: None };
    let reply = Client::new(contact, Some(&key))?.send(&request).await?;
    if !reply.outcome.is_enrolled() {
        return Ok(());
    }
    tracing::info!("the master accepts this minion's key as {id}, so the agent carries on under that id");
    state.id = Some(id);
    state.restart_owed |= reply.restart_minion;
    // A grant and a candidate were for the old id.
    state.token.take_if(|token| token.id.is_some());
    state.candidate = None;
    files.discard_staged().unwrap_or_else(cli::warn);
    locked.save_in_reserved_space()
}

pub fn salts_id(salt: &MinionConfig) -> Result<Option<MinionId>> {
    salt.current_id()?.as_deref().map(MinionId::new_id).transpose()
}
