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

use crate::Release;
use releases::Releases;
use saltward_base::durable::Owner;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::bus::Endpoint;
use crate::config::SignInRules;
use crate::{KeyKind, KeyStore, MasterConfig};

const REFUSES_ALL: &str = "Salt refuses every minion";

#[derive(Clone, Debug)]
pub struct Obstacle {
    pub code: &'static str,
    /// `None` if it is not about one id.
    pub id: Option<MinionId>,
    pub message: String,
    pub fix: String,
    pub effect: Effect,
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
        Self { code, id: None, message, fix, effect: Effect::Refuses, releases: Releases::All }
    }

    fn on(self, releases: Releases) -> Self {
        Self { releases, ..self }
    }

    fn with(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }
}

/// Keeps the obstacles that stop the installed Salt. `release` is called only if that matters.
pub fn on_release(mut obstacles: Vec<Obstacle>, release: impl FnOnce() -> Option<Release>) -> Vec<Obstacle> {
    if obstacles.iter().all(|obstacle| obstacle.releases == Releases::All) {
        return obstacles;
    }
    if let Some(release) = release() {
        obstacles.retain(|obstacle| obstacle.releases.contains(release));
        return obstacles;
    }
    for obstacle in obstacles.iter_mut().filter(|obstacle| obstacle.releases != Releases::All) {
        let releases = obstacle.releases.phrase();
        obstacle.message += &format!(". That holds on {releases}, and salt --version gave no answer");
        obstacle.effect = Effect::Hinders;
    }
    obstacles
}

/// One look at a master's files. It changes nothing, and opens no file that is not a regular one.
pub struct Inspection<'a> {
    master: &'a MasterConfig,
    store: KeyStore,
    user: Owner,
    rules: OnceCell<Option<SignInRules>>,
    required_kind: OnceCell<Option<KeyKind>>,
}

impl<'a> Inspection<'a> {
    pub fn of(master: &'a MasterConfig) -> Result<Self> {
        Ok(Self {
            master,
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
        found.extend(self.key_type());
        found.extend(self.stored_signature());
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

    /// Read only when needed, since most sign-ins meet nothing that depends on them.
    fn rules(&self) -> Option<&SignInRules> {
        self.rules.get_or_init(|| SignInRules::load(&self.master.config_dir).ok()).as_ref()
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
