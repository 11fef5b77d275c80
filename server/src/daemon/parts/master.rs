//! The Salt master beside this server: what its bus shows of it, and its files, any of which may hang.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use saltward_base::{Errands, Result, lock};
use saltward_proto::MinionId;
use saltward_proto::pace::Backoff;
use saltward_salt::{Commands, Dropfile, KeyStore, MasterConfig};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::model::MasterState;

/// How long a request or a duty waits for a file.
pub const FILE_PATIENCE: Duration = Duration::from_secs(10);

/// The pauses before trying again something that costs the master each time.
pub const BACKOFF: Backoff = Backoff::between(Duration::from_secs(5), Duration::from_secs(900));

/// One unbroken connection to the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub made: Instant,
    pub master_age: Duration,
}

pub struct SaltMaster {
    pub config: Arc<MasterConfig>,
    connection: Mutex<Option<Connection>>,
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
    /// Such as 3008, with the connection during which it was asked.
    version: Mutex<Option<(Option<Connection>, Option<u32>)>>,
}

impl SaltMaster {
    pub fn new(config: Arc<MasterConfig>) -> Self {
        Self {
            config,
            connection: Mutex::default(),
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
            version: Mutex::default(),
        }
    }

    pub fn connection(&self) -> Option<Connection> {
        *lock(&self.connection)
    }

    pub fn set_connection(&self, connection: Option<Connection>) {
        *lock(&self.connection) = connection;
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
    pub async fn key(&self) -> Result<Option<saltward_salt::PlainKey>> {
        self.read_pki(MasterConfig::public_key).await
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

    /// Asking takes a second, so the answer is kept until the master restarts.
    pub async fn major_version(&self, commands: Commands<'_>) -> Option<u32> {
        let connection = self.connection();
        if let Some((_, version)) = lock(&self.version).filter(|(known, _)| *known == connection) {
            return version;
        }
        let version = timeout(FILE_PATIENCE, commands.major_version()).await.ok()?.ok();
        lock(&self.version).insert((connection, version)).1
    }

    pub async fn with_dropfile<T: Send + 'static>(
        &self,
        work: impl FnOnce(Dropfile<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let config = self.config.clone();
        self.cache_folder.run(move || work(Dropfile::of(&config))).await
    }
}
