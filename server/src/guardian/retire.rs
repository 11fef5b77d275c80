//! Retiring for silence: finding who is due, and acting on the last ping.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::{MinionId, PoolName};

use super::Guardian;
use crate::model::{Ending, Event, Incarnation};
use crate::policy::enrolment::{File, Halt, Ping};
use crate::policy::silence::{self, Standing};
use crate::registry::Mark;
use crate::roster::Member;
use crate::time::Watch;

/// For how long a failed ping allows a replacement.
const FAILED_PING_LASTS: Duration = Duration::from_secs(30);

/// For how long an answer is remembered as the reason for a hold.
const ANSWER_LASTS: Duration = Duration::from_secs(600);

/// A ping that the master really sent.
#[derive(Clone, Debug)]
pub struct LastPing {
    pub started: Watch,
    pub asked: Vec<MinionId>,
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
    started: Watch,
    ended: Watch,
}

impl Vigil {
    pub fn wish_for_ping(&mut self, id: &MinionId) {
        self.wished.insert(id.clone());
    }

    pub fn recent_ping(&self, holder: &Incarnation, now: Watch) -> Option<Ping> {
        let ping = self.pings.get(&holder.minion).filter(|ping| ping.incarnation == holder.id)?;
        if holder.life.seen_at >= ping.started {
            Some(Ping::Answered)
        } else {
            (now - ping.ended < FAILED_PING_LASTS).then_some(Ping::Unanswered)
        }
    }
}

impl Guardian {
    /// The ids that stand to lose their key to silence, and so need a last ping.
    pub fn survey(&mut self) -> Result<Vec<MinionId>> {
        self.follow()?;
        self.protect_syndics()?;
        self.check_brakes()?;
        let now = self.now.watch;
        self.vigil.pings.retain(|_, ping| now - ping.ended < ANSWER_LASTS);
        let mut ids = std::mem::take(&mut self.vigil.wished);
        if self.global_halt()?.is_some() {
            return Ok(Vec::new());
        }
        let (leads, members) = (self.registry.leads()?, self.roster.members());
        ids.extend(
            members.iter().filter(|(_, member)| leads && self.is_due(member)).map(|(id, _)| id.clone()),
        );
        ids.retain(|id| members.contains_key(id) && !self.faults.contains_key(id));
        drop(members);
        for (id, _) in self.registry.disagreements()? {
            ids.remove(&id);
        }
        Ok(ids.into_iter().collect())
    }

    /// Retires those who are still due, and lets waiting enrolments know the result.
    pub fn conclude(&mut self, ping: &LastPing) -> Result<()> {
        let silent = self.unanswered(ping)?;
        self.transaction(|guardian| {
            guardian.check_brakes()?;
            let halted = guardian.global_halt()?.is_some();
            for (id, member) in silent.iter().filter(|_| !halted) {
                let is_due =
                    guardian.still_silent(id, member, ping).is_some_and(|member| guardian.is_due(&member));
                let Some(holder) = guardian.holder(id)?.filter(|_| is_due) else { continue };
                let why = guardian.word_silence(&holder);
                if guardian.dry_run {
                    guardian.log(
                        Event::DryRun,
                        Some(id),
                        Some(&holder.key),
                        format!("would retire it: {why}"),
                    )?;
                    guardian.vigil.reported.insert(holder.id);
                } else {
                    guardian.remove(holder, Ending::Silent, &why)?;
                }
            }
            Ok(())
        })?;
        self.reconcile_all().map(drop)
    }

    /// Those who were asked and gave no sign of life of any kind since, with their files in order.
    pub(super) fn unanswered(&mut self, ping: &LastPing) -> Result<Vec<(MinionId, Member)>> {
        ping.answered.iter().for_each(|id| self.roster.sighted(id, true, self.now));
        self.follow()?;
        self.protect_syndics()?;
        // A deletion that the watcher missed must not pass for silence, from which a key can return.
        self.look_at(&ping.asked)?;
        let mut silent = Vec::new();
        for id in &ping.asked {
            let Some(member) = self.roster.get(id).filter(|member| member.standing.since < ping.started)
            else {
                continue;
            };
            let record = PingRecord {
                incarnation: member.incarnation.clone(),
                started: ping.started,
                ended: self.now.watch,
            };
            self.vigil.pings.insert(id.clone(), record);
            if member.standing.life.seen_at < ping.started
                && self.registry.disagreeing(id)?.is_empty()
                && self.lookout.file(id) == File::Intact
                && !self.is_unsettled(id)
            {
                silent.push((id.clone(), member));
            }
        }
        Ok(silent)
    }

    /// Asked again within the transaction, since a heartbeat or another server may have come between.
    pub(super) fn still_silent(&self, id: &MinionId, pinged: &Member, ping: &LastPing) -> Option<Member> {
        let member = self.roster.get(id)?;
        (member.incarnation == pinged.incarnation && member.standing.life.seen_at < ping.started)
            .then_some(member)
    }

    fn is_due(&self, member: &Member) -> bool {
        silence::is_due(&member.standing, &self.settings.pool(&member.pool), self.hearing())
            && !self.vigil.brakes.contains_key(&member.pool)
            && !self.vigil.reported.contains(&member.incarnation)
    }

    pub(super) fn check_brakes(&mut self) -> Result<()> {
        let mut pools: BTreeMap<PoolName, Vec<Standing>> = BTreeMap::new();
        for member in self.roster.members().values().filter(|member| member.standing.managed) {
            pools.entry(member.pool.clone()).or_default().push(member.standing);
        }
        let resumed_at = self.registry.mark(Mark::Resumed)?;
        let brakes: BTreeMap<_, _> = pools
            .into_iter()
            .filter(|(pool, _)| self.settings.pool(pool).brake)
            .filter_map(|(pool, members)| Some((pool, silence::brake(&members, self.now.watch, resumed_at)?)))
            .collect();
        for (pool, fallen) in brakes.iter().filter(|(pool, _)| !self.vigil.brakes.contains_key(pool)) {
            tracing::warn!(%pool, fallen, "most of this pool fell silent together, so none of it is retired or replaced");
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
