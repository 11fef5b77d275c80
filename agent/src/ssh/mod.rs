//! Sharing SSH keys with the pool: publishing this machine's, and receiving the others'.

mod block;
mod files;
mod folder;
mod trust;

use std::convert::Infallible;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use files::Files;
use saltward_base::{Failure, Result, durable};
use saltward_proto::KeyId;
use saltward_proto::pace::Backoff;
use saltward_proto::ssh::{AwaitChanges, Changes, Keys, Publish};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use trust::TrustList;

use crate::file_watcher::FileWatcher;
use crate::machine::Machine;
use crate::session::Session;
use crate::settings::SshSettings;

/// How soon unchanged keys are published again when the server has others. Clones would otherwise
/// overwrite each other's as fast as they could, and wake the whole pool each time.
const REPUBLISH_INTERVAL: Duration = Duration::from_secs(60);

/// How often to check for an enrolment or a new user, in case the file watcher misses it.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

struct KeySharing<'a> {
    machine: &'a Machine,
    settings: &'a SshSettings,
    session: Option<Arc<Session>>,
    keys: Keys,
    published: Option<(KeyId, Vec<IpAddr>, Instant)>,
    trust: Option<TrustList>,
    /// Whether the server has answered since `trust` was loaded. Until then `trust` may be older than the
    /// blocks.
    has_server_answered: bool,
    is_saved: bool,
    /// The request that is waiting for changes. It stays open while the files are checked.
    waiting: JoinSet<Result<Changes>>,
    logged_faults: Vec<Failure>,
}

pub async fn share(machine: &Machine) -> Infallible {
    let Some(settings) = &machine.settings.ssh else { return std::future::pending().await };
    let mut sharing = KeySharing {
        machine,
        settings,
        session: None,
        keys: Keys::default(),
        published: None,
        trust: None,
        has_server_answered: false,
        is_saved: true,
        waiting: JoinSet::new(),
        logged_faults: Vec::new(),
    };
    let (mut watcher, mut backoff) = (FileWatcher::new(), Backoff::default());
    let mut last_failure = None;
    loop {
        let mut files = Files::new(settings);
        files.folders().iter().chain([&machine.state_dir]).for_each(|folder| watcher.watch(folder));
        let result = sharing.step(&mut files).await;
        sharing.log_new_faults(
            files.faults.into_iter().chain(result.clone().err()).chain(last_failure.clone()).collect(),
        );

        let pause = if result.is_err() { backoff.next_pause() } else { CHECK_INTERVAL };
        tokio::select! {
            Some(Ok(reply)) = sharing.waiting.join_next() => {
                last_failure = match reply {
                    Ok(changes) => sharing.apply_changes(changes).await.err(),
                    Err(failure) => Some(failure),
                };
                if last_failure.is_some() { sleep(backoff.next_pause()).await } else { backoff.reset() }
            }
            () = watcher.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

impl KeySharing<'_> {
    async fn step(&mut self, files: &mut Files<'_>) -> Result<()> {
        // Under the lock, so that nothing is made again just after `seal` has removed it.
        let locked = self.machine.lock().await?;
        let old = self.session.clone();
        Session::renew(&mut self.session, &locked.state)?;
        if !old.zip(self.session.as_ref()).is_some_and(|(old, new)| Arc::ptr_eq(&old, new)) {
            (self.waiting, self.published, self.trust) =
                (JoinSet::new(), None, TrustList::load(&self.machine.state_dir));
            (self.has_server_answered, self.is_saved) = (false, true);
        }
        let Some(session) = self.session.clone() else { return Ok(()) };
        // Just after a start, a key that cannot be read stays as the pool knows it.
        let known = self.trust.as_ref().and_then(|trust| trust.keys_of(&session.id));
        self.keys = files.keys(known.filter(|_| self.keys.count() == 0).unwrap_or(&self.keys));
        self.trust
            .iter()
            .filter(|_| self.has_server_answered)
            .for_each(|trust| files.write_blocks(&trust.members()));
        drop(locked);

        let (digest, addresses) = (self.keys.digest(), own_addresses());
        let published =
            if self.published.as_ref().is_some_and(|(known, at, _)| (known, at) == (&digest, &addresses)) {
                Ok(())
            } else {
                let request =
                    Publish { id: session.id.clone(), keys: self.keys.clone(), addresses: addresses.clone() };
                session
                    .client
                    .send(&request)
                    .await
                    .map(|_| self.published = Some((digest, addresses, Instant::now())))
            };
        // Even if that was refused: a machine that has lost its id must hear that it has left the pool.
        if self.waiting.is_empty() {
            let request = AwaitChanges {
                id: session.id.clone(),
                cursor: self.trust.as_ref().and_then(|trust| trust.cursor.clone()),
                has_published: self.published.is_some(),
                is_first: !self.has_server_answered,
            };
            self.waiting.spawn(async move { session.client.send(&request).await });
        }
        published
    }

    async fn apply_changes(&mut self, changes: Changes) -> Result<()> {
        self.published.take_if(|(digest, _, at)| {
            changes.published.is_none_or(|theirs| theirs != *digest && at.elapsed() >= REPUBLISH_INTERVAL)
        });
        let locked = self.machine.lock().await?;
        // Ignore a reply to the old key, if the key was rotated meanwhile.
        if !self.session.as_ref().is_some_and(|session| session.matches(&locked.state)) {
            return Ok(());
        }
        self.has_server_answered = true;
        if !changes.reset && changes.changes.is_empty() && self.is_saved {
            return Ok(());
        }
        let trust = self.trust.get_or_insert_default();
        trust.apply(changes);
        // Before the blocks, so that after a crash even an older registry cannot roll them back.
        let saved = trust.save(&self.machine.state_dir);
        self.is_saved = saved.is_ok();
        // Saved or not: a revoked key must go even on a full disk.
        Files::new(self.settings).write_blocks(&trust.members());
        saved
    }

    /// Logs each fault once.
    fn log_new_faults(&mut self, faults: Vec<Failure>) {
        for fault in faults.iter().filter(|fault| !self.logged_faults.contains(fault)) {
            tracing::warn!(code = fault.code, "SSH keys: {fault}");
        }
        self.logged_faults = faults;
    }
}

fn own_addresses() -> Vec<IpAddr> {
    let addresses =
        nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    let ip = |address: nix::sys::socket::SockaddrStorage| {
        address
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    // Link-local addresses come and go with every container, and no server is reached from one.
    let is_routable = |ip: &IpAddr| !matches!(ip, IpAddr::V6(v6) if v6.is_unicast_link_local());
    addresses.filter_map(ip).filter(is_routable).take(256).collect()
}

/// What keeps a key from being published, or a block from being updated, for `status`.
pub fn faults(machine: &Machine) -> Vec<Failure> {
    let Some(settings) = &machine.settings.ssh else { return Vec::new() };
    let mut files = Files::new(settings);
    files.check();
    files.faults
}

/// Stops trusting the pool. The caller holds the lock.
pub fn forget_pool(machine: &Machine) -> Result<()> {
    durable::remove(&TrustList::path(&machine.state_dir))?;
    let Some(settings) = &machine.settings.ssh else { return Ok(()) };
    let mut files = Files::new(settings);
    files.clear_blocks();
    files.faults.pop().map_or(Ok(()), Err)
}

pub fn remove_own_keys(machine: &Machine) -> Result<Vec<PathBuf>> {
    machine.settings.ssh.as_ref().map_or(Ok(Vec::new()), |settings| Files::new(settings).remove_own_keys())
}
