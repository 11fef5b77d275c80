//! The current incarnations, in memory, so that neither a heartbeat nor a listing waits for a disk.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use saltward_base::{Failure, Kind, lock, text};
use saltward_proto::messages::{FullHeartbeat, Rotation};
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::{Fingerprint, HashType};

use crate::model::{Incarnation, ListenTime, Liveness, MachineRecord, Now, Origin, Reach};
use crate::policy::inventories::{Inventories, Word};
use crate::policy::liveness::{Listening, Runs};
use crate::policy::minion_down::Watch;
use crate::policy::silence::Record;

/// An agent chooses the words for its minion's faults, so only this many characters are kept.
pub const LONGEST_FAULT: usize = 400;

/// How many members a view looks at before it gives up the lock. Tests have few, and must cross it.
const MOST_AT_ONCE: usize = if cfg!(test) { 2 } else { 2000 };

#[derive(Clone, Debug)]
pub struct Member {
    pub incarnation: String,
    pub key: KeyId,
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
    pub minion: Watch,
    runs: Runs,
    /// Salt denied this key, that has been fixed, and the agent has yet to hear of it.
    restart_minion: bool,
    unsaved: bool,
    newly_cloned: bool,
}

impl Recent {
    fn take_in(&mut self, full: &FullHeartbeat, now: ListenTime) {
        self.restart_fault =
            full.restart_fault.as_ref().map(|fault| text::excerpt(fault, LONGEST_FAULT).into());
        self.is_busy = full.rotation == Some(Rotation::UnderWay);
        // A process that has an old key in its memory is as good as none.
        self.minion.note_process(full.minion_runs.map(|runs| runs && self.restart_fault.is_none()), now);
    }
}

impl Member {
    /// What its platform says that bears on its key.
    pub fn word_in(&self, inventories: &Inventories) -> Option<Word> {
        inventories.word(&self.origin.sightings, self.record.life.seen_at)
    }

    /// Says whether this heartbeat shows a clone.
    fn note_run(&mut self, run: u64, at: ListenTime) -> bool {
        let (life, is_clone) = (&mut self.record.life, self.recent.runs.alternate_with(run));
        if is_clone {
            self.recent.newly_cloned |= !life.is_clone(at);
            life.cloned_at = Some(at);
        }
        is_clone
    }
}

/// What an enrolled agent is told in answer to a heartbeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heard {
    pub restart_minion: bool,
    pub minion_down: bool,
}

/// Liveness that the registry does not have yet.
#[derive(Debug)]
pub struct Unsaved {
    pub id: MinionId,
    pub incarnation: String,
    pub life: Liveness,
    pub newly_cloned: bool,
}

#[derive(Debug)]
pub struct Roster {
    /// Boxed, since the nodes of a map that is filled in order stay half empty.
    members: Mutex<BTreeMap<MinionId, Box<Member>>>,
    /// One copy of each name, which a view of every member then finds in the processor's cache.
    pools: Mutex<BTreeMap<PoolName, PoolName>>,
    hash_type: HashType,
}

impl Roster {
    pub fn new(hash_type: HashType) -> Self {
        Self { members: Mutex::default(), pools: Mutex::default(), hash_type }
    }

    /// Heartbeats wait while this is held.
    pub fn members(&self) -> MutexGuard<'_, BTreeMap<MinionId, Box<Member>>> {
        lock(&self.members)
    }

    /// Goes over the members in `reach` in order, and lets heartbeats and enrolments come in between.
    pub fn each(&self, reach: &Reach, mut visit: impl FnMut(&MinionId, &Member)) {
        let mut after = Bound::Unbounded;
        loop {
            let members = self.members();
            let slice = members.range((after, Bound::Unbounded)).take(MOST_AT_ONCE);
            let visited = slice.inspect(|(id, member)| {
                if reach.has(id) {
                    visit(id, member)
                }
            });
            let Some((last, _)) = visited.last() else { return };
            after = Bound::Excluded(last.clone());
        }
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
        let mut members = self.members();
        let old = members.remove(id);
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
            return;
        };
        let old = old.filter(|old| old.incarnation == *incarnation);
        let mut record = Record { managed: *managed, protected, since: *since, life: *life };
        old.iter().for_each(|old| record.life.merge(&old.record.life));
        let fingerprint = key.fingerprint(self.hash_type);
        let member = Member {
            incarnation: incarnation.clone(),
            key: key.id(),
            fingerprint_starts: [fingerprint.start(), key.file_fingerprint(self.hash_type).start()],
            fingerprint,
            pool: lock(&self.pools).entry(pool.clone()).or_insert_with(|| pool.clone()).clone(),
            unexplained: *unexplained,
            record,
            machine: machine.clone(),
            origin: origin.clone(),
            recent: old.map(|old| old.recent).unwrap_or_default(),
        };
        members.insert(id.clone(), member.into());
    }

    /// `None` if `key` is not enrolled under that id.
    pub fn heartbeat(
        &self,
        key: KeyId,
        from: Option<IpAddr>,
        full: &FullHeartbeat,
        interval: Duration,
        now: Now,
    ) -> Option<Heard> {
        let (mut members, beat) = (self.members(), &full.beat);
        let member = members.get_mut(&beat.id).filter(|member| member.key == key && member.record.managed)?;
        let minion_down = member.record.life.is_minion_down(now.listened);
        let heard = Heard { minion_down, ..Heard::default() };
        let Some(run) = beat.run.map(storable) else { return Some(heard) };
        let life = &mut member.record.life;
        life.beat(now, interval);
        life.heard_from((now.listened, run));
        life.address = from;
        member.recent.take_in(full, now.listened);
        if beat.key_on_disk == Some(key) {
            life.sound_at = Some(now.listened);
            member.recent.matching_beats = member.recent.matching_beats.wrapping_add(1);
        }
        member.note_run(run, now.listened);
        member.recent.unsaved = true;
        Some(Heard { restart_minion: std::mem::take(&mut member.recent.restart_minion), ..heard })
    }

    /// Takes in the signs of life that other servers have saved.
    pub fn heard_elsewhere(&self, lives: Vec<((MinionId, String), Liveness)>) {
        let mut members = self.members();
        for ((id, incarnation), life) in lives {
            let Some(member) = members.get_mut(&id).filter(|member| member.incarnation == incarnation) else {
                continue;
            };
            let known = member.record.life;
            member.record.life.merge(&life);
            member.recent.matching_beats =
                member.recent.matching_beats.wrapping_add((life.sound_at > known.sound_at).into());
            if let Some((at, run)) = life.run.filter(|&run| Some(run) > known.run) {
                member.recent.unsaved |= member.note_run(run, at);
            }
        }
    }

    /// Notes that the holder of `id` has just enrolled.
    pub fn enrolled(&self, id: &MinionId, from: Option<IpAddr>, interval: Duration, now: Now) -> Heard {
        self.change(id, |member| {
            member.record.life.beat(now, interval);
            member.record.life.address = from;
            Heard { restart_minion: std::mem::take(&mut member.recent.restart_minion), ..Heard::default() }
        })
        .unwrap_or_default()
    }

    /// Notes that the machine of `id` is shutting down, unless another may have its key. Says whether it did.
    pub fn note_shutdown(&self, id: &MinionId, run: Option<u64>, listening: Listening) -> bool {
        let noted = self.change(id, |member| {
            let life = &mut member.record.life;
            let is_believed = life.may_announce(run.map(storable), listening);
            if is_believed {
                life.shutdown = Some((listening.now, life.run.map_or(0, |(_, last)| last)));
            }
            is_believed
        });
        noted.unwrap_or_default()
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
        self.members().get_mut(id).into_iter().for_each(|member| member.machine.clone_from(machine));
    }

    pub fn note_faults(&self, id: &MinionId, faults: &[Failure]) {
        let said = faults.iter().map(|fault| fault.message.as_str()).collect::<Vec<_>>().join("; ");
        if let Some(member) = self.members().get_mut(id) {
            member.recent.fault =
                (!faults.is_empty()).then(|| String::from_iter(said.chars().take(LONGEST_FAULT)).into());
        }
    }

    /// A minion that was denied has usually exited, so its agent is asked to start it again.
    pub fn lockout_fixed(&self, id: &MinionId) {
        self.change(id, |member| member.recent.restart_minion = true);
    }

    pub fn take_unsaved(&self) -> Vec<Unsaved> {
        let mut members = self.members();
        let unsaved = members.iter_mut().filter(|(_, member)| member.recent.unsaved).map(|(id, member)| {
            member.recent.unsaved = false;
            let newly_cloned = std::mem::take(&mut member.recent.newly_cloned);
            Unsaved {
                id: id.clone(),
                incarnation: member.incarnation.clone(),
                life: member.record.life,
                newly_cloned,
            }
        });
        unsaved.collect()
    }

    pub fn put_back(&self, unsaved: &[Unsaved]) {
        for Unsaved { id, newly_cloned, .. } in unsaved {
            self.change(id, |member| member.recent.newly_cloned |= newly_cloned);
        }
    }

    fn change<T>(&self, id: &MinionId, change: impl FnOnce(&mut Member) -> T) -> Option<T> {
        let mut members = self.members();
        let member = members.get_mut(id)?;
        member.recent.unsaved = true;
        Some(change(member))
    }
}

/// The registry has no room for a run's top bit.
fn storable(run: u64) -> u64 {
    run & (u64::MAX >> 1)
}

pub fn not_enrolled(id: &MinionId) -> Failure {
    let cause = format!("this machine's key is not enrolled as {id}");
    Kind::Refused.because("not-enrolled", cause).next("Run saltward-agent enroll to learn why.")
}
