//! Where this machine keeps things, and the lock under which they change.

use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use saltward_base::durable::{self, Lock};
use saltward_base::{IoContext, Result};
use saltward_salt::MinionConfig;

use crate::installation::Installation;
use crate::settings::Settings;
use crate::state::State;

#[derive(Clone, Debug)]
pub struct Machine {
    pub state_dir: PathBuf,
    pub salt_config_dir: Option<PathBuf>,
    pub settings: Settings,
}

/// The agent's state, which no other process changes while this exists.
pub struct LockedState<'a> {
    machine: &'a Machine,
    pub state: State,
    saved: State,
    _lock: Lock,
}

impl Machine {
    /// Found out each time, since Salt may be installed while the agent runs.
    pub fn installation(&self) -> Installation {
        let folder = self.salt_config_dir.as_ref().or(self.settings.salt_config_dir.as_ref());
        let unit = self.settings.minion_unit.as_ref().map(|unit| unit.0.as_str());
        Installation::find(Path::new("/"), folder.map(PathBuf::as_path), unit)
    }

    pub fn salt(&self) -> Result<MinionConfig> {
        let Installation { build, config_dir, .. } = self.installation();
        MinionConfig::load_for(build, &config_dir)
    }

    pub fn state(&self) -> Result<State> {
        State::load(&self.state_dir)
    }

    pub async fn lock(&self) -> Result<LockedState<'_>> {
        durable::make_folder(&self.state_dir, 0o700)?;
        let lock = Lock::wait_for(&self.state_dir).await?;
        durable::sweep_staged(&self.state_dir);
        let state = State::load_or_start_over(&self.state_dir)?;
        Ok(LockedState { machine: self, saved: state.clone(), state, _lock: lock })
    }

    /// Locks Salt's key folder too, against an agent with another state folder. Call [`Self::lock`] first.
    pub async fn lock_keys(&self, salt: &MinionConfig) -> Result<Option<Lock>> {
        if durable::make_folder(&salt.pki_dir, 0o700)?
            && let Some(owner) = salt.owner
        {
            chown(&salt.pki_dir, Some(owner.uid), Some(owner.gid))
                .or_cannot("change the owner of", &salt.pki_dir)?;
        }
        if salt.pki_dir.canonicalize().ok() == self.state_dir.canonicalize().ok() {
            return Ok(None);
        }
        let lock = Lock::wait_for(&salt.pki_dir).await?;
        durable::sweep_staged(&salt.pki_dir);
        Ok(Some(lock))
    }
}

impl LockedState<'_> {
    /// Writes the state if it has changed.
    pub fn save(&mut self) -> Result<()> {
        if self.state != self.saved {
            self.state.save(&self.machine.state_dir)?;
            self.saved = self.state.clone();
        }
        Ok(())
    }

    pub fn reserve_space(&self) -> Result<()> {
        self.state.reserve_space(&self.machine.state_dir)
    }

    pub fn release_space(&self) {
        State::release_space(&self.machine.state_dir);
    }

    /// Writes the state if it has changed, in the space that was reserved if there is any.
    pub fn save_in_reserved_space(&mut self) -> Result<()> {
        if self.state != self.saved {
            self.state.save_in_reserved_space(&self.machine.state_dir)?;
            self.saved = self.state.clone();
        }
        self.release_space();
        Ok(())
    }
}
