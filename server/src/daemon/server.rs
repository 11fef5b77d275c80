//! What the server's tasks share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use saltward_base::{Failure, Kind, Result};
use saltward_proto::{Address, Contact};
use saltward_salt::{Commands, MasterConfig};
use tokio::sync::{Notify, Semaphore, mpsc};

use super::budget::Budget;
use super::bus::MasterLink;
use super::downloads::Downloads;
use super::limiter::Limiter;
use super::metrics::Counters;
use super::peers::{self, Outlook};
use super::pinger::Verification;
use crate::admin::Problem;
use crate::guardian::{Announcement, Guardian, UNSETTLED};
use crate::hints::Hints;
use crate::identity::IdentityFile;
use crate::ledger::Ledger;
use crate::lock;
use crate::registry::DOWN;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::time::{Clock, Watch};

/// How many events wait for Salt's bus before more are dropped. The log keeps them all.
const MOST_ANNOUNCEMENTS: usize = 50_000;

/// How many agents can wait for a sign-in check at once.
const MOST_VERIFICATIONS: usize = 4096;

/// How long a request waits for someone else's change to the store to settle, and how often it looks.
pub const SETTLE_PATIENCE: Duration = Duration::from_secs(5);
pub const SETTLE_POLL: Duration = Duration::from_millis(200);

pub struct Server {
    /// Fair, so that a flood of requests cannot starve the timers.
    guardian: Arc<tokio::sync::Mutex<Guardian>>,
    configuration: Mutex<(Arc<Settings>, Vec<Address>)>,
    announcements: mpsc::Sender<Announcement>,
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

pub struct Queues {
    pub announcements: mpsc::Receiver<Announcement>,
    pub verifications: mpsc::Receiver<Verification>,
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
    ) -> (Arc<Self>, Queues) {
        let (announcements, verifications) =
            (mpsc::channel(MOST_ANNOUNCEMENTS), mpsc::channel(MOST_VERIFICATIONS));
        let budget = Budget::of_this_process();
        let server = Self {
            roster: guardian.roster().clone(),
            hints: guardian.hints().clone(),
            ledger: guardian.ledger().clone(),
            guardian: Arc::new(guardian.into()),
            configuration: Mutex::new((settings, addresses)),
            announcements: announcements.0,
            troubles: Mutex::default(),
            verifications: verifications.0,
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
        (Arc::new(server), Queues { announcements: announcements.1, verifications: verifications.1 })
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
        self.guardian(|guardian| guardian.reconfigure(settings)).await
    }

    pub fn salt_commands(&self) -> Commands<'_> {
        Commands::new(&self.salt, self.settings().salt_bin_dir.as_deref())
    }

    /// Runs `work` in its turn, on a thread that may block. Once begun, it finishes even if the caller leaves.
    pub async fn guardian<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Guardian) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (server, mut guardian) = (self.clone(), self.guardian.clone().lock_owned().await);
        let work = tokio::task::spawn_blocking(move || {
            let result = work(guardian.at(server.clock.now()));
            server.clock.catch_up(guardian.watch());
            for announcement in guardian.take_announcements() {
                server.counters.count(&announcement);
                if !server.dry_run {
                    server.announcements.try_send(announcement).ok();
                }
            }
            result
        });
        work.await.map_err(|error| Kind::Failed.because("internal", error))?
    }

    /// The same in `actor`'s name, tried again while someone else's change to the store is settling.
    pub async fn act<T, W>(self: &Arc<Self>, actor: &Arc<str>, work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnOnce(&mut Guardian) -> Result<T> + Clone + Send + 'static,
    {
        let deadline = Instant::now() + SETTLE_PATIENCE;
        loop {
            let (actor, work) = (actor.clone(), work.clone());
            match self.guardian(move |guardian| work(guardian.on_behalf_of(&actor))).await {
                Err(failure) if failure.code == UNSETTLED && Instant::now() < deadline => {
                    tokio::time::sleep(SETTLE_POLL).await
                }
                result => return result,
            }
        }
    }

    /// Records how a duty went. A failure is logged once, and shows in `status` until the duty succeeds.
    pub fn report<T>(&self, code: &'static str, result: Result<T>) -> Option<T> {
        let mut troubles = lock(&self.troubles);
        // Every duty fails while the database is down, and the one that follows it speaks for them all.
        let is_down = result.as_ref().is_err_and(|failure| failure.code == DOWN);
        if is_down && code != DOWN {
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
