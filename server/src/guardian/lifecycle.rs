//! How incarnations begin and end. All but `retire_for_good` run inside a transaction.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName, random_name};
use saltward_salt::KeyText;

use super::Guardian;
use crate::model::{End, Ending, Event, Incarnation, Liveness, Rule, Seq, Urgency, Work};
use crate::policy::enrolment::{Bar, Past};
use crate::policy::sharing::{self, Sharing};
use crate::policy::{aes, consul};
use crate::registry::Mark;

/// A key that is about to have an id.
pub(super) struct Newcomer {
    pub id: MinionId,
    pub key: KeyText,
    pub pool: PoolName,
    pub token: Option<String>,
    pub managed: bool,
    /// It may have displaced a live machine by accident.
    pub unexplained: bool,
    /// A minion brought this about with what it has itself, and so can do it again.
    pub is_repeatable: bool,
}

impl Newcomer {
    pub fn unmanaged(id: &MinionId, key: &KeyText, pool: PoolName) -> Self {
        Self {
            id: id.clone(),
            key: key.clone(),
            pool,
            token: None,
            managed: false,
            unexplained: false,
            is_repeatable: false,
        }
    }
}

impl From<Incarnation> for Newcomer {
    fn from(Incarnation { minion, key, pool, token, managed, .. }: Incarnation) -> Self {
        Self { id: minion, key, pool, token, managed, unexplained: false, is_repeatable: false }
    }
}

impl Guardian {
    /// Gives the id to `newcomer`, here and on every master.
    pub(super) fn admit(&mut self, newcomer: Newcomer, event: Event, why: &str) -> Result<()> {
        let how = if event == Event::Rotated { Ending::Rotated } else { Ending::Replaced };
        let id = newcomer.id.clone();
        self.registry.owe(&id, self.work_of_succession(&newcomer, how)?)?;
        self.succeed(newcomer, how, event, why)?;
        self.overrule(&id, |_| true).map(drop)
    }

    fn work_of_succession(&self, newcomer: &Newcomer, how: Ending) -> Result<Work> {
        let Newcomer { id, key, is_repeatable, .. } = newcomer;
        let urgency = self.holder(id)?.map(|old| aes::urgency(how, &old.life, self.now.listened));
        let rotation = match urgency.unwrap_or_default() {
            urgency if *is_repeatable => self.limit_repeats(urgency)?,
            urgency => urgency,
        };
        // A machine that changes its key, or comes back, is still the machine that the cached data describes.
        let is_back = self.registry.latest_incarnation(id)?.is_some_and(|latest| latest.key.id() == key.id());
        Ok(Work { forget_cache: how != Ending::Rotated && !is_back, rotation, ..Work::ACCEPT })
    }

    /// For a cause that a minion can repeat at will.
    pub(super) fn limit_repeats(&self, urgency: Urgency) -> Result<Urgency> {
        let interval = self.settings.aes_rotation_interval.0;
        Ok(aes::limit_repeats(
            urgency,
            self.registry.mark(Mark::MinionCausedAesRotation)?,
            interval,
            self.now.listened,
        ))
    }

    fn work_of_removal(&self, holder: &Incarnation, how: Ending) -> Work {
        let rotation = aes::urgency(how, &holder.life, self.now.listened);
        Work { set_accepted: true, forget_cache: true, rotation, ..Work::NOTHING }
    }

    /// Records that `newcomer` has the id, and that its holder, if any, ended. The other masters follow.
    pub(super) fn succeed(
        &mut self,
        newcomer: Newcomer,
        how: Ending,
        event: Event,
        why: &str,
    ) -> Result<Incarnation> {
        let work = self.work_of_succession(&newcomer, how)?;
        let Newcomer { id, key, pool, token, managed, unexplained, is_repeatable } = newcomer;
        self.owe_others(&id, work)?;
        if is_repeatable && (how == Ending::Rotated || work.rotation == Urgency::AtOnce) {
            self.registry.set_mark(Mark::MinionCausedAesRotation, Some(self.now.listened))?;
        }
        let displaced = self.holder(&id)?;
        let message = match &displaced {
            Some(old) => format!("{why}; the old key, {}, is archived", self.short(&old.key)),
            None => why.to_owned(),
        };
        let seq = self.log(event, Some(&id), Some(&key), message)?;
        let same_machine = displaced.as_ref().filter(|_| how == Ending::Rotated).map(|old| old.id.clone());
        let is_in_doubt = unexplained || (!managed && displaced.as_ref().is_some_and(|old| old.unexplained));
        displaced.map_or(Ok(()), |old| self.mark_ended(old, how, seq))?;

        // A key that comes back is the incarnation that it was, so whatever belongs to it comes back too.
        let earlier = self.registry.incarnation(&id, key.id())?;
        let life = Liveness {
            interval: if managed { self.settings.heartbeat.0 } else { Default::default() },
            seen_at: self.now.listened,
            last_seen: earlier.as_ref().and_then(|earlier| earlier.life.last_seen),
            ..Liveness::default()
        };
        self.registry.set_rule(&id, Rule::Decline(key.id()), false)?;
        self.registry.drop_holds(&id)?;
        let incarnation = Incarnation {
            id: earlier.map_or_else(random_name::<16>, |earlier| earlier.id),
            minion: id,
            key,
            pool,
            token,
            managed,
            unexplained,
            began: seq,
            since: self.now.listened,
            life,
            end: None,
        };
        self.save(&incarnation)?;
        if let Some(old) = same_machine {
            self.registry.hand_over_consul_claims(&old, &incarnation.id)?;
            self.registry
                .publication(&old)?
                .iter()
                .try_for_each(|keys| self.registry.save_publication(&incarnation.id, keys))?;
        }
        // With the id taken, even a predecessor that was only silent cannot come back by itself.
        if !is_in_doubt {
            self.registry.release_consul_claims(&incarnation.minion, self.now.listened)?;
        }
        self.registry.renew_consul_claims(&incarnation.id)?;
        Ok(incarnation)
    }

    /// Ends `holder`, and takes its key off every master.
    pub(super) fn remove(&mut self, holder: Incarnation, how: Ending, why: &str) -> Result<()> {
        self.registry.owe(&holder.minion, self.work_of_removal(&holder, how))?;
        self.end(holder, how, why)
    }

    /// Records that `incarnation` has ended. The other masters follow.
    pub(super) fn end(&mut self, incarnation: Incarnation, how: Ending, why: &str) -> Result<()> {
        if incarnation.end.is_none() {
            self.owe_others(&incarnation.minion, self.work_of_removal(&incarnation, how))?;
        }
        let event = match how {
            Ending::Revoked | Ending::Vanished => Event::Revoked,
            Ending::Banned => Event::Banned,
            _ => Event::Retired,
        };
        let seq = self.log(event, Some(&incarnation.minion), Some(&incarnation.key), why)?;
        let (id, pool) = (incarnation.minion.clone(), self.settings.pool(&incarnation.pool));
        // An unexplained key has no tokens, and the machine that it displaced may be alive.
        let releases_tokens = consul::releases_tokens(how, &pool) && !incarnation.unexplained;
        self.mark_ended(incarnation, how, seq)?;
        if releases_tokens { self.registry.release_consul_claims(&id, self.now.listened) } else { Ok(()) }
    }

    /// Ends an incarnation so that it does not come back by itself. Says whether that changed anything.
    pub(super) fn retire_for_good(
        &mut self,
        incarnation: Incarnation,
        how: Ending,
        why: &str,
    ) -> Result<bool> {
        let id = incarnation.minion.clone();
        let changed = self.transaction(|guardian| {
            let current = guardian.registry.incarnation(&id, incarnation.key.id())?;
            guardian.end_for_good(current.unwrap_or(incarnation), how, why)
        })?;
        let promise = self.promise(&id)?;
        self.reconcile_one(&id)?;
        self.read_back(&promise).map(|()| changed)
    }

    pub(super) fn end_for_good(&mut self, incarnation: Incarnation, how: Ending, why: &str) -> Result<bool> {
        match (incarnation.end, self.holder(&incarnation.minion)?) {
            (None, Some(holder)) => self.check_may_write().and_then(|()| self.remove(holder, how, why))?,
            (Some(end), _) if end.how.is_for_silence() => self.end(incarnation, how, why)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn mark_ended(&mut self, incarnation: Incarnation, how: Ending, seq: Seq) -> Result<()> {
        self.withdraw_unrecorded_trust(&incarnation, how)?;
        // Salt's own tools leave the cached pillar, and a file that was simply removed leaves everything.
        let cache = self.salt.cache;
        if incarnation.end.is_none() && how != Ending::Rotated && (cache.has_driver || cache.serves_pillar) {
            self.owe_cache_clearing(&incarnation.minion)?;
        }
        self.save(&Incarnation { end: Some(End { how, seq, at: self.now.wall }), ..incarnation })
    }

    pub(super) fn save(&mut self, incarnation: &Incarnation) -> Result<()> {
        self.uncommitted.touched.insert(incarnation.minion.clone());
        self.registry.save_incarnation(incarnation)
    }

    /// What row 1 has against `key` for `id`.
    pub(super) fn bar(&self, id: &MinionId, key: KeyId) -> Result<Option<Bar>> {
        let rules = self.registry.rules(id)?;
        let bars = [
            (Bar::IdBanned, rules.contains(&Rule::BanId)),
            (Bar::KeyBanned, self.registry.key_banned_under(key)?.is_some()),
            (Bar::Rejected, self.registry.seen(id)?.has(saltward_salt::Folder::Rejected)),
            (Bar::Declined, rules.contains(&Rule::Decline(key))),
        ];
        Ok(bars.into_iter().find(|(_, applies)| *applies).map(|(bar, _)| bar))
    }

    pub(super) fn is_ambiguous(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        Ok(sharing::is_ambiguous(Sharing {
            is_another_ids: self.registry.is_shared_key(id, key)?,
            was_another_ids: self.registry.is_key_of_another_id(id, key)?,
            protected: self.is_protected(id)?,
        }))
    }

    pub(super) fn is_banned(&self, id: &MinionId, key: &KeyText) -> Result<bool> {
        Ok(matches!(self.bar(id, key.id())?, Some(Bar::IdBanned | Bar::KeyBanned)))
    }

    /// How `key` ended under `id`, with the incarnation that it was.
    pub(super) fn past(&self, id: &MinionId, key: KeyId) -> Result<Option<(Past, Incarnation)>> {
        let Some(earlier) = self.registry.incarnation(id, key)? else { return Ok(None) };
        let Some(end) = earlier.end else { return Ok(None) };
        let token = earlier.token.as_deref().map(|token| self.registry.token(token)).transpose()?.flatten();
        let past = Past {
            end,
            is_latest: self.registry.latest_incarnation(id)?.is_some_and(|latest| latest.id == earlier.id),
            token_revoked: token.is_some_and(|token| token.revoked),
        };
        Ok(Some((past, earlier)))
    }
}
