//! Which id this machine asks for. It is never guessed.

use saltward_base::{Kind, Result};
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
        // Before Salt's cached id, which may be the name that the image was built under.
        (None, None, None) if settings.id_from_hostname => from_host_name(salt)?,
        (None, None, None) => MinionId::new_id(&salt.current_id()?.ok_or_else(|| {
            Kind::Config
                .because("no-id", "nothing says which id this machine has")
                .next("Give --id or --id-from-hostname, use a grant, or set id in Salt's config.")
        })?)?,
    };
    id.check_new()?;
    salt.check_will_use(&id)?;
    Ok(id)
}

pub fn from_host_name(salt: &MinionConfig) -> Result<MinionId> {
    let name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    if matches!(name.as_str(), "" | "localhost" | "localhost.localdomain" | "(none)") {
        return Err(Kind::Config
            .because("no-id", format_args!("the host name is {name:?}, which is no id"))
            .next("Set the host name first."));
    }
    MinionId::new_id(&salt.qualified(&name))
}
