//! Asking the policy about what others have written to one id's files, and recording its verdict.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::Folder::{Accepted, Denied, Pending, Rejected};
use saltward_salt::{KeyFiles, KeyText};

use super::{Observer, PendingChange, lacks_a_key, other_files};
use crate::keys::bans;
use crate::keys::hints::Hint;
use crate::keys::lifecycle::{self, Newcomer};
use crate::model::{Ending, Event, Incarnation, Urgency, Work};
use crate::policy::aes;
use crate::policy::outside::{self, Facts, SETTLE, Verdict};
use crate::registry::{Change, Context, Mark, Transaction};
use crate::settings::OnOverwrite;

/// What is still open about one id. The observer takes it over once the verdict is committed.
pub struct Judged(MinionId, Option<PendingChange>);

impl Observer {
    /// With `wait`, no missing key is believed yet.
    pub fn judge(&self, tx: &Transaction, id: &MinionId, files: &KeyFiles, wait: bool) -> Result<Judged> {
        let (now, mut change) = (tx.now.listened, self.pending.get(id).cloned().unwrap_or_default());
        let later = |change| Ok(Judged(id.clone(), Some(PendingChange { due: now + SETTLE / 8, ..change })));
        let done = |()| Judged(id.clone(), None);
        // Another server may have changed the id, or a shared store, since its files were read.
        if tx.is_shared() && (tx.work(id)?.is_some() || tx.key_store.read(id).as_ref() != Ok(files)) {
            return later(change);
        }
        if tx.own_store_disagrees(id)? {
            return note_disagreeing_files(tx, id, files).map(done);
        }
        if change.empty_since.is_some_and(|since| wait || now - since < SETTLE) {
            return later(change);
        }
        let seen = save_files(tx, id, files)?;
        // What a first start finds may be years old.
        if !(change.unwatched && seen.is_empty()) {
            log_denial(tx, id, &seen, files)?;
            log_rejection(tx, id, &seen, files)?;
        }
        if seen.is_rejected() != files.is_rejected() {
            tx.note(Change::FilesChanged(id.clone(), Work::reject(files.is_rejected())));
        }
        let had_vanished = tx.findings().vanished.contains(id);
        if had_vanished && lacks_a_key(tx, id, files) && !files.has(Rejected) {
            return Ok(done(()));
        }
        if had_vanished {
            self.change_findings(|findings| findings.vanished.remove(id));
        }

        let (holder, key, hint) = (tx.holder(id)?, files.key(Accepted), &change.hint);
        let beats = tx.roster.get(id).map_or(0, |member| member.recent.matching_beats);
        let is_same =
            |(found, _): &(Option<KeyText>, _)| found.as_ref().map(KeyText::id) == key.map(KeyText::id);
        let dispute = change.dispute.take().filter(is_same);
        let presented =
            key.map_or(Ok(false), |key| was_presented(tx, id, key.id_when_shown(), &seen, hint))?;
        let verdict = outside::judge(&Facts {
            holder: holder.as_ref(),
            has_file: files.has(Accepted),
            key,
            key_is_banned: key.map_or(Ok(false), |key| tx.is_banned(id, key))?,
            chosen: presented || hint.by_operator || had_vanished,
            was_deleted: hint.deleted,
            raced_a_sign_in: raced_a_sign_in(files, hint),
            unwatched: change.unwatched,
            beats_since: dispute.as_ref().map_or(0, |&(_, before)| beats.wrapping_sub(before)),
            repair_is_off: tx.halt()?.is_some() || tx.settings.on_overwrite != OnOverwrite::Repair,
            dry_run: tx.dry_run,
            has_other_stores: !tx.other_stores().is_empty(),
            now,
        });
        if let (Verdict::Disputed, Some(holder)) = (verdict, &holder) {
            if dispute.is_none() {
                let message =
                    format!("something wrote this over the key of a live minion, {}", tx.short(&holder.key));
                tx.log(Event::Overwritten, Some(id), key, message)?;
            }
            change.hint.deleted |= had_vanished;
            return later(PendingChange { dispute: dispute.or(Some((key.cloned(), beats))), ..change });
        }
        if matches!(verdict, Verdict::Stands { .. })
            && seen.key(Denied).map(KeyText::id) == key.map(KeyText::id)
        {
            tx.note(Change::LetIn(id.clone()));
        }
        record(tx, verdict, id, holder, files)?;
        // Autosign has let that key in, so it has the AES key, and Salt has cached its data.
        if verdict == Verdict::Repair && key.is_some() && raced_a_sign_in(files, hint) {
            let rotation = lifecycle::limit_repeats(tx, Urgency::AtOnce)?;
            tx.set_mark(Mark::MinionCausedAesRotation)?;
            tx.owe(id, Work { forget_cache: true, rotation, ..Work::NOTHING })?;
        }
        other_files::judge(tx, id, files, &change.hint).map(done)
    }

    pub fn take_over(&mut self, judged: Vec<Judged>) {
        judged.into_iter().for_each(|Judged(id, open)| self.set_pending(&id, open));
    }
}

/// Returns what they were before.
fn save_files(tx: &Transaction, id: &MinionId, files: &KeyFiles) -> Result<KeyFiles> {
    let seen = tx.seen(id)?;
    if seen != *files || tx.has_newer_files(id, &tx.key_store)? {
        tx.save_seen(id, files)?;
    }
    Ok(seen)
}

/// A rebuild with no agent ends like this, and Salt tells nobody who is not watching its bus.
fn log_denial(tx: &Transaction, id: &MinionId, seen: &KeyFiles, files: &KeyFiles) -> Result<()> {
    let is_news = |key: &&KeyText| seen.key(Denied).map(KeyText::id) != Some(key.id());
    match files.key(Denied).filter(is_news).zip(files.key(Accepted)) {
        Some((denied, accepted))
            if denied.id() != accepted.id() && denied.id() != accepted.id_when_shown() =>
        {
            let message =
                format!("Salt denied a machine with this key, since it accepts {}", tx.short(accepted));
            tx.log(Event::Denied, Some(id), Some(denied), message).map(drop)
        }
        _ => Ok(()),
    }
}

/// That of a key which has had the id is logged as the key's end.
fn log_rejection(tx: &Transaction, id: &MinionId, seen: &KeyFiles, files: &KeyFiles) -> Result<()> {
    match files.key(Rejected).filter(|_| !seen.has(Rejected)) {
        Some(key) if files.ban_file().is_none() && tx.incarnation_shown_as(id, key)?.is_none() => {
            tx.log(Event::Declined, Some(id), Some(key), "it was rejected in Salt").map(drop)
        }
        _ => Ok(()),
    }
}

/// A store that disagrees is not believed, and only a banned key is taken out of it.
fn note_disagreeing_files(tx: &Transaction, id: &MinionId, files: &KeyFiles) -> Result<()> {
    save_files(tx, id, files)?;
    let key = files.key(Accepted);
    if key.map(KeyText::id) == tx.stored_holder(id)?.map(|holder| holder.key.id()) {
        tx.touch(id);
    }
    match key {
        Some(key) if tx.is_banned(id, key)? => lifecycle::choose_holder(tx, id, Some(key.id())).map(drop),
        _ => Ok(()),
    }
}

/// Whether the master, which had found the id free, wrote a sign-in's key just after saltward wrote the holder's.
fn raced_a_sign_in(files: &KeyFiles, hint: &Hint) -> bool {
    let has_written = match files.key(Accepted) {
        Some(key) => hint.took_for_free && hint.presented.contains(&key.id()),
        None => (hint.pended || hint.took_for_free) && files.has(Pending),
    };
    has_written && !hint.by_operator
}

fn was_presented(cx: &Context, id: &MinionId, key: KeyId, seen: &KeyFiles, hint: &Hint) -> Result<bool> {
    let unaccepted = seen.iter().filter(|(folder, _)| *folder != Accepted).filter_map(|(_, key)| key);
    Ok(unaccepted.map(KeyText::id).chain(hint.presented.iter().copied()).any(|shown| shown == key)
        || cx.hold(id, key)?.is_some_and(|hold| hold.source.is_some()))
}

fn record(
    tx: &Transaction,
    verdict: Verdict,
    id: &MinionId,
    holder: Option<Incarnation>,
    files: &KeyFiles,
) -> Result<()> {
    let revoke = |holder: Incarnation, what| {
        // Only salt-key asks for a rotation by itself. If it has, that one serves for this too.
        lifecycle::owe_aes_rotation(tx, aes::urgency(Ending::Revoked, &holder.life, tx.now.listened))?;
        lifecycle::end(tx, holder, Ending::Revoked, &format!("its key was {what} in Salt, and is archived"))
    };
    match (verdict, holder, files.key(Accepted)) {
        (Verdict::Repair, Some(holder), key) => lifecycle::repair(tx, &holder, key.cloned())?,
        (Verdict::Revoked, Some(holder), _) if files.has(Rejected) => revoke(holder, "rejected")?,
        (Verdict::Revoked, Some(holder), _) => revoke(holder, "deleted")?,
        (Verdict::Diverges, _, key) => tx.note(Change::Diverged(id.clone(), key.cloned())),
        (Verdict::Stands { unexplained }, _, Some(key)) => let_stand(tx, id, key, unexplained)?,
        (Verdict::BanHolder | Verdict::Expel { .. }, _, Some(key)) if tx.dry_run => {
            tx.log_once(Event::DryRun, id, key, "would remove this banned key")?
        }
        (Verdict::BanHolder, Some(holder), _) => {
            lifecycle::remove(tx, holder, Ending::Banned, "its key is banned")?;
            bans::set_file(tx, id, true)?
        }
        (Verdict::Expel { revokes_holder }, holder, key) => {
            holder.filter(|_| revokes_holder).map_or(Ok(()), |holder| revoke(holder, "deleted"))?;
            let message = "this banned key was accepted in Salt, and is removed again";
            tx.log(Event::Banned, Some(id), key, message)?;
            // Where Salt accepts keys by itself, the banned minion can bring this about under each new id.
            let rotation = lifecycle::limit_repeats(tx, Urgency::AtOnce)?;
            tx.set_mark(Mark::MinionCausedAesRotation)?;
            tx.owe(id, Work { set_accepted: true, rotation, ban_file: Some(true), ..Work::NOTHING })?
        }
        _ => {}
    }
    Ok(())
}

fn let_stand(tx: &Transaction, id: &MinionId, key: &KeyText, unexplained: bool) -> Result<()> {
    let pool = match tx.incarnation(id, key.id())? {
        Some(earlier) => earlier.pool,
        None => lifecycle::pool_for_found_key(tx, id)?,
    };
    let accident = "it was written over a live minion's key while saltward was down, and is left as it is";
    let is_same_text = tx.stored_holder(id)?.is_some_and(|holder| holder.key.reads_the_same(key));
    let (event, why) = if unexplained {
        (Event::Overwritten, accident)
    } else if is_same_text {
        (
            Event::Noticed,
            "its file has not changed, but can be read as two keys, and is now known by its bytes",
        )
    } else {
        (Event::Noticed, "accepted in Salt; unmanaged until an agent proves it")
    };
    let mut newcomer = Newcomer::found(id, key, pool);
    newcomer.unexplained = unexplained;
    let (_, work) = lifecycle::begin(tx, newcomer, event, why)?;
    if unexplained || is_same_text { Ok(()) } else { lifecycle::owe_aes_rotation(tx, work.rotation) }
}
