//! How incarnations begin and end.

use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_proto::{KeyId, MinionId, PoolName, random_name};
use saltward_salt::{KeyText, PlainKey, UnambiguousKey};

use super::tpms::NewKey;
use super::{caches, origin, tpms};
use crate::model::{
    End, Ending, Event, Following, Hold, Incarnation, Liveness, Rule, Seq, Shown, Urgency, Way, Work,
};
use crate::policy::{self, aes, history, orders, work};
use crate::registry::{Change, Context, Mark, Transaction};

/// A key that is about to have an id.
pub struct Newcomer {
    pub id: MinionId,
    /// Private, so that only the constructors say which text may have an id.
    key: KeyText,
    pub pool: PoolName,
    pub token: Option<String>,
    pub managed: bool,
    /// It may have displaced a live machine by accident.
    pub unexplained: bool,
    /// A minion brought this about with what it has itself, and so can do it again.
    pub is_repeatable: bool,
    /// `None` for a machine that had got in already, and has a new key or its old one back.
    pub way: Option<Way>,
    pub shown: Shown,
}

impl Newcomer {
    pub fn new(id: &MinionId, key: &PlainKey, pool: PoolName, way: Option<Way>) -> Self {
        Self::unmanaged(id, key, pool, way)
    }

    /// A key that is in Salt's accepted folder already, in whatever text.
    pub(super) fn found(id: &MinionId, key: &KeyText, pool: PoolName) -> Self {
        Self::unmanaged(id, key, pool, Some(Way::Salt))
    }

    /// An earlier holder comes back, in the very bytes that were archived.
    pub fn returning(earlier: Incarnation) -> Result<Self> {
        let key = restorable(&earlier.minion, &earlier.key)?;
        let unmanaged = Self::unmanaged(&earlier.minion, &key, earlier.pool, None);
        Ok(Self { token: earlier.token, managed: earlier.managed, ..unmanaged })
    }

    pub fn key(&self) -> &KeyText {
        &self.key
    }

    fn unmanaged(id: &MinionId, key: &KeyText, pool: PoolName, way: Option<Way>) -> Self {
        let (id, key, shown) = (id.clone(), key.clone(), Shown::default());
        Self {
            id,
            key,
            pool,
            token: None,
            managed: false,
            unexplained: false,
            is_repeatable: false,
            way,
            shown,
        }
    }
}

/// Refuses to write text that could be read as two keys, even if it has had the id.
pub(super) fn restorable(id: &MinionId, key: &KeyText) -> Result<UnambiguousKey> {
    UnambiguousKey::of(key).ok_or_else(|| {
        let cause = format!("that text of {id} can be read as two different keys, so it is not written");
        Kind::Refused.because("bad-key", cause).next("Retire it, and let the machine in with its own key.")
    })
}

/// A key that was accepted in Salt keeps its id's pool. Autosign may have let it in, so it joins none that shares SSH keys.
pub fn pool_for_found_key(cx: &Context, id: &MinionId) -> Result<PoolName> {
    let pool = cx.latest_incarnation(id)?.map(|latest| latest.pool);
    Ok(pool.filter(|pool| !cx.settings.pool(pool).share_ssh_keys).unwrap_or_default())
}

/// Gives the id to `newcomer`, whose key has yet to be written.
pub fn admit(tx: &Transaction, newcomer: Newcomer, event: Event, why: &str) -> Result<()> {
    let (new, work) = begin(tx, newcomer, event, why)?;
    tx.owe(&new.minion, work)?;
    choose_holder(tx, &new.minion, None).map(drop)
}

/// Records that `newcomer` has the id, and that its holder has ended. Also returns what that takes in a store.
pub fn begin(tx: &Transaction, newcomer: Newcomer, event: Event, why: &str) -> Result<(Incarnation, Work)> {
    let Newcomer { id, key, pool, token, managed, unexplained, is_repeatable, way, shown } = newcomer;
    let how = if event == Event::Rotated { Ending::Rotated } else { Ending::Replaced };
    let (old, now) = (tx.holder(&id)?, tx.now.listened);
    let latest = tx.latest_incarnation(&id)?;
    let is_back = latest.as_ref().is_some_and(|latest| latest.key.id() == key.id());
    let mut work = work::for_new_key(old.as_ref().map(|old| &old.life), how, is_back, now);
    let asked = if how == Ending::Rotated { tx.key_rotation(&id)? } else { None };
    if asked.zip(old.as_ref()).is_some_and(|(asked, old)| asked.incarnation == old.id) {
        work.rotation = Urgency::Batched;
    } else if is_repeatable {
        work.rotation = limit_repeats(tx, work.rotation)?;
        if how == Ending::Rotated || work.rotation == Urgency::AtOnce {
            tx.set_mark(Mark::MinionCausedAesRotation)?;
        }
    }
    tx.note(Change::FilesChanged(id.clone(), work));
    let archived = old.as_ref().map(|old| format!("; the old key, {}, is archived", tx.short(&old.key)));
    let began = tx.log(event, Some(&id), Some(&key), why.to_owned() + &archived.unwrap_or_default())?;
    let rotated_from = old.as_ref().filter(|_| how == Ending::Rotated).map(|old| old.id.clone());
    let is_in_doubt = unexplained || (!managed && old.as_ref().is_some_and(|old| old.unexplained));
    old.map_or(Ok(()), |old| save_ending(tx, old, how, began))?;

    // A key that comes back is the incarnation that it was, so whatever belongs to it comes back too.
    let earlier = tx.incarnation(&id, key.id())?;
    let Liveness { last_seen, address, .. } =
        earlier.as_ref().map(|earlier| earlier.life).unwrap_or_default();
    let (is_same_machine, was_found) = (how == Ending::Rotated, event == Event::Noticed);
    let machine =
        history::for_new_holder(earlier.as_ref(), latest.as_ref(), is_same_machine, was_found, tx.now);
    let same_machine = earlier.as_ref().or(latest.as_ref().filter(|_| is_same_machine));
    // A machine does not get round a pause or the pace by making a new key.
    let following = match same_machine {
        Some(same) => same.life.following,
        None => Following::new_since(tx.last_master_key_change_seq()?),
    };
    let grant = tx.token(token.as_deref())?.and_then(|token| token.id_if_grant());
    let grant = grant.or(same_machine.and_then(|it| it.grant.clone()));
    let shown = origin::with_held(tx, &id, key.id(), way, shown)?;
    let origin = origin::of_new_key(same_machine.map(|it| &it.origin), way, shown.proof, is_same_machine);
    let new_key =
        NewKey { way, tpm: shown.tpm, token: token.as_deref(), is_same_machine: is_same_machine || is_back };
    tpms::follow_new_key(tx, &id, new_key)?;
    // What vouched for a TPM vouches for its keys, so that a revocation keeps them from returning too.
    let token = if way == Some(Way::Tpm) { tx.tpm(&id)?.and_then(|binding| binding.token) } else { token };
    let minion_check = latest.filter(|_| is_same_machine).and_then(|it| it.life.minion_check);
    let interval = if managed { tx.settings.heartbeat.0 } else { Duration::ZERO };
    let life = Liveness {
        interval,
        seen_at: now,
        last_seen,
        address,
        minion_check,
        following,
        ..Liveness::default()
    };
    tx.set_rule(&id, Rule::Decline(key.id()), false)?;
    tx.drop_holds(&id)?;
    let (minion, id, since) = (id, earlier.map_or_else(random_name::<16>, |earlier| earlier.id), now);
    let new = Incarnation {
        id,
        minion,
        key,
        pool,
        token,
        grant,
        managed,
        unexplained,
        began,
        since,
        life,
        machine,
        origin,
        end: None,
    };
    tx.save_incarnation(&new)?;
    tx.note(Change::Began { new: new.clone(), rotated_from, is_in_doubt });
    Ok((new, work))
}

/// For a cause of an AES rotation that a minion can repeat at will.
pub(super) fn limit_repeats(cx: &Context, urgency: Urgency) -> Result<Urgency> {
    let last = cx.mark(Mark::MinionCausedAesRotation)?;
    Ok(aes::limit_repeats(urgency, last, cx.settings.aes_rotation_interval.0, cx.now.listened))
}

/// For a key that has left this master's store. Until Salt's AES key changes, its minion still reads every job.
pub fn owe_aes_rotation(tx: &Transaction, urgency: Urgency) -> Result<()> {
    if !tx.salt.rotate_aes_key || tx.dry_run || urgency == Urgency::Never {
        return Ok(());
    }
    let mut rotations = tx.aes_rotations()?;
    rotations.owe(urgency);
    tx.save_aes_rotations(&rotations)
}

/// Ends `holder`, whose key has yet to be removed.
pub fn remove(tx: &Transaction, holder: Incarnation, how: Ending, why: &str) -> Result<()> {
    tx.owe(&holder.minion, work::for_removal(&holder.life, how, tx.now.listened))?;
    end(tx, holder, how, why)
}

/// Records that `old` has ended.
pub fn end(tx: &Transaction, old: Incarnation, how: Ending, why: &str) -> Result<()> {
    if old.end.is_none() {
        tx.note(Change::FilesChanged(old.minion.clone(), work::for_removal(&old.life, how, tx.now.listened)));
    }
    let event = match how {
        Ending::Revoked | Ending::Vanished => Event::Revoked,
        Ending::Banned => Event::Banned,
        _ => Event::Retired,
    };
    let seq = tx.log_for(&old, event, why)?;
    save_ending(tx, old, how, seq)
}

/// Ends an incarnation so that it does not come back by itself. Says whether that changed anything.
pub fn end_for_good(tx: &Transaction, old: Incarnation, how: Ending, why: &str) -> Result<bool> {
    match (old.end, tx.holder(&old.minion)?) {
        (None, Some(holder)) => tx.check_may_write().and_then(|()| remove(tx, holder, how, why))?,
        (Some(earlier), _) if earlier.how.is_for_silence() => end(tx, old, how, why)?,
        _ => return Ok(false),
    }
    Ok(true)
}

fn save_ending(tx: &Transaction, old: Incarnation, how: Ending, seq: Seq) -> Result<()> {
    // Salt's own tools leave the cached pillar, and a file that was simply removed leaves everything.
    if old.end.is_none()
        && how != Ending::Rotated
        && (tx.salt.cache.has_driver || tx.salt.cache.serves_pillar)
    {
        caches::clear_later(tx, &old.minion)?;
    }
    if !policy::tpms::outlasts(how)
        && tx.latest_incarnation(&old.minion)?.is_some_and(|latest| latest.id == old.id)
    {
        tpms::unbind(tx, &old.minion)?;
    }
    let ended = Incarnation { end: Some(End { how, seq, at: tx.now.wall }), ..old };
    tx.save_incarnation(&ended).map(|()| tx.note(Change::Ended(ended, how)))
}

/// Puts the holder's key back. The key that was written over it becomes a hold, in case it was meant.
pub fn repair(tx: &Transaction, holder: &Incarnation, found: Option<KeyText>) -> Result<()> {
    let id = &holder.minion;
    restorable(id, &holder.key)?;
    if let Some(key) = found.filter(|key| key.id() != holder.key.id() && key.is_plain()) {
        let reason =
            format!("this key was written over the key of {id}, which is alive, and no machine has shown it");
        tx.save_hold(&Hold::new(id, key, reason, tx.now))?;
    }
    tx.log_for(holder, Event::Repaired, "its key is put back on the master")?;
    tx.owe(id, Work::ACCEPT)
}

/// Decides for the holder, or for no key, `over` one key or any. Says whether some store had another view.
pub fn choose_holder(tx: &Transaction, id: &MinionId, over: Option<KeyId>) -> Result<bool> {
    let is_disputed = tx.disagreeing_keys(id)?.iter().any(|(_, key)| orders::concerns(over, key.as_ref()));
    if is_disputed {
        let holder = tx.stored_holder(id)?.map(|holder| holder.key.id());
        tx.note(Change::Chosen { id: id.clone(), holder, over });
    }
    Ok(is_disputed)
}
