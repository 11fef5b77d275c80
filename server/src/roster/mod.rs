//! The current incarnations, in memory, so that neither a heartbeat nor a listing waits for a disk.

mod heartbeats;
mod master_key;
mod saving;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use saltward_base::{Failure, Kind, lock, text};
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::{Fingerprint, Form, HashType};

use crate::model::{Incarnation, ListenTime, MachineRecord, Now, Origin, Reach};
use crate::policy::inventories::{Inventories, Word};
use crate::policy::liveness::{Runs, Turn};
use crate::policy::master_key::UnansweredPings;
use crate::policy::minion_down::Watch;
use crate::policy::pace::Pace;
use crate::policy::silence::Record;

/// An agent chooses the words for its minion's faults, so only this many characters are kept.
pub const LONGEST_FAULT: usize = 400;

/// How many members are looked at before the lock is given up. Tests have few, and must cross it.
pub const MAX_UNDER_LOCK: usize = if cfg!(test) { 2 } else { 2000 };

/// The pace of timed duties, so that a large fleet does not pay each second for looks at all of it.
const MEMBERS_EACH_SECOND: usize = 10_000;
const LONGEST_REST: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Member {
    pub incarnation: String,
    pub key: KeyId,
    pub form: Form,
    pub fingerprint: Fingerprint,
    /// For searching: the starts of that, and of what `salt-key -f` prints on Salt 3008.
    pub fingerprint_starts: [u64; 2],
    pub pool: PoolName,
    pub unexplained: bool,
    pub record: Record,
    pub machine: MachineRecord,
    pub origin: Origin,
    pub recent: Recent,
}

/// What only this server's memory has of a member. It lasts as long as the incarnation.
#[derive(Clone, Debug, Default)]
pub struct Recent {
    /// How many heartbeats have said that this key is also the one on the minion's disk.
    pub matching_beats: u32,
    /// What its agent says keeps the minion from signing in.
    pub fault: Option<Arc<str>>,
    /// Why its agent says that it cannot restart the minion.
    pub restart_fault: Option<Arc<str>>,
    /// Its agent says that it is making a key, or restarting the minion.
    pub is_busy: bool,
    /// Of the last heartbeat that this server heard.
    pub is_by_datagram: bool,
    pub minion: Watch,
    /// Since the master's key last changed.
    unanswered_pings: UnansweredPings,
    runs: Runs,
    /// Salt denied this key, that has been fixed, and the agent has yet to hear of it.
    restart_minion: bool,
    /// The next reply to a heartbeat is to name no key of the master's.
    omit_master_key: bool,
    turn: Turn,
    unsaved: Unsaved,
    /// The Unix second of the last heartbeat that the registry has, unless that is in its row.
    saved_beat: Option<i64>,
    newly_cloned: bool,
}

/// What the registry lacks of one member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Unsaved {
    #[default]
    Nothing,
    Beat,
    Row,
}

impl Member {
    /// What its platform says that bears on its key.
    pub fn word_in(&self, inventories: &Inventories) -> Option<Word> {
        inventories.word(&self.origin.sightings, self.record.life.seen_at)
    }
}

/// Behind pointers, since the nodes of a map that is filled in order stay half empty.
type Members = BTreeMap<MinionId, Arc<Member>>;

#[derive(Debug)]
pub struct Roster {
    members: Mutex<Members>,
    /// One copy of each name, which a view of every member then finds in the processor's cache.
    pools: Mutex<BTreeMap<PoolName, PoolName>>,
    /// The members of which the registry lacks something.
    unsaved: Mutex<Vec<MinionId>>,
    /// Under `restarts-per-minute`, whatever the cause of the restart.
    restarts: Mutex<Pace>,
    hash_type: HashType,
    #[cfg(test)]
    pub times_locked: std::sync::atomic::AtomicUsize,
}

impl Roster {
    pub fn new(hash_type: HashType) -> Self {
        Self {
            members: Mutex::default(),
            pools: Mutex::default(),
            unsaved: Mutex::default(),
            restarts: Mutex::default(),
            hash_type,
            #[cfg(test)]
            times_locked: Default::default(),
        }
    }

    /// Heartbeats wait while this is held, so it is for looking up one id. [`Self::each`] goes over many.
    pub fn members(&self) -> MutexGuard<'_, Members> {
        #[cfg(test)]
        self.times_locked.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        lock(&self.members)
    }

    /// Goes over the members in `reach`, in order. Neither the glob of `reach` nor `visit` runs under the lock.
    pub fn each(&self, reach: &Reach, mut visit: impl FnMut(&MinionId, &Arc<Member>)) {
        let mut after = None;
        let mut slice = Vec::new();
        loop {
            after = self.visit_slice(after, |id, member| slice.push((id.clone(), member.clone())));
            for (id, member) in slice.drain(..) {
                if reach.has(&id) {
                    visit(&id, &member);
                }
            }
            if after.is_none() {
                return;
            }
        }
    }

    /// Goes over all members more quickly than [`Self::each`], by holding the lock for a slice at a time.
    /// So `visit` must take a short and fixed time: it may match no glob, and may not use the roster.
    pub fn each_under_lock(&self, mut visit: impl FnMut(&MinionId, &Arc<Member>)) {
        let mut after = self.visit_slice(None, &mut visit);
        while after.is_some() {
            after = self.visit_slice(after, &mut visit);
        }
    }

    /// Visits the next few members that follow the id `after`, and returns the last of their ids.
    fn visit_slice(
        &self,
        after: Option<MinionId>,
        mut visit: impl FnMut(&MinionId, &Arc<Member>),
    ) -> Option<MinionId> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let members = self.members();
        let mut last = None;
        for (id, member) in members.range((start, Bound::Unbounded)).take(MAX_UNDER_LOCK) {
            visit(id, member);
            last = Some(id);
        }
        last.cloned()
    }

    /// The ids of all members, in order. They are taken a slice at a time.
    pub fn ids(&self) -> Vec<MinionId> {
        let mut ids = Vec::new();
        self.each_under_lock(|id, _| ids.push(id.clone()));
        ids
    }

    /// How long a timed duty rests after it has gone over all members and found nothing to do.
    pub fn rest(&self) -> Duration {
        Duration::from_secs((self.members().len() / MEMBERS_EACH_SECOND) as u64).min(LONGEST_REST)
    }

    pub fn get(&self, id: &MinionId) -> Option<Member> {
        self.members().get(id).map(|member| Member::clone(member))
    }

    pub fn with_latest_life(&self, mut incarnation: Incarnation) -> Incarnation {
        if let Some(member) =
            self.members().get(&incarnation.minion).filter(|it| it.incarnation == incarnation.id)
        {
            incarnation.life.merge(&member.record.life);
        }
        incarnation
    }

    /// Takes over what the registry says of `id`, keeping any newer signs of life.
    pub fn update(&self, id: &MinionId, holder: Option<&Incarnation>, protected: bool) {
        let Some(Incarnation {
            id: incarnation,
            key,
            pool,
            managed,
            unexplained,
            since,
            life,
            machine,
            origin,
            ..
        }) = holder
        else {
            self.members().remove(id);
            return;
        };
        let form = key.form();
        let fingerprint = key.fingerprint(self.hash_type);
        let fingerprint_starts = [fingerprint.start(), key.file_fingerprint(self.hash_type).start()];

        let mut members = self.members();
        let old = members.remove(id).filter(|old| old.incarnation == *incarnation);
        let mut record = Record { managed: *managed, protected, since: *since, life: *life };
        old.iter().for_each(|old| record.life.merge(&old.record.life));
        let member = Member {
            incarnation: incarnation.clone(),
            key: key.id(),
            form,
            fingerprint_starts,
            fingerprint,
            pool: lock(&self.pools).entry(pool.clone()).or_insert_with(|| pool.clone()).clone(),
            unexplained: *unexplained,
            record,
            machine: machine.clone(),
            origin: origin.clone(),
            recent: old.map(|old| old.recent.clone()).unwrap_or_default(),
        };
        members.insert(id.clone(), member.into());
    }

    /// Notes a sign of life from Salt. It `works` if the minion got in, and was not merely turned away.
    pub fn note_seen(&self, id: &MinionId, works: bool, now: Now) {
        self.change(id, |member| {
            member.record.life.note_seen(now);
            member.recent.restart_minion &= !works;
            member.recent.minion.note_stirring(now.listened);
        });
    }

    /// Notes a ping of `id`'s minion that has just ended.
    pub fn note_minion_check(&self, id: &MinionId, answered: bool, now: ListenTime) {
        self.change(id, |member| member.record.life.minion_check = Some((now, answered)));
    }

    pub fn set_machine(&self, id: &MinionId, machine: &MachineRecord) {
        if let Some(member) = to_change(&mut self.members(), id) {
            member.machine.clone_from(machine);
        }
    }

    pub fn note_faults(&self, id: &MinionId, faults: &[Failure]) {
        let said = faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; ");
        let fault = (!faults.is_empty()).then(|| text::excerpt(&said, LONGEST_FAULT).into());
        if let Some(member) = to_change(&mut self.members(), id) {
            member.recent.fault = fault;
        }
    }

    /// A minion that was denied has usually exited, so its agent is asked to start it again.
    pub fn lockout_fixed(&self, id: &MinionId) {
        self.change(id, |member| member.recent.restart_minion = true);
    }

    fn change<T>(&self, id: &MinionId, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        let mut members = self.members();
        let member = to_change(&mut members, id)?;
        self.owe_saving(id, member, Unsaved::Row);
        Some(change(member))
    }
}

/// If a view has kept the member, it is left with the old one.
fn to_change<'a>(members: &'a mut Members, id: &MinionId) -> Option<&'a mut Member> {
    members.get_mut(id).map(Arc::make_mut)
}

pub fn not_enrolled(id: &MinionId) -> Failure {
    let cause = format!("this machine's key is not enrolled as {id}");
    Kind::Refused.because("not-enrolled", cause).next("Run saltward-agent enroll to learn why.")
}
