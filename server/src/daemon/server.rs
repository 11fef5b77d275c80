//! What the server's tasks share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use saltward_base::{Errands, Failure, Result};
use saltward_proto::{Address, Contact};
use saltward_salt::{Commands, MasterConfig};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::budget::Budget;
use super::bus::MasterLink;
use super::downloads::Downloads;
use super::limiter::Limiter;
use super::metrics::{Counters, Health};
use super::outbox::Outbox;
use super::peers::{self, Outlook};
use super::pinger::Verification;
use super::turnstile::Turnstile;
use super::writer::STUCK;
use crate::admin::Problem;
use crate::guardian::{Announcement, Guardian};
use crate::hints::Hints;
use crate::identity::IdentityFile;
use crate::ledger::Ledger;
use crate::lock;
use crate::registry::DOWN;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::time::{Clock, Watch};

/// How many agents can wait for a sign-in check at once.
const MOST_VERIFICATIONS: usize = 4096;

/// How long a request or a duty waits for a file.
pub const FILE_PATIENCE: Duration = Duration::from_secs(10);

/// Every file that is touched outside the writer's turn is reached through one of these.
pub struct Folders {
    pub pki: Errands,
    /// The key store as a whole.
    pub listing: Errands,
    pub cache: Errands,
    pub own: Errands,
    pub agents: Errands,
}

pub struct Server {
    /// Fair, so that a flood of requests cannot starve the timers.
    pub guardian: Arc<tokio::sync::Mutex<Guardian>>,
    pub turn_began: Mutex<Option<Watch>>,
    pub turnstile: Turnstile,
    /// How many jobs are under way.
    pub jobs: AtomicUsize,
    pub folders: Folders,
    pub health: Health,
    configuration: Mutex<(Arc<Settings>, Vec<Address>)>,
    pub outbox: Outbox,
    /// The duties that failed when they were last tried, by problem code.
    troubles: Mutex<BTreeMap<&'static str, Failure>>,
    pub verifications: mpsc::Sender<Verification>,
    pub clock: Clock,
    pub roster: Arc<Roster>,
    pub hints: Arc<Hints>,
    pub ledger: Arc<Ledger>,
    pub salt: Arc<MasterConfig>,
    pub master: MasterLink,
    pub identity: IdentityFile,
    pub outlook: Mutex<Arc<Outlook>>,
    /// Another server has changed the registry.
    pub news: Notify,
    /// When a machine last showed a Consul token that could not be looked up, and why.
    pub last_failed_claim: Mutex<Option<(Watch, Failure)>>,
    pub budget: Budget,
    /// For requests that wait for SSH keys.
    pub waiting_room: Semaphore,
    pub downloads: Downloads,
    pub limiter: Limiter,
    pub counters: Counters,
    /// What a long command is doing just now.
    pub progress: Mutex<Option<String>>,
    pub dry_run: bool,
}

impl Server {
    pub fn new(
        guardian: Guardian,
        clock: Clock,
        salt: Arc<MasterConfig>,
        settings: Arc<Settings>,
        addresses: Vec<Address>,
        identity: IdentityFile,
        dry_run: bool,
    ) -> (Arc<Self>, mpsc::Receiver<Verification>) {
        let (verifications, queue) = mpsc::channel(MOST_VERIFICATIONS);
        let budget = Budget::of_this_process();
        let server = Self {
            roster: guardian.roster().clone(),
            hints: guardian.hints().clone(),
            ledger: guardian.ledger().clone(),
            guardian: Arc::new(guardian.into()),
            turn_began: Mutex::default(),
            turnstile: Turnstile::default(),
            jobs: AtomicUsize::default(),
            folders: Folders {
                pki: Errands::new("the master's pki_dir", FILE_PATIENCE),
                listing: Errands::new("Salt's key store", 6 * FILE_PATIENCE),
                cache: Errands::new("Salt's cache folder", FILE_PATIENCE),
                own: Errands::new("the folder of saltward's settings or TLS key", FILE_PATIENCE),
                agents: Errands::new("agent-dir", FILE_PATIENCE),
            },
            health: Health::default(),
            configuration: Mutex::new((settings, addresses)),
            outbox: Outbox::default(),
            troubles: Mutex::default(),
            verifications,
            clock,
            salt,
            master: MasterLink::default(),
            identity,
            outlook: Mutex::default(),
            news: Notify::new(),
            last_failed_claim: Mutex::default(),
            budget,
            waiting_room: Semaphore::new(budget.waiting),
            downloads: Downloads::default(),
            limiter: Limiter::default(),
            counters: Counters::default(),
            progress: Mutex::default(),
            dry_run,
        };
        (Arc::new(server), queue)
    }

    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.configuration).0.clone()
    }

    /// This server's own.
    pub fn addresses(&self) -> Vec<Address> {
        lock(&self.configuration).1.clone()
    }

    pub fn outlook(&self) -> Arc<Outlook> {
        lock(&self.outlook).clone()
    }

    pub fn contact(&self) -> Contact {
        self.outlook().contact.clone()
    }

    pub async fn reconfigure(
        self: &Arc<Self>,
        settings: Arc<Settings>,
        addresses: Vec<Address>,
    ) -> Result<()> {
        *lock(&self.configuration) = (settings.clone(), addresses);
        peers::refresh(self.clone()).await.ok();
        let publishers = self.guardian(|guardian| guardian.reconfigure(settings)).await?;
        self.in_batches(publishers, Guardian::review_ssh_shares).await.map(drop)
    }

    pub fn salt_commands(&self) -> Commands<'_> {
        Commands::new(&self.salt, self.settings().salt_bin_dir.as_deref())
    }

    /// For pings that leave the master alone for `rest` times as long as each publication took.
    pub fn pings(&self, rest: u32) -> Commands<'_> {
        self.master.count_ping();
        self.salt_commands().paced(self.roster.members().len(), rest)
    }

    pub fn announce(&self, announcements: Vec<Announcement>) {
        announcements.iter().for_each(|announcement| self.counters.count(announcement));
        if !self.dry_run {
            self.outbox.post(announcements);
        }
    }

    /// Reads something of the master's in its `pki_dir`.
    pub async fn read_pki<T: Send + 'static>(&self, read: fn(&MasterConfig) -> Result<T>) -> Result<T> {
        let salt = self.salt.clone();
        self.folders.pki.run(move || read(&salt)).await
    }

    /// Records how a duty went. A failure is logged once, and shows in `status` until the duty succeeds.
    pub fn report<T>(&self, code: &'static str, result: Result<T>) -> Option<T> {
        let mut troubles = lock(&self.troubles);
        // Every duty fails while the database is down or the writer is stuck, and one speaks for them all.
        let cause = result.as_ref().err().map(|failure| failure.code.as_str());
        if cause.is_some_and(|cause| [DOWN, STUCK].contains(&cause) && cause != code) {
            return None;
        }
        match &result {
            Ok(_) => drop(troubles.remove(code)),
            Err(failure) if troubles.insert(code, failure.clone()).as_ref() != Some(failure) => {
                tracing::error!(code, "{failure}")
            }
            Err(_) => {}
        }
        result.ok()
    }

    /// Fails while this server cannot learn what the others decide.
    pub fn check_in_touch(&self) -> Result<()> {
        lock(&self.troubles).get(DOWN).cloned().map_or(Ok(()), Err)
    }

    pub fn troubles(&self) -> Vec<Problem> {
        lock(&self.troubles).iter().map(|(code, failure)| Problem::from_failure(code, [], failure)).collect()
    }
}
