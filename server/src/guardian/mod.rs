//! Owns the parts that write, and orders their steps: settle, transact, reconcile.
//!
//! The guardian is synchronous and is told the time, so a test can drive it through any history.

mod catch_up;
mod job;
mod requests;
mod saving;
mod task;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::slice;
use std::sync::Arc;

pub use catch_up::{CatchUp, SETTLE_PATIENCE};
pub use job::{CACHE_PATIENCE, Job, REPLICATION_PATIENCE};
use saltward_base::{Failure, Result, durable, text};
use saltward_proto::MinionId;
use saltward_salt::{KeyFiles, KeyStore, MasterConfig};
pub use task::Task;

use crate::cluster::{self, Cluster};
use crate::commands::read_back::Promise;
use crate::commands::silence::PingState;
use crate::consul;
use crate::keys::{self, Observer, Reconciler, Unchanged};
use crate::model::{Access, Announcement, Event, Now, SALTWARD};
use crate::registry::{Context, Mark, Registry, Transaction};
use crate::settings::Settings;
use crate::ssh::{self, TrustList};

/// How many ids share a transaction while nobody else waits for a turn. Tests have few ids, and must cross it.
const BATCH_AT_START: usize = if cfg!(test) { 3 } else { 1000 };

/// How often in a row work is planned for an id whose files someone else keeps changing. Then it waits for a retry.
const MAX_PLANS: usize = 3;

pub struct Guardian {
    cx: Context,
    parts: Parts,
    announcements: Vec<Announcement>,
}

struct Parts {
    observer: Observer,
    cluster: Cluster,
    pings: PingState,
    trust_list: Arc<TrustList>,
    /// When old beats were last dropped.
    trimmed_at: Now,
}

/// What a piece of long work needs after one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Turn,
    /// Time has to pass first.
    Pause,
    Nothing,
}

impl Next {
    pub fn turn_if(is_more: bool) -> Self {
        if is_more { Self::Turn } else { Self::Nothing }
    }
}

impl Parts {
    /// Takes in what other servers have changed, so that no decision rests on stale memory.
    fn sync(&mut self, cx: &mut Context) -> Result<()> {
        self.cluster.sync(cx, |cx, news| {
            if news.went_back {
                self.observer.note_unwatched(&keys::all_ids(cx, cx.key_store.ids()?)?, cx.now.listened);
            }
            ssh::follow(cx, &self.trust_list, news.ids)
        })
    }
}

impl Guardian {
    /// Loads the roster, finishes interrupted work, and judges what changed while no server ran.
    pub fn start(
        registry: Registry,
        salt: Arc<MasterConfig>,
        settings: Arc<Settings>,
        host: &str,
        dry_run: bool,
        now: Now,
    ) -> Result<Self> {
        let (observer, store) = (Observer::default(), KeyStore::of(&salt)?);
        let cx = Context::new(registry, (salt, store), settings, observer.findings(), dry_run);
        let (cluster, (pings, trust_list)) = (Cluster::start(&cx, host)?, Default::default());
        let parts = Parts { observer, cluster, pings, trust_list, trimmed_at: now };
        let mut guardian = Self { cx, parts, announcements: Vec::new() };
        // What each id has published is taken over at the end, when it is touched.
        ssh::follow(&guardian.cx, guardian.trust_list(), Some(Vec::new()))?;
        guardian.at(now).transact(cluster::begin_to_listen)?;
        guardian.judge_all_at_start()?;
        let publishers = guardian.cx.publishers()?;
        publishers.chunks(BATCH_AT_START).try_for_each(|ids| guardian.touch(ids)).map(|()| guardian)
    }

    fn judge_all_at_start(&mut self) -> Result<()> {
        // In a cluster's folder, another server may be writing.
        if !self.cx.dry_run && self.cx.salt.cluster_id.is_none() {
            durable::sweep_staged(self.cx.key_store.root());
        }
        self.sweep_displaced()?;
        self.record_wipe(self.parts.observer.wiped_at_start(&self.cx)?)?;
        self.cx.ids_with_work()?.chunks(BATCH_AT_START).try_for_each(|ids| self.reconcile(ids).map(drop))?;
        let unchanged = Unchanged::new(&self.cx)?;
        for batch in keys::all_ids(&self.cx, self.cx.key_store.ids()?)?.chunks(BATCH_AT_START) {
            let rest = unchanged.leave_out(&self.cx, batch)?;
            self.parts.observer.note_unwatched(&rest, self.cx.now.listened);
            self.examine(&rest)?;
        }
        Ok(())
    }

    /// Sets the time for the next call, which acts in saltward's own name.
    pub fn at(&mut self, now: Now) -> &mut Self {
        self.cx.now = now;
        self.on_behalf_of(SALTWARD)
    }

    pub fn on_behalf_of(&mut self, actor: &str) -> &mut Self {
        actor.clone_into(&mut self.cx.actor);
        self.within(Access::MASTER).because(None)
    }

    /// Keeps the actor to what their credential allows.
    pub fn within(&mut self, access: Access) -> &mut Self {
        self.cx.access = access;
        self
    }

    /// Adds the actor's own reason to each entry of the log.
    pub fn because(&mut self, reason: Option<String>) -> &mut Self {
        self.cx.reason = reason;
        self
    }

    /// Returns the ids to [touch](Self::touch), since the settings say which pools share SSH keys.
    pub fn reconfigure(&mut self, settings: Arc<Settings>) -> Result<Vec<MinionId>> {
        self.cx.settings = settings;
        self.parts.observer.hints().ask_for_rescan();
        self.cx.publishers()
    }

    /// With a `doubt`, every change of keys is refused, and work that is owed stays owed.
    pub fn doubt_store(&mut self, doubt: Option<Failure>) {
        self.cx.store_in_doubt = doubt;
    }

    pub fn context(&self) -> &Context {
        &self.cx
    }

    /// The same, once it has what other servers have changed.
    pub fn synced(&mut self) -> Result<&Context> {
        self.parts.sync(&mut self.cx).map(|()| &self.cx)
    }

    pub fn observer(&self) -> &Observer {
        &self.parts.observer
    }

    pub fn trust_list(&self) -> &Arc<TrustList> {
        &self.parts.trust_list
    }

    /// Returns what the turn has to tell Salt's event bus.
    pub fn end_turn(&mut self) -> Vec<Announcement> {
        self.parts.observer.publish_progress();
        std::mem::take(&mut self.announcements)
    }

    /// Brings the registry and the store up to date with each other for `ids`, before a decision on them.
    fn settle_all(&mut self, ids: &[MinionId]) -> Result<()> {
        self.synced()?;
        self.reconcile(ids)?;
        self.look_at(ids)
    }

    pub fn settle(&mut self, id: &MinionId, is_removal: bool) -> Result<()> {
        self.settle_all(slice::from_ref(id))?;
        keys::check_settled(&self.cx, id, is_removal)
    }

    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        Ok(self.commit(&[], |tx, _| work(tx))?.0)
    }

    /// A transaction that knows of pings, and returns what it promises for the files of `ids`.
    fn decide<T>(
        &mut self,
        ids: &[MinionId],
        work: impl FnOnce(&mut Transaction, &mut PingState) -> Result<T>,
    ) -> Result<(T, Vec<Promise>)> {
        self.commit(ids, |tx, parts| work(tx, &mut parts.pings))
    }

    /// The same, but nothing of it lasts.
    fn rehearse<T>(&mut self, work: impl FnOnce(&mut Transaction, &mut PingState) -> Result<T>) -> Result<T> {
        self.synced()?;
        Transaction::rehearse(&mut self.cx, |tx| work(tx, &mut self.parts.pings))
    }

    fn commit<T>(
        &mut self,
        promised: &[MinionId],
        work: impl FnOnce(&mut Transaction, &mut Parts) -> Result<T>,
    ) -> Result<(T, Vec<Promise>)> {
        let Self { cx, parts, announcements } = self;
        let work = |tx: &mut Transaction| {
            parts.sync(tx)?;
            parts.cluster.join(tx, parts.observer.hints())?;
            work(tx, parts)
        };
        let (value, (ssh_news, promises), touched) = Transaction::commit(cx, work, |tx, touched| {
            cluster::react(tx, touched)?;
            consul::react(tx, touched)?;
            let promises = promised.iter().map(|id| Promise::of(tx, id)).collect::<Result<_>>()?;
            Ok((ssh::react(tx, touched)?, promises))
        })?;
        ssh_news.tell(&parts.trust_list);
        parts.cluster.note_commit(&touched);
        parts.observer.react(&touched, cx.now.listened);
        announcements.extend(touched.announcements);
        Ok((value, promises))
    }

    /// Does the work that is owed for `ids`, and returns the first failure of a single id's.
    pub fn reconcile(&mut self, ids: &[MinionId]) -> Result<Option<Failure>> {
        let mut owed = Vec::new();
        for id in ids.iter().filter(|_| !self.cx.dry_run) {
            owed.extend(self.cx.work(id)?.map(|_| id.clone()));
        }
        let mut first_failure = None;
        for _ in 0..MAX_PLANS {
            if owed.is_empty() {
                break;
            }
            let mut reconciler = self.transact(|tx| Reconciler::prepare(tx, &owed))?;
            self.transact(|tx| reconciler.carry_out(tx))?;
            owed = reconciler.take_outdated();
            first_failure = first_failure.or(reconciler.report(&self.cx, &mut self.parts.observer));
        }
        Ok(first_failure)
    }

    /// Archives and discards the files that writes have displaced, and that are still there.
    fn sweep_displaced(&mut self) -> Result<()> {
        if self.cx.key_store.all_displaced().is_ok_and(|files| !files.is_empty()) {
            self.transact(|tx| keys::displaced::sweep(tx))?;
        }
        Ok(())
    }

    /// Takes in hints, judges what has settled, and goes on with a scan, each for at most `batch` ids.
    pub fn observe(&mut self, batch: usize) -> Result<Next> {
        let has_more_hints = self.parts.observer.take_hints(&self.cx, batch);
        self.parts.observer.review_if_asked(&self.cx)?;
        let due = self.parts.observer.due(&self.cx, batch);
        self.examine(&due)?;
        let next = self.parts.observer.to_scan().rchunks(batch).next().unwrap_or_default().to_vec();
        self.examine(&next)?;
        self.parts.observer.note_scanned(next.len());
        Ok(Next::turn_if(has_more_hints || due.len() == batch || !self.parts.observer.to_scan().is_empty()))
    }

    pub fn begin_scan(&mut self, listed: BTreeSet<MinionId>) -> Result<()> {
        self.parts.observer.begin_scan(&self.cx, listed)
    }

    fn look_at(&mut self, ids: &[MinionId]) -> Result<()> {
        self.parts.observer.take_hints_for(ids, self.cx.now.listened);
        self.examine(ids)
    }

    fn examine(&mut self, ids: &[MinionId]) -> Result<()> {
        let changed = self.parts.observer.read(&self.cx, ids)?;
        if changed.is_empty() {
            return Ok(());
        }
        let asker = (std::mem::replace(&mut self.cx.actor, SALTWARD.into()), self.cx.reason.take());
        let judged = self.judge(&changed).and_then(|()| self.reconcile(ids));
        (self.cx.actor, self.cx.reason) = asker;
        judged.map(drop)
    }

    fn judge(&mut self, changed: &[(MinionId, KeyFiles)]) -> Result<()> {
        let is_any_missing = changed.iter().any(|(id, _)| self.cx.findings().missing.contains(id));
        let wiped = if is_any_missing { self.parts.observer.wiped(&self.cx)? } else { Some(Vec::new()) };
        let is_too_early = wiped.is_none();
        self.record_wipe(wiped.unwrap_or_default())?;
        let (judged, _) = self.commit(&[], |tx, parts| {
            changed.iter().map(|(id, files)| parts.observer.judge(tx, id, files, is_too_early)).collect()
        })?;
        self.parts.observer.take_over(judged);
        Ok(())
    }

    fn record_wipe(&mut self, ids: Vec<MinionId>) -> Result<()> {
        if !ids.is_empty() {
            let message =
                format!("{} vanished from the master at once", text::count(ids.len(), "accepted key"));
            self.transact(|tx| {
                tx.set_mark(Mark::Vanished).and_then(|()| tx.log(Event::Paused, None, None, message))
            })?;
            self.parts.observer.set_vanished(&self.cx, ids);
        }
        Ok(())
    }
}
