//! The Salt master beside this server: what it has said, what its bus shows of it, and its files, any of which may hang.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use saltward_base::{Errands, Failure, Kind, Result, lock};
use saltward_proto::MinionId;
use saltward_proto::pace::Backoff;
use saltward_salt::{Dropfile, KeyStore, MasterConfig, PlainKey, RunningMaster};
use tokio::sync::{broadcast, watch};

use crate::model::MasterState;

/// How long a request or a duty waits for a file.
pub const FILE_PATIENCE: Duration = Duration::from_secs(10);

/// The pauses before trying again something that costs the master each time.
pub const BACKOFF: Backoff = Backoff::between(Duration::from_secs(5), Duration::from_secs(900));

const MAX_UNREAD_ECHOES: usize = 64;

/// One unbroken connection to the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub made: Instant,
    pub master_age: Duration,
}

pub struct SaltMaster {
    pub config: Arc<MasterConfig>,
    connection: watch::Sender<Option<Connection>>,
    /// What it said when it was last asked.
    answers: watch::Sender<Arc<RunningMaster>>,
    /// It has started again since then.
    has_unasked_start: AtomicBool,
    /// The stamps of saltward's events, as they come back over the bus.
    pub echoes: broadcast::Sender<String>,
    /// The connection during which every minion was last pinged, to find the syndics.
    searched_for_syndics: Mutex<Option<Connection>>,
    aes_rotations: AtomicU64,
    pings: AtomicU64,
    pki_folder: Errands,
    key_store: Errands,
    autoreject_file: Errands,
    cache_folder: Errands,
    minion_cache: Errands,
    job_cache: Errands,
    /// Whether its cache has been gone over since this server started.
    pub surveyed: watch::Sender<bool>,
    pub surveying: tokio::sync::Mutex<()>,
}

impl SaltMaster {
    pub fn new(config: Arc<MasterConfig>, answers: watch::Sender<Arc<RunningMaster>>) -> Self {
        Self {
            config,
            connection: watch::Sender::default(),
            answers,
            has_unasked_start: AtomicBool::default(),
            echoes: broadcast::Sender::new(MAX_UNREAD_ECHOES),
            searched_for_syndics: Mutex::default(),
            aes_rotations: AtomicU64::default(),
            pings: AtomicU64::default(),
            pki_folder: Errands::new("the master's pki_dir", FILE_PATIENCE),
            key_store: Errands::new("Salt's key store", 6 * FILE_PATIENCE),
            autoreject_file: Errands::new("the master's autoreject_file", FILE_PATIENCE),
            cache_folder: Errands::new("Salt's cache folder", FILE_PATIENCE),
            minion_cache: Errands::new("Salt's cache folder", 6 * FILE_PATIENCE),
            job_cache: Errands::new("Salt's job cache", 60 * FILE_PATIENCE),
            surveyed: watch::Sender::default(),
            surveying: Default::default(),
        }
    }

    pub fn connection(&self) -> Option<Connection> {
        *self.connection.borrow()
    }

    pub fn set_connection(&self, connection: Option<Connection>) {
        self.connection.send_replace(connection);
    }

    /// Waits until the master has stopped or started since `connection` was the current one.
    pub async fn change_from(&self, connection: Option<Connection>) {
        self.connection.subscribe().wait_for(|now| *now != connection).await.ok();
    }

    pub fn last_answers(&self) -> Arc<RunningMaster> {
        self.answers.borrow().clone()
    }

    /// `None` from a start of the master until it has answered.
    pub fn current_answers(&self) -> Option<Arc<RunningMaster>> {
        (!self.has_unasked_start.load(Ordering::SeqCst)).then(|| self.last_answers())
    }

    pub fn note_unasked_start(&self) {
        self.has_unasked_start.store(true, Ordering::SeqCst);
    }

    pub fn set_answers(&self, answers: Arc<RunningMaster>) {
        self.answers.send_replace(answers);
        self.has_unasked_start.store(false, Ordering::SeqCst);
    }

    /// A master's sockets appear well before it answers, and its minions need time to find it again.
    pub fn state(&self, grace: Duration) -> MasterState {
        match self.connection() {
            Some(connection) if connection.master_age + connection.made.elapsed() >= grace => MasterState::Up,
            Some(_) => MasterState::Starting,
            None => MasterState::Down,
        }
    }

    /// Runs `search` if this is a master of syndics, until it has succeeded once on this connection.
    pub async fn search_for_syndics(&self, search: impl Future<Output = Result<()>>) -> Result<()> {
        let connection = self.connection();
        if self.config.order_masters && *lock(&self.searched_for_syndics) != connection {
            search.await?;
            *lock(&self.searched_for_syndics) = connection;
        }
        Ok(())
    }

    pub fn count_ping(&self) {
        self.pings.fetch_add(1, Ordering::Relaxed);
    }

    /// How many pings have been tried.
    pub fn pings(&self) -> u64 {
        self.pings.load(Ordering::Relaxed)
    }

    pub fn count_aes_rotation(&self) {
        self.aes_rotations.fetch_add(1, Ordering::Relaxed);
    }

    /// How many the master has announced.
    pub fn aes_rotations(&self) -> u64 {
        self.aes_rotations.load(Ordering::Relaxed)
    }

    /// The public key that the running master is known to use, or was when it last ran.
    pub fn key(&self) -> Option<PlainKey> {
        self.current_answers()?.key.clone()
    }

    /// Fails if `master.pub` is not that key.
    pub async fn check_key_file(&self) -> Result<()> {
        let Some(answers) = self.current_answers() else { return Ok(()) };
        let config = self.config.clone();
        self.pki_folder.run(move || answers.check_key_file(&config)).await
    }

    /// The id that a request for an AES rotation must name.
    pub fn id(&self) -> Result<String> {
        self.last_answers().id.clone().or(self.config.id.clone()).ok_or_else(|| not_asked("its id"))
    }

    /// The Python that Salt runs on.
    pub fn python(&self) -> Result<PathBuf> {
        self.last_answers().python.clone().ok_or_else(|| not_asked("which Python it runs on"))
    }

    pub async fn read_pki<T: Send + 'static>(&self, read: fn(&MasterConfig) -> Result<T>) -> Result<T> {
        let config = self.config.clone();
        self.pki_folder.run(move || read(&config)).await
    }

    pub async fn is_autorejected(&self, id: &MinionId) -> Result<bool> {
        if self.config.autoreject_file.is_none() {
            return Ok(false);
        }
        let config = self.config.clone();
        let id = id.clone();
        self.autoreject_file.run(move || saltward_salt::is_autorejected(&config, &id)).await
    }

    pub async fn ids_in_store(&self) -> Result<BTreeSet<MinionId>> {
        let config = self.config.clone();
        self.key_store.run(move || KeyStore::of(&config)?.ids()).await
    }

    pub async fn in_minion_cache<T: Send + 'static>(
        &self,
        read: impl FnOnce(&MasterConfig, &KeyStore) -> T + Send + 'static,
    ) -> Result<T> {
        let config = self.config.clone();
        self.minion_cache.run(move || Ok(read(&config, &KeyStore::of(&config)?))).await
    }

    pub async fn in_job_cache<T: Send + 'static>(&self, read: fn(&MasterConfig) -> T) -> Result<T> {
        let config = self.config.clone();
        self.job_cache.run(move || Ok(read(&config))).await
    }

    pub async fn with_dropfile<T: Send + 'static>(
        &self,
        work: impl FnOnce(Dropfile<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let config = self.config.clone();
        self.cache_folder.run(move || work(Dropfile::of(&config))).await
    }
}

fn not_asked(what: &str) -> Failure {
    Kind::Unreachable
        .because("master-down", format_args!("the Salt master has not said {what} yet"))
        .next("Check that salt-master is running.")
}
