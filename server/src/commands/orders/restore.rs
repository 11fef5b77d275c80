//! Orders that put an archived key back.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::PlainKey;

use super::approve::{check_admissible, confirm_holder, prepare_to_restore, skip_if_refused};
use super::target::{applicants, kept_keys, not_found, pick};
use crate::api::{Changes, ReadLog, RestoreSince, Target};
use crate::keys::UNSETTLED;
use crate::keys::lifecycle::{self, Newcomer};
use crate::model::{Ending, Event, Incarnation, SALTWARD, Way};
use crate::policy::access;
use crate::policy::enrolment::Refusal;
use crate::policy::orders::{self, Restoring};
use crate::registry::{Context, Transaction};
use crate::views::wording;

pub fn one(tx: &Transaction, target: &Target, replace: bool, out: &mut Changes) -> Result<()> {
    let id = &target.id;
    let holder = tx.holder(id)?;
    let key = if target.fingerprint.is_some() {
        pick(tx, target, kept_keys(tx, target)?)?
    } else {
        let was_restored = holder.as_ref().map_or(Ok(false), |holder| was_restored(tx, holder))?;
        orders::to_restore(&tx.history(id, 2)?, tx.findings().file(id), was_restored).map(|it| it.key.clone())
    };
    let key = key.ok_or_else(|| not_found(target, "archived key"))?;
    match (holder, tx.incarnation(id, key.id())?) {
        (Some(holder), _) if holder.key.id() == key.id() => confirm_holder(tx, holder, out),
        (Some(holder), _) if !replace => {
            let cause = format!("{id} belongs to the key {}", tx.short(&holder.key));
            let command = id.command("restore", &format!("--fingerprint {} --replace", tx.short(&key)));
            Err(Kind::Refused.because("occupied", cause).next(format_args!("To displace it, run: {command}")))
        }
        (_, Some(earlier)) => bring_back(tx, Newcomer::returning(earlier)?, out),
        (_, None) => {
            // Anyone may have chosen a key that never had the id, so this is an approval.
            access::check_fingerprint(target)?;
            let key = PlainKey::of(&key).ok_or_else(|| wording::malformed_key(tx, id, &key))?;
            let pool = tx.latest_incarnation(id)?.map(|latest| latest.pool).unwrap_or_default();
            bring_back(tx, Newcomer::new(id, &key, pool, Some(Way::Approval)), out)
        }
    }
}

/// Whether an operator has put its key in the store, from the archive or after its file was lost.
fn was_restored(cx: &Context, holder: &Incarnation) -> Result<bool> {
    let filter = ReadLog {
        id: Some(holder.minion.clone()),
        after: holder.began.saturating_sub(1),
        ..ReadLog::default()
    };
    let log = cx.search_log(&filter, None, cx.now, u64::MAX)?;
    Ok(log.iter().any(|it| matches!(it.event, Event::Restored | Event::Repaired) && it.actor != SALTWARD))
}

/// Keys that are still going would be left out, though the operator saw them go.
pub fn check_deletions_have_stopped(cx: &Context, order: &RestoreSince) -> Result<()> {
    let covers = |id| cx.may_see(id) && order.glob.as_ref().is_none_or(|glob| glob.matches(id));
    let findings = cx.findings();
    if findings.missing.iter().any(covers) {
        let cause = "keys are still being deleted from the master";
        return Err(Kind::Unreachable.because(UNSETTLED, cause).next("Try again when that has stopped."));
    }
    Ok(())
}

/// The ids that may have lost a key in that time.
pub fn lost_since(cx: &Context, order: &RestoreSince) -> Result<Vec<MinionId>> {
    let ended = cx.ids_ended_since(cx.now.before(order.since.0).wall)?;
    Ok(ended.into_iter().chain(cx.findings().vanished.iter().cloned()).collect())
}

pub fn if_lost(tx: &Transaction, order: &RestoreSince, id: &MinionId, out: &mut Changes) -> Result<()> {
    let Some(latest) = tx.latest_incarnation(id)? else { return Ok(()) };
    if let Some(entries) = &order.entries {
        let ended_then = |it: &Incarnation| it.end.is_some_and(|end| entries.contains(&end.seq));
        if !ended_then(&latest) {
            if latest.began >= entries.end && !tx.search_history(id, ended_then)?.is_empty() {
                out.left(Some(id), format!("{} has had the id meanwhile", tx.short(&latest.key)));
            }
            return Ok(());
        }
    }
    let how = match latest.end {
        None if tx.findings().vanished.contains(id) => Ending::Vanished,
        Some(end) if end.at >= tx.now.before(order.since.0).wall => end.how,
        _ => return Ok(()),
    };
    match (orders::restoring(order, how), tx.holder(id)?) {
        (Restoring::BringBack, Some(holder)) => skip_if_refused(confirm_holder(tx, holder, out), id, out)?,
        (Restoring::BringBack, None) => {
            let restored = Newcomer::returning(latest).and_then(|newcomer| bring_back(tx, newcomer, out));
            skip_if_refused(restored, id, out)?
        }
        (Restoring::Explain, _) => {
            let or = if how == Ending::Revoked { ", or add --include-deleted" } else { "" };
            let message = match tx.bar(id, latest.key.id())? {
                Some(bar) => wording::refusal(tx, Refusal::Barred(bar), id, &latest.key)?.to_string(),
                None => {
                    format!("its key {}; to undo that, run: {}{or}", how.phrase(), id.command("restore", ""))
                }
            };
            out.left(Some(id), message);
        }
        (Restoring::Ignore, _) => {}
    }
    Ok(())
}

fn bring_back(tx: &Transaction, newcomer: Newcomer, out: &mut Changes) -> Result<()> {
    prepare_to_restore(tx)?;
    check_admissible(tx, &newcomer.id, newcomer.key())?;
    let is_new = tx.incarnation(&newcomer.id, newcomer.key().id())?.is_none();
    let as_what = if is_new { " as an accepted key, which it was not before" } else { "" };
    let is_displaced = applicants(tx, &newcomer.id)?.iter().any(|key| key.id() != newcomer.key().id());
    let cleared = if is_displaced { "; cleared what was held, pending or denied" } else { "" };
    out.did(Some(&newcomer.id), format!("restored {}{as_what}{cleared}", tx.short(newcomer.key())));
    lifecycle::admit(tx, newcomer, Event::Restored, "an operator restored it")
}
