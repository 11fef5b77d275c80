//! Judging an id's pending, denied and rejected files, once its accepted one has been.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::Folder::{Denied, Pending, Rejected};
use saltward_salt::{Folder, Form, KeyFiles};

use crate::keys::lifecycle::{self, Newcomer};
use crate::keys::{Hint, bans};
use crate::model::{Ending, Event, Incarnation, Work};
use crate::policy::outside::{self, PendingVerdict};
use crate::registry::{Context, Transaction};

pub(super) fn judge(tx: &Transaction, id: &MinionId, files: &KeyFiles, hint: &Hint) -> Result<()> {
    if let Some((how, earlier)) = ended_key_in(tx, id, files, Rejected)?
        && outside::is_revoked_by_rejection(how)
    {
        let why = "its retired key was rejected in Salt, and no longer comes back by itself";
        lifecycle::end(tx, earlier, Ending::Revoked, why)?;
    }
    if let Some((how, _)) = ended_key_in(tx, id, files, Denied)?
        && outside::clears_denied(how, tx.halt()?.is_some(), tx.dry_run)
    {
        tx.owe(id, Work::clear(Denied))?;
    }
    judge_pending(tx, id, files, hint)?;
    bans::mend_file(tx, id, files)
}

/// The incarnation whose key is in `folder`, and how it ended, if it has.
fn ended_key_in(
    cx: &Context,
    id: &MinionId,
    files: &KeyFiles,
    folder: Folder,
) -> Result<Option<(Ending, Incarnation)>> {
    let Some(key) = files.key(folder) else { return Ok(None) };
    Ok(cx.incarnation_shown_as(id, key)?.and_then(|earlier| Some((earlier.end?.how, earlier))))
}

fn judge_pending(tx: &Transaction, id: &MinionId, files: &KeyFiles, hint: &Hint) -> Result<()> {
    let returning = returning_key(tx, id, files, hint)?;
    let returning_text = returning.as_ref().map(|earlier| &earlier.key);
    let Some(key) = files.key(Pending).or(returning_text) else { return Ok(()) };
    let verdict = outside::judge_pending(outside::Pending {
        is_banned: tx.is_banned(id, key)?,
        id_is_held: tx.stored_holder(id)?.is_some(),
        is_known: tx.incarnation_shown_as(id, key)?.is_some(),
        follows_own_write: hint.follows_own_write,
        may_return: returning.is_some(),
        is_halted: tx.halt()?.is_some(),
        dry_run: tx.dry_run,
    });
    match (verdict, &returning) {
        (PendingVerdict::Report, _) => {
            tx.log_once(Event::DryRun, id, key, "would take this key out of minions_pre")
        }
        (PendingVerdict::Reinstate, Some(earlier)) => {
            let newcomer = Newcomer::returning(earlier.clone())?;
            lifecycle::admit(tx, newcomer, Event::Reinstated, "its minion is signing in again")
        }
        (PendingVerdict::Unshadow, _) => {
            let message = "this key was pending beside the accepted one, and is cleared";
            tx.log_once(Event::Repaired, id, key, message)?;
            tx.owe(id, Work::clear(Pending))
        }
        (PendingVerdict::Expel, _) => tx.owe(id, Work::clear(Pending)),
        (PendingVerdict::Leave | PendingVerdict::Reinstate, _) => Ok(()),
    }
}

/// The id's last incarnation, if its minion is signing in again and the enrolment table would reinstate it.
fn returning_key(cx: &Context, id: &MinionId, files: &KeyFiles, hint: &Hint) -> Result<Option<Incarnation>> {
    let Some(latest) = cx.latest_incarnation(id)? else { return Ok(None) };
    let Some(end) = latest.end else { return Ok(None) };
    let shown = latest.key.id_when_shown();
    let is_in = |folder| files.key(folder).is_some_and(|key| key.id() == shown);
    // If a stranger's key is pending, Salt denies the real one. A denial from before the key went shows nothing.
    let is_signing_in = if is_in(Pending) {
        true
    } else if is_in(Denied) {
        cx.key_store.written(Denied, id).is_some_and(|written| written >= end.at)
    } else {
        hint.presented.contains(&shown)
    };
    let may_return = is_signing_in
        && latest.key.form() != Form::Ambiguous
        && cx.past(id, latest.key.id())?.is_some_and(|(past, _)| past.may_return())
        && cx.bar(id, latest.key.id())?.is_none()
        && cx.disagreeing(id)?.is_empty()
        && cx.is_autorejected(id) == Ok(false);
    Ok(may_return.then_some(latest))
}
