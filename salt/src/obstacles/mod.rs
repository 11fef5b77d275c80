//! What on a master's disk makes a sign-in fail although the right key is accepted.
//!
//! docs/sign-in-failures.md lists each cause. Where a file cannot be looked at, nothing is said of it.

mod cache;
mod master_keys;
mod releases;
mod rights;
mod store;

use std::cell::OnceCell;
use std::fs::Metadata;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use releases::Releases;
use saltward_base::durable::Owner;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::bus::Endpoint;
use crate::config::SignInRules;
use crate::{KeyKind, KeyStore, MasterConfig, Release, RunningMaster};

const REFUSES_ALL: &str = "Salt refuses every minion";

#[derive(Clone, Debug)]
pub struct Obstacle {
    pub code: &'static str,
    /// `None` if it is not about one id.
    pub id: Option<MinionId>,
    pub message: String,
    pub fix: String,
    pub effect: Effect,
    /// Whether it is that the master's user may not use a file.
    pub is_lack_of_rights: bool,
    releases: Releases,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Salt will refuse the sign-in, whatever is written to `minions/`.
    Refuses,
    /// Salt will refuse the sign-in until the accepted file is written anew.
    RefusesThisFile,
    /// An accepted minion may still sign in.
    Hinders,
}

impl Obstacle {
    fn new(code: &'static str, message: String, fix: String) -> Self {
        Self {
            code,
            id: None,
            message,
            fix,
            effect: Effect::Refuses,
            is_lack_of_rights: false,
            releases: Releases::All,
        }
    }

    pub fn depends_on_release(&self) -> bool {
        self.releases != Releases::All
    }

    fn on(self, releases: Releases) -> Self {
        Self { releases, ..self }
    }

    fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }
}

/// Keeps the obstacles that stop `release`. If that is not known, those that depend on it stay, and stop nothing.
pub fn on_release(mut obstacles: Vec<Obstacle>, release: Option<Release>) -> Vec<Obstacle> {
    if let Some(release) = release {
        obstacles.retain(|obstacle| obstacle.releases.contains(release));
        return obstacles;
    }
    for obstacle in obstacles.iter_mut().filter(|obstacle| obstacle.depends_on_release()) {
        let releases = obstacle.releases.phrase();
        obstacle.message += &format!(". That holds on {releases}, and the master's release is not known");
        obstacle.effect = Effect::Hinders;
    }
    obstacles
}

/// One look at a master's files. It changes nothing, and opens no file that is not a regular one.
pub struct Inspection<'a> {
    master: &'a MasterConfig,
    running: &'a RunningMaster,
    store: KeyStore,
    user: Owner,
    rules: OnceCell<Option<SignInRules>>,
    required_kind: OnceCell<Option<KeyKind>>,
}

impl<'a> Inspection<'a> {
    pub fn of(master: &'a MasterConfig, running: &'a RunningMaster) -> Result<Self> {
        Ok(Self {
            master,
            running,
            store: KeyStore::of(master)?,
            user: rights::user_of(master)?,
            rules: OnceCell::new(),
            required_kind: OnceCell::new(),
        })
    }

    /// The obstacles that are not about one id.
    pub fn whole_master(&self) -> Vec<Obstacle> {
        let mut found = self.before_everyone();
        found.extend(self.sessions_folder());
        found.extend(self.unwritable_folders());
        found.extend(self.minion_cache());
        found.extend(self.signing_files());
        found.extend(self.at_next_start());
        found
    }

    /// The obstacles in the files that are named after `id`.
    pub fn one_id(&self, id: &MinionId) -> Vec<Obstacle> {
        let mut found = self.key_files(id);
        found.extend(self.invalid_id(id));
        found.extend(self.session_file(id));
        for obstacle in &mut found {
            obstacle.id = Some(id.clone());
        }
        found
    }

    /// What the next sign-in of `id` would meet.
    pub fn sign_in(&self, id: &MinionId) -> Vec<Obstacle> {
        let mut found = self.before_everyone();
        let unwritable = self.sessions_folder();
        if unwritable.is_some() && !self.has_session(id) {
            found.extend(unwritable);
        }
        found.extend(self.one_id(id));
        found
    }

    fn before_everyone(&self) -> Vec<Obstacle> {
        let mut found = self.key_folders();
        found.extend(self.autosign_folder());
        found.extend(self.public_key_file());
        found
    }

    /// Worked out only when needed, since most sign-ins meet nothing that depends on them.
    fn rules(&self) -> Option<&SignInRules> {
        self.rules.get_or_init(|| SignInRules::in_force(&self.master.config_dir, self.running).ok()).as_ref()
    }

    /// A master makes its missing folders when it starts, so only a running one can lack any.
    fn is_running(&self) -> bool {
        match &self.master.event_source {
            Endpoint::Unix(path) => UnixStream::connect(path).is_ok(),
            Endpoint::Tcp(address) => TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok(),
        }
    }
}

fn shown(path: &Path) -> String {
    text::printable(&path.to_string_lossy()).into_owned()
}

fn age(file: &Metadata) -> Duration {
    file.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

fn is_absent(path: &Path) -> bool {
    matches!(path.try_exists(), Ok(false))
}
