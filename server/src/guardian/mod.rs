//! Where policy, registry and Salt's key store meet.
//!
//! Every change goes the same way: facts are gathered, the policy decides, one transaction records
//! the change with its log entry and the work it owes, and the reconciler does that work. The
//! guardian is synchronous and is told the time, so a test can drive it through any history.

mod caches;
mod catch_up;
mod consul;
mod enrol;
mod follow;
mod job;
mod judge;
mod leave;
mod lifecycle;
mod listing;
mod lookout;
mod masters;
mod observe;
mod orders;
mod problems;
mod provisioner;
mod prune;
mod read_back;
mod reconcile;
mod relay;
mod reliance;
mod retire;
mod show;
mod spread;
mod ssh;
mod syndics;
mod tokens;
mod upkeep;
mod wipes;
mod wording;

#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use catch_up::CatchUp;
pub use enrol::{Answer, Ask};
pub use job::{CACHE_PATIENCE, Job, Next, SETTLE_PATIENCE, Task};
pub use observe::UNSETTLED;
pub use retire::LastPing;
use saltward_base::{Errands, Failure, Kind, Result, text};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Fingerprint, KeyStore, KeyText, MasterConfig};
pub use upkeep::Tidying;

use crate::keys::Hints;
use crate::model::{Entry, Event, Incarnation, ListenTime, Master, Now, Rule, Seq, Share};
use crate::policy::liveness::Listening;
use crate::registry::Registry;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::ssh::TrustList;

/// How many ids share a transaction while nobody else waits for a turn. Tests have few ids, and must cross it.
const BATCH_AT_START: usize = if cfg!(test) { 3 } else { 1000 };

/// How long the writer waits for a file outside the key store and the registry.
const FILE_PATIENCE: Duration = Duration::from_secs(2);

pub struct Guardian {
    registry: Registry,
    store: KeyStore,
    pub salt: Arc<MasterConfig>,
    pub settings: Arc<Settings>,
    roster: Arc<Roster>,
    hints: Arc<Hints>,
    trust_list: Arc<TrustList>,
    pub dry_run: bool,
    /// What a master that joins is called.
    host: String,
    masters: Vec<Master>,
    /// The last revision of a shared registry that memory holds.
    followed: u64,
    /// What this server last committed as [`Mark::Saved`](crate::registry::Mark::Saved).
    saved: Option<ListenTime>,
    now: Now,
    /// Who the log says is acting.
    actor: String,
    uncommitted: Uncommitted,
    announcements: Vec<Announcement>,
    lookout: lookout::Lookout,
    vigil: retire::Vigil,
    /// Ids whose files cannot be read or written. They trouble no other id.
    faults: BTreeMap<MinionId, Failure>,
    cache_folder: Errands,
    autoreject_file: Errands,
}

/// What the open transaction has done that must also reach memory if it commits.
#[derive(Default)]
struct Uncommitted {
    entries: Vec<Entry>,
    touched: BTreeSet<MinionId>,
    /// Ids whose denied key has been let in.
    mended: Vec<MinionId>,
    /// Vanished ids that were meant to go.
    confirmed_gone: Vec<MinionId>,
    ssh_shares: Vec<Share>,
}

/// Something to tell Salt's event bus.
#[derive(Clone, Debug)]
pub enum Announcement {
    Logged(Entry),
    KeyAccepted(MinionId),
    KeyDeleted(MinionId),
}

pub fn not_enrolled(id: &MinionId) -> Failure {
    Kind::Refused
        .because("not-enrolled", format_args!("this machine's key is not enrolled as {id}"))
        .next("Run saltward-agent enroll to learn why.")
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
        let mut guardian = Self {
            registry,
            store: KeyStore::of(&salt)?,
            roster: Roster::new(salt.hash_type).into(),
            salt,
            settings,
            hints: Arc::default(),
            trust_list: Arc::default(),
            dry_run,
            host: host.to_owned(),
            masters: Vec::new(),
            followed: 0,
            saved: None,
            now,
            actor: String::new(),
            uncommitted: Uncommitted::default(),
            announcements: Vec::new(),
            lookout: lookout::Lookout::default(),
            vigil: retire::Vigil::default(),
            faults: BTreeMap::new(),
            cache_folder: Errands::new("Salt's cache folder", FILE_PATIENCE),
            autoreject_file: Errands::new("the master's autoreject_file", FILE_PATIENCE),
        };
        guardian.at(now).load()?;
        guardian.begin_to_listen()?;
        guardian.judge_all_at_start()?;
        guardian
            .registry
            .publishers()?
            .chunks(BATCH_AT_START)
            .try_for_each(|ids| guardian.review_ssh_shares(ids))?;
        Ok(guardian)
    }

    /// Sets the time for the next call, which acts in saltward's own name.
    pub fn at(&mut self, now: Now) -> &mut Self {
        self.now = now;
        self.on_behalf_of("saltward")
    }

    pub fn on_behalf_of(&mut self, actor: &str) -> &mut Self {
        actor.clone_into(&mut self.actor);
        self
    }

    /// Returns the ids whose [SSH shares](Self::review_ssh_shares) the new settings may change.
    pub fn reconfigure(&mut self, settings: Arc<Settings>) -> Result<Vec<MinionId>> {
        self.settings = settings;
        self.hints.ask_for_rescan();
        self.registry.publishers()
    }

    /// It may be later than it was told, where another server's watch is ahead.
    pub fn watch(&self) -> ListenTime {
        self.now.listened
    }

    pub fn roster(&self) -> &Arc<Roster> {
        &self.roster
    }

    pub fn hints(&self) -> &Arc<Hints> {
        &self.hints
    }

    pub fn trust_list(&self) -> &Arc<TrustList> {
        &self.trust_list
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn take_announcements(&mut self) -> Vec<Announcement> {
        std::mem::take(&mut self.announcements)
    }

    fn transaction<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.registry.begin()?;
        let result = self.follow().and_then(|()| self.join_if_need_be()).and_then(|()| work(self));
        let Uncommitted { entries, touched, mended, confirmed_gone, ssh_shares } =
            std::mem::take(&mut self.uncommitted);
        let read_back = |id: &MinionId| {
            self.forget_settled_disagreements(id)?;
            self.registry.note_change(id)?;
            Ok((self.registry.holder(id)?, self.is_protected(id)?, id.clone()))
        };
        let ended = self.registry.end(result.and_then(|value| {
            let holders = touched.iter().map(read_back).collect::<Result<Vec<_>>>()?;
            Ok((value, holders, self.update_ssh_shares(&touched)?))
        }));
        if ended.is_err() && !self.registry.is_shared() {
            // A shared registry's are read at each look anyway.
            self.registry.masters().into_iter().for_each(|masters| self.masters = masters);
        }
        let (value, holders, ssh_news) = ended?;

        self.followed = self.registry.taken_revision().unwrap_or(self.followed);
        self.tell_ledger(ssh_shares, ssh_news);
        for (holder, protected, id) in holders {
            self.roster.update(&id, holder.as_ref(), protected);
        }
        confirmed_gone.iter().for_each(|id| self.lookout.forget(id));
        mended.iter().for_each(|id| self.roster.lockout_fixed(id));
        for entry in entries {
            let (id, key) = (
                entry.id.as_ref().map(ToString::to_string),
                entry.fingerprint.as_ref().map(Fingerprint::short),
            );
            let event = text::name_of(&entry.event);
            tracing::info!(event, id, key, actor = entry.actor, "{}", text::printable(&entry.message));
            self.announcements.push(Announcement::Logged(entry));
        }
        Ok(value)
    }

    fn log(
        &mut self,
        event: Event,
        id: Option<&MinionId>,
        key: Option<&KeyText>,
        message: impl Into<String>,
    ) -> Result<Seq> {
        let seq = self.registry.last_seq()? + 1;
        let fingerprint = key.map(|key| self.fingerprint(key));
        let (time, actor) = (self.now.wall, self.actor.clone());
        let entry = Entry { seq, time, id: id.cloned(), event, fingerprint, actor, message: message.into() };
        self.registry.append(&entry)?;
        self.uncommitted.entries.push(entry);
        Ok(seq)
    }

    /// Logs what is worked out again and again, unless it is already the last word on this id.
    fn log_once(&mut self, event: Event, id: &MinionId, key: &KeyText, message: &str) -> Result<()> {
        let fingerprint = Some(self.fingerprint(key));
        let last = self.registry.recent_log(id, 1)?.pop();
        if !last.is_some_and(|last| {
            (last.event, &last.fingerprint, last.message.as_str()) == (event, &fingerprint, message)
        }) {
            self.log(event, Some(id), Some(key), message)?;
        }
        Ok(())
    }

    /// The incarnation that has `id`, with its latest signs of life.
    fn holder(&self, id: &MinionId) -> Result<Option<Incarnation>> {
        let mut holder = self.registry.holder(id)?;
        if let Some((holder, member)) = holder.as_mut().zip(self.roster.get(id))
            && holder.id == member.incarnation
        {
            holder.life.merge(&member.record.life);
        }
        Ok(holder)
    }

    /// The holder of `id`, if an agent with `key` has enrolled as it.
    fn proven_holder(&self, id: &MinionId, key: KeyId) -> Result<Incarnation> {
        self.holder(id)?
            .filter(|holder| holder.managed && holder.key.id() == key)
            .ok_or_else(|| not_enrolled(id))
    }

    fn is_protected(&self, id: &MinionId) -> Result<bool> {
        Ok(self.registry.rules(id)?.contains(&Rule::Protect))
    }

    fn is_autorejected(&self, id: &MinionId) -> Result<bool> {
        if self.salt.autoreject_file.is_none() {
            return Ok(false);
        }
        let (salt, id) = (self.salt.clone(), id.clone());
        self.autoreject_file.wait(move || saltward_salt::is_autorejected(&salt, &id))
    }

    fn fingerprint(&self, key: &KeyText) -> Fingerprint {
        key.fingerprint(self.salt.hash_type)
    }

    fn short(&self, key: &KeyText) -> String {
        self.fingerprint(key).short().to_owned()
    }

    /// `saltward VERB ID --fingerprint …`, for exactly this key.
    fn command_for(&self, verb: &str, id: &MinionId, key: &KeyText) -> String {
        id.command(verb, &format!("--fingerprint {}", self.short(key)))
    }

    fn listening(&self) -> Listening {
        let since = self.masters.iter().map(|master| master.listening_since).max();
        Listening { now: self.now.listened, since: since.unwrap_or(self.now.listened) }
    }

    /// Refuses, before anything is recorded, a change that could not reach Salt's store.
    pub fn check_may_write(&self) -> Result<()> {
        if self.dry_run {
            return Err(Kind::Failed
                .because("dry-run", "the server runs with --dry-run, so it changes nothing of Salt's")
                .next("Restart it without that flag."));
        }
        self.store.check_writable()
    }
}
