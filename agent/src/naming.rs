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
    let id = match (named.or(token.and_then(|token| token.id.as_ref())), salt.operators_id(), &state.id) {
        (Some(id), ..) | (None, None, Some(id)) => id.clone(),
        (None, Some(configured), _) => MinionId::new_id(&configured)?,
        (None, None, None) if salt.looks_up_id() => return Err(id_is_looked_up()),
        // Before Salt's cached id, which may be the name that the image was built under.
        (None, None, None) if settings.id_from_hostname => from_host_name(salt)?,
        (None, None, None) => {
            let cached = salt.current_id()?.ok_or_else(|| {
                Kind::Config
                    .because("no-id", "nothing says which id this machine has")
                    .next("Give --id or --id-from-hostname, use a grant, or set id in Salt's config.")
            })?;
            // Salt would take a byte-order mark for part of the id, which nobody means.
            MinionId::new_id(cached.trim_start_matches('\u{feff}'))?
        }
    };
    id.check_new()?;
    salt.check_will_use(&id)?;
    Ok(id)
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
            .next("Change it back, or enrol the new id with a grant. Quote an id such as 007 or yes, or YAML rewrites it.")),
    }
}

pub fn from_host_name(salt: &MinionConfig) -> Result<MinionId> {
    let name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    if matches!(name.as_str(), "" | "localhost" | "localhost.localdomain" | "(none)") {
        return Err(Kind::Config
            .because("no-id", format_args!("the host name is {name:?}, which cannot be an id"))
            .next("Set the host name first."));
    }
    MinionId::new_id(&salt.qualified(&name))
}
