//! All that a decision or a view may look at. Nothing here writes.

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Errands, Failure, Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{Fingerprint, KeyStore, KeyText, MasterConfig, RunningMaster};
use tokio::sync::watch;

use super::Registry;
use crate::model::{Access, Findings, Now};
use crate::policy::liveness::Listening;
use crate::roster::Roster;
use crate::settings::Settings;

/// How long to wait for a file that may hang.
const FILE_PATIENCE: Duration = Duration::from_secs(2);

/// One connection to the registry, which it dereferences to, with the time and the site around it.
pub struct Context {
    registry: Registry,
    pub roster: Arc<Roster>,
    pub key_store: KeyStore,
    pub salt: Arc<MasterConfig>,
    /// What the master said when it was last asked. All contexts of a server share it.
    pub salt_answers: watch::Sender<Arc<RunningMaster>>,
    pub settings: Arc<Settings>,
    pub dry_run: bool,
    pub now: Now,
    /// Who the log says is acting.
    pub actor: String,
    /// Why, if they have said.
    pub reason: Option<String>,
    /// What they may do, and which ids they may know of.
    pub access: Access,
    /// Why `key_store` may not be the store that the running master uses.
    pub store_in_doubt: Option<Failure>,
    findings: watch::Receiver<Arc<Findings>>,
    key_folder: Errands,
    cache_folder: Errands,
    autoreject_file: Errands,
}

impl Context {
    pub fn new(
        registry: Registry,
        (salt, key_store): (Arc<MasterConfig>, KeyStore),
        settings: Arc<Settings>,
        findings: watch::Receiver<Arc<Findings>>,
        dry_run: bool,
    ) -> Self {
        Self {
            roster: Roster::new(salt.hash_type).into(),
            registry,
            key_store,
            salt,
            salt_answers: watch::Sender::default(),
            settings,
            dry_run,
            now: Now::default(),
            actor: String::new(),
            reason: None,
            access: Access::MASTER,
            store_in_doubt: None,
            findings,
            key_folder: Errands::new("Salt's key store", FILE_PATIENCE),
            cache_folder: Errands::new("Salt's cache folder", FILE_PATIENCE),
            autoreject_file: Errands::new("the master's autoreject_file", FILE_PATIENCE),
        }
    }

    /// Returns what opens more contexts like this one, for [snapshots](Self::begin_snapshot). `file` is SQLite's.
    pub fn readers(&self, file: PathBuf) -> impl Fn() -> Result<Self> + use<> {
        let (salt, settings) = ((self.salt.clone(), self.key_store.clone()), self.settings.clone());
        let (roster, findings) = (self.roster.clone(), self.findings.clone());
        let (master, dry_run) = (self.master, self.dry_run);
        let salt_answers = self.salt_answers.clone();
        move || {
            let registry = Registry::reader(&file, settings.database.as_ref(), master)?;
            let new = Self::new(registry, salt.clone(), settings.clone(), findings.clone(), dry_run);
            Ok(Self { roster: roster.clone(), salt_answers: salt_answers.clone(), ..new })
        }
    }

    /// Fixes the registry and the findings as they are while the result of `pause` is held.
    pub fn begin_snapshot<G>(mut self, pause: impl FnOnce() -> G) -> Result<Snapshot> {
        self.engine.begin()?;
        let (_paused, live) = (pause(), self.findings.clone());
        self.findings = watch::channel(self.findings()).1;
        self.load_masters().map(|()| Snapshot(self, live))
    }

    /// Whether the operator who asks may know of `id`.
    pub fn may_see(&self, id: &MinionId) -> bool {
        self.access.reach.has(id)
    }

    pub fn findings(&self) -> Arc<Findings> {
        self.findings.borrow().clone()
    }

    pub fn listening(&self) -> Listening {
        let since = self.masters().iter().map(|master| master.listening_since).max();
        Listening { now: self.now.listened, since: since.unwrap_or(self.now.listened) }
    }

    /// Refuses, before anything is recorded, a change that could not reach Salt's store.
    pub fn check_may_write(&self) -> Result<()> {
        if self.dry_run {
            let cause = "the server runs with --dry-run, so it changes nothing of Salt's";
            return Err(Kind::Failed.because("dry-run", cause).next("Restart it without that flag."));
        }
        self.check_store_is_the_masters()?;
        self.key_store.check_writable()
    }

    pub fn check_store_is_the_masters(&self) -> Result<()> {
        self.store_in_doubt.clone().map_or(Ok(()), Err)
    }

    /// For a view, which must answer even if that folder hangs.
    pub fn check_key_dir(&self) -> Result<()> {
        let salt = self.salt.clone();
        self.key_folder.wait(move || salt.check_key_dir())
    }

    pub fn is_autorejected(&self, id: &MinionId) -> Result<bool> {
        if self.salt.autoreject_file.is_none() {
            return Ok(false);
        }
        let (salt, id) = (self.salt.clone(), id.clone());
        self.autoreject_file.wait(move || saltward_salt::is_autorejected(&salt, &id))
    }

    /// Fails if that folder hangs.
    pub fn in_cache_folder<T>(&self, work: impl FnOnce(&MasterConfig) -> T + Send + 'static) -> Result<T>
    where
        T: Send + 'static,
    {
        let salt = self.salt.clone();
        self.cache_folder.wait(move || Ok(work(&salt)))
    }

    /// Whether Salt's traces count, for a command that `asks` for them.
    pub fn has_history(&self, asks: bool) -> bool {
        asks && self.salt.cache.lacks_history.is_none()
    }

    pub fn fingerprint(&self, key: &KeyText) -> Fingerprint {
        key.fingerprint(self.salt.hash_type)
    }

    pub fn short(&self, key: &KeyText) -> String {
        self.fingerprint(key).short().to_owned()
    }

    /// `saltward VERB ID --fingerprint …`, for exactly this key.
    pub fn command_for(&self, verb: &str, id: &MinionId, key: &KeyText) -> String {
        id.command(verb, &format!("--fingerprint {}", self.short(key)))
    }
}

pub struct Snapshot(pub Context, watch::Receiver<Arc<Findings>>);

impl Snapshot {
    /// Returns the context, if it can be used again.
    pub fn end(self) -> Option<Context> {
        self.0.end(Ok(())).ok().map(|()| Context { findings: self.1, ..self.0 })
    }
}

impl Deref for Context {
    type Target = Registry;

    fn deref(&self) -> &Registry {
        &self.registry
    }
}

impl DerefMut for Context {
    fn deref_mut(&mut self) -> &mut Registry {
        &mut self.registry
    }
}
