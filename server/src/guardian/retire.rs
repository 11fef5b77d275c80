//! Retiring for silence: finding who is due, and acting on the last ping.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::{MinionId, PoolName};

use super::Guardian;
use crate::model::{Ending, Event, Incarnation, ListenTime};
use crate::policy::enrolment::{File, Halt, Ping};
use crate::policy::silence::{self, Record};
use crate::registry::Mark;
use crate::roster::Member;

/// For how long a failed ping allows a replacement.
const FAILED_PING_LASTS: Duration = Duration::from_secs(30);

/// For how long an answer is remembered as the reason for a hold.
const ANSWER_LASTS: Duration = Duration::from_secs(600);

/// A ping that the master really sent.
#[derive(Clone, Debug)]
pub struct LastPing {
    pub started: ListenTime,
    pub asked: BTreeSet<MinionId>,
    pub answered: HashSet<MinionId>,
}

/// What is known about silent machines between one survey and the next.
#[derive(Default)]
pub(super) struct Vigil {
    /// Holders that a waiting enrolment needs pinged.
    wished: BTreeSet<MinionId>,
    pings: HashMap<MinionId, PingRecord>,
    /// How many fell silent together, for each pool whose brake is on.
    pub brakes: BTreeMap<PoolName, usize>,
    /// Incarnations that a dry run has already said it would retire.
    reported: HashSet<String>,
}

struct PingRecord {
    incarnation: String,
    started: ListenTime,
    ended: ListenTime,
    /// A master lacked the key, so its minion could not have answered.
    is_inconclusive: bool,
}

impl Vigil {
    pub fn wish_for_ping(&mut self, id: &MinionId) {
        self.wished.insert(id.clone());
    }

    pub fn recent_ping(&self, holder: &Incarnation, now: ListenTime) -> Option<Ping> {
        let ping = self.pings.get(&holder.minion).filter(|ping| ping.incarnation == holder.id)?;
        if holder.life.seen_at >= ping.started {
            Some(Ping::Answered)
        } else {
            (!ping.is_inconclusive && now - ping.ended < FAILED_PING_LASTS).then_some(Ping::Unanswered)
        }
    }
}

impl Guardian {
    /// The ids that stand to lose their key to silence, and so need a last ping. Those that a waiting
    /// enrolment needs come first.
    pub fn survey(&mut self) -> Result<Vec<MinionId>> {
        self.follow()?;
        self.protect_syndics()?;
        self.check_brakes()?;
        let now = self.now.listened;
        self.vigil.pings.retain(|_, ping| now - ping.ended < ANSWER_LASTS);
        let wished = std::mem::take(&mut self.vigil.wished);
        if self.global_halt()?.is_some() {
            return Ok(Vec::new());
        }
        let disagreed: HashSet<_> = self.registry.disagreements()?.into_iter().map(|(id, _)| id).collect();
        // A ping that has just proved nothing would do no better now.
        let is_fresh = |id, member: &Member| {
            self.vigil.pings.get(id).is_some_and(|ping: &PingRecord| {
                ping.is_inconclusive
                    && ping.incarnation == member.incarnation
                    && now - ping.ended < FAILED_PING_LASTS
            })
        };
        let (leads, members) = (self.registry.leads()?, self.roster.members());
        let due = members.iter().filter(|(id, member)| leads && self.is_due(member) && !wished.contains(id));
        let ids = wished.iter().filter_map(|id| members.get_key_value(id)).chain(due);
        let ids = ids.filter(|(id, member)| {
            !self.faults.contains_key(id) && !disagreed.contains(id) && !is_fresh(*id, member)
        });
        Ok(ids.map(|(id, _)| id.clone()).collect())
    }

    pub(super) fn take_in(&mut self, ping: &LastPing) -> Result<()> {
        ping.answered.iter().for_each(|id| self.roster.note_seen(id, true, self.now));
        self.protect_syndics()
    }

    /// Retires `id` if it is still due, and lets a waiting enrolment know the result.
    pub(super) fn expire(&mut self, ping: &LastPing, id: &MinionId) -> Result<()> {
        let Some(member) = self.roster.get(id).filter(|member| member.record.since < ping.started) else {
            return Ok(());
        };
        let (incarnation, is_inconclusive) = (member.incarnation.clone(), !self.could_answer(id)?);
        let record =
            PingRecord { incarnation, started: ping.started, ended: self.now.listened, is_inconclusive };
        self.vigil.pings.insert(id.clone(), record);
        let is_due = self.failed(ping, id)?.is_some_and(|member| self.is_due(&member))
            && self.global_halt()?.is_none();
        let Some(holder) = self.holder(id)?.filter(|_| is_due) else { return Ok(()) };
        let why = self.word_silence(&holder);
        if !self.dry_run {
            return self.remove(holder, Ending::Silent, &why);
        }
        self.log(Event::DryRun, Some(id), Some(&holder.key), format!("would retire it: {why}"))?;
        self.vigil.reported.insert(holder.id);
        Ok(())
    }

    /// The holder of `id`, if it could have answered `ping` and has given no sign of life of any kind since.
    /// It is asked within the transaction, since a heartbeat or another server may have come between.
    pub(super) fn failed(&self, ping: &LastPing, id: &MinionId) -> Result<Option<Member>> {
        let is_silent = |member: &Member| member.record.since.max(member.record.life.seen_at) < ping.started;
        let member = self.roster.get(id).filter(is_silent);
        Ok(if member.is_some() && self.could_answer(id)? { member } else { None })
    }

    /// Whether every master has its key. A deletion must not pass for silence, from which a key can return.
    fn could_answer(&self, id: &MinionId) -> Result<bool> {
        Ok(self.lookout.file(id) == File::Intact
            && !self.is_unsettled(id)
            && self.registry.disagreeing(id)?.is_empty()
            && self.registry.work(id)?.is_none()
            && self.masters_owed(id)?.is_empty())
    }

    fn is_due(&self, member: &Member) -> bool {
        silence::is_due(&member.record, &self.settings.pool(&member.pool), self.listening())
            && !self.vigil.brakes.contains_key(&member.pool)
            && !self.vigil.reported.contains(&member.incarnation)
    }

    pub(super) fn check_brakes(&mut self) -> Result<()> {
        let mut pools: BTreeMap<PoolName, Vec<Record>> = BTreeMap::new();
        for member in self.roster.members().values().filter(|member| member.record.managed) {
            pools.entry(member.pool.clone()).or_default().push(member.record);
        }
        let resumed_at = self.registry.mark(Mark::Resumed)?;
        let brakes: BTreeMap<_, _> = pools
            .into_iter()
            .filter(|(pool, _)| self.settings.pool(pool).brake)
            .filter_map(|(pool, members)| {
                Some((pool, silence::brake(&members, self.now.listened, resumed_at)?))
            })
            .collect();
        for (pool, silent) in brakes.iter().filter(|(pool, _)| !self.vigil.brakes.contains_key(pool)) {
            tracing::warn!(%pool, fallen = silent, "most of this pool fell silent together, so none of it is retired or replaced");
        }
        self.vigil.brakes = brakes;
        Ok(())
    }

    pub(super) fn global_halt(&self) -> Result<Option<Halt>> {
        let paused = self.registry.mark(Mark::Paused)?.map(|_| Halt::Paused);
        Ok(paused.or((!self.lookout.vanished.is_empty()).then_some(Halt::KeysVanished)))
    }

    pub(super) fn halt(&self, pool: &PoolName) -> Result<Option<Halt>> {
        Ok(self.global_halt()?.or(self.vigil.brakes.contains_key(pool).then_some(Halt::Brake)))
    }
}
