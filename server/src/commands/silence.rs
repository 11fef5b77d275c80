//! Retiring for silence: finding who is due, and acting on the last ping.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::{MinionId, PoolName};

use crate::keys::lifecycle;
use crate::model::{Ending, Event, File, Incarnation, ListenTime, Seq};
use crate::policy::enrolment::{Halt, Ping};
use crate::policy::inventories::Word;
use crate::policy::silence;
use crate::registry::{Context, Transaction};
use crate::roster::Member;
use crate::views::{pools, wording};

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

/// What is known about silent machines between one ping and the next.
#[derive(Default)]
pub struct PingState {
    /// Holders that a waiting enrolment needs pinged.
    requested: BTreeSet<MinionId>,
    pings: HashMap<MinionId, PingRecord>,
    brakes: BTreeMap<PoolName, usize>,
    /// Incarnations that a dry run has already said it would retire.
    reported: HashSet<String>,
    /// Nobody was due, and until then nobody is looked for.
    rests_until: ListenTime,
}

struct PingRecord {
    incarnation: String,
    started: ListenTime,
    ended: ListenTime,
    /// A master lacked the key or has changed its own, so its minion could not have answered.
    is_inconclusive: bool,
}

impl PingState {
    pub(super) fn request_ping(&mut self, id: &MinionId) {
        self.requested.insert(id.clone());
    }

    pub(super) fn recent_ping(&self, holder: &Incarnation, now: ListenTime) -> Option<Ping> {
        let ping = self.pings.get(&holder.minion).filter(|ping| ping.incarnation == holder.id)?;
        if holder.life.seen_at >= ping.started {
            Some(Ping::Answered)
        } else {
            (!ping.is_inconclusive && now - ping.ended < FAILED_PING_LASTS).then_some(Ping::Unanswered)
        }
    }

    pub(super) fn brake(&self, pool: &PoolName) -> Option<Halt> {
        self.brakes.contains_key(pool).then_some(Halt::Brake)
    }

    /// Works the brakes out again.
    pub fn check_brakes(&mut self, cx: &Context) -> Result<()> {
        let brakes = pools::brakes(cx)?;
        for (pool, fallen) in brakes.iter().filter(|(pool, _)| !self.brakes.contains_key(pool)) {
            tracing::warn!(%pool, fallen, "most of this pool fell silent together, so none of it is retired or replaced");
        }
        self.brakes = brakes;
        Ok(())
    }

    /// The ids that stand to lose their key to silence. Those that a waiting enrolment needs come first.
    pub fn due_for_last_ping(&mut self, cx: &Context) -> Result<Vec<MinionId>> {
        let now = cx.now.listened;
        if self.requested.is_empty() && now < self.rests_until {
            return Ok(Vec::new());
        }
        self.check_brakes(cx)?;
        let requested = std::mem::take(&mut self.requested);
        self.rests_until = now + cx.roster.rest();
        self.pings.retain(|_, ping| now - ping.ended < ANSWER_LASTS);
        if cx.halt()?.is_some() {
            return Ok(Vec::new());
        }
        let mut skipped: HashSet<_> = cx.disagreements()?.into_iter().map(|(id, _)| id).collect();
        skipped.extend(cx.findings().faults.keys().cloned());
        // A ping that has just proved nothing would do no better now.
        let was_in_vain = |id: &MinionId, member: &Member| {
            let ping = self.pings.get(id).filter(|ping| ping.incarnation == member.incarnation);
            ping.is_some_and(|ping| ping.is_inconclusive && now - ping.ended < FAILED_PING_LASTS)
        };
        let is_worth_a_ping =
            |id: &MinionId, member: &Member| !skipped.contains(id) && !was_in_vain(id, member);
        let is_wanted = |id: &&MinionId| cx.roster.get(id).is_some_and(|member| is_worth_a_ping(id, &member));
        let mut ids: Vec<_> = requested.iter().filter(is_wanted).cloned().collect();
        if cx.leads()? {
            let inventories = cx.inventories()?;
            let key_change = cx.last_master_key_change_seq()?;
            cx.roster.each_under_lock(|id, member| {
                let is_due = self.due(cx, member, member.word_in(&inventories), key_change).is_some();
                ids.extend(
                    (is_due && !requested.contains(id) && is_worth_a_ping(id, member)).then(|| id.clone()),
                );
            });
        }
        if !ids.is_empty() {
            self.rests_until = now;
        }
        Ok(ids)
    }

    /// Retires `id` if it is still due, and lets a waiting enrolment know the result.
    pub fn expire(&mut self, tx: &Transaction, ping: &LastPing, id: &MinionId) -> Result<()> {
        let (started, ended) = (ping.started, tx.now.listened);
        let Some(member) = tx.roster.get(id).filter(|member| member.record.since < started) else {
            return Ok(());
        };
        let key_change = tx.last_master_key_change_seq()?;
        let is_inconclusive = member.record.may_be_locked_out(key_change) || !could_answer(tx, id)?;
        let incarnation = member.incarnation;
        self.pings.insert(id.clone(), PingRecord { incarnation, started, ended, is_inconclusive });
        let Some(member) = ping.unanswered(tx, id)? else { return Ok(()) };
        let how =
            if tx.halt()?.is_none() { self.due(tx, &member, tx.word_on(&member)?, key_change) } else { None };
        let Some((how, holder)) = how.zip(tx.holder(id)?) else { return Ok(()) };
        let gone = if how == Ending::Gone { "its platform says that it is gone; it was " } else { "" };
        let why = gone.to_owned() + &wording::silence(tx, &holder);
        if !tx.dry_run {
            return lifecycle::remove(tx, holder, how, &why);
        }
        tx.log_for(&holder, Event::DryRun, &format!("would retire it: {why}"))?;
        self.reported.insert(holder.id);
        Ok(())
    }

    fn due(&self, cx: &Context, member: &Member, word: Option<Word>, key_change: Seq) -> Option<Ending> {
        let how = silence::due(&member.record, word, &cx.settings.pool(&member.pool), cx.listening())?;
        // A platform's word that the machine is gone stands, whatever has happened to the master's key.
        let is_excused = how == Ending::Silent && member.record.may_be_locked_out(key_change);
        if is_excused || self.brakes.contains_key(&member.pool) || self.reported.contains(&member.incarnation)
        {
            return None;
        }
        Some(how)
    }
}

impl LastPing {
    /// The holder of `id`, if it could have answered and has given no sign of life of any kind since.
    pub(super) fn failed(&self, tx: &Transaction, id: &MinionId) -> Result<Option<Member>> {
        let key_change = tx.last_master_key_change_seq()?;
        Ok(self.unanswered(tx, id)?.filter(|member| !member.record.may_be_locked_out(key_change)))
    }

    /// Like [`Self::failed`], for a caller that judges for itself whether a change of the master's key is to blame.
    pub(super) fn unanswered(&self, tx: &Transaction, id: &MinionId) -> Result<Option<Member>> {
        let member =
            tx.roster.get(id).filter(|it| it.record.since.max(it.record.life.seen_at) < self.started);
        Ok(if member.is_some() && could_answer(tx, id)? { member } else { None })
    }
}

/// Whether every master has its key. A deletion must not pass for silence, from which a key can return.
pub(super) fn could_answer(cx: &Context, id: &MinionId) -> Result<bool> {
    Ok(cx.findings().file(id) == File::Intact
        && !cx.findings().missing.contains(id)
        && cx.disagreeing(id)?.is_empty()
        && cx.work(id)?.is_none()
        && cx.masters_owed(id)?.is_empty())
}
