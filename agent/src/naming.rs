//! Which id this machine asks for. It is never guessed.

use saltward_base::{Failure, Kind, Result};
use saltward_proto::{MinionId, Token};
use saltward_salt::MinionConfig;

use crate::settings::Settings;
use crate::state::State;

pub fn choose(
    named: Option<&MinionId>,
    token: Option<&Token>,
    salt: &MinionConfig,
    state: &State,
    settings: &Settings,
) -> Result<MinionId> {
    let id = if let Some(id) = named {
        id.clone()
    } else if let Some(source) = &settings.id_flag {
        source.id(salt, state)?
    } else if let Some(id) = token.and_then(|token| token.id.as_ref()) {
        id.clone()
    } else {
        machines_own(salt, state, settings)?
    };
    id.check_new()?;
    salt.check_will_use(&id)?;
    Ok(id)
}

fn machines_own(salt: &MinionConfig, state: &State, settings: &Settings) -> Result<MinionId> {
    if let Some(configured) = salt.operators_id() {
        return MinionId::new_id(&configured);
    }
    if let Some(id) = &state.id {
        return Ok(id.clone());
    }
    if salt.looks_up_id() {
        return Err(id_is_looked_up());
    }
    // Before Salt's cached id, which may be the name that the image was built under.
    if let Some(source) = settings.id_source() {
        return source.id(salt, state);
    }
    let cached = salt.current_id()?.ok_or_else(|| {
        Kind::Config
            .because("no-id", "nothing says which id this machine has")
            .next("Give --id, --id-from-hostname or --id-command, use a grant, or set id in Salt's config.")
    })?;
    // Salt would take a byte-order mark for part of the id, which nobody means.
    MinionId::new_id(cached.trim_start_matches('\u{feff}'))
}

pub fn id_is_looked_up() -> Failure {
    Kind::Config
        .because("no-id", "Salt looks this minion's id up in sdb, so saltward cannot tell what it is")
        .next("Give --id with what this prints: salt-call --local grains.get id")
}

/// Refuses to go on as `id` once Salt's files give the minion another.
pub fn check_unchanged(salt: &MinionConfig, id: &MinionId) -> Result<()> {
    match salt.current_id()?.filter(|current| current != id.as_str()) {
        None => Ok(()),
        Some(current) => Err(Kind::Config
            .because("id-mismatch", format_args!("Salt now gives this minion the id {current}, but it enrolled as {id}"))
            .next("To rename it, give its file in the master's minions folder the new name, or enrol the new id with a grant. Otherwise change it back. Quote an id such as 007 or yes, or YAML rewrites it.")),
    }
}
