//! The server's small timed duties.

use std::collections::HashSet;

use saltward_base::{Result, text};
use saltward_proto::MinionId;

use crate::model::Event;
use crate::policy::holds;
use crate::policy::key_rotation::RESUMABLE_FOR;
use crate::registry::{Context, Mark, Transaction};

/// Drops a batch of what is of no more use, and says whether there may be more. Only the archive and the log
/// grow for ever. `last_token` is how far this round has got, and starts empty.
pub fn tidy(tx: &Transaction, last_token: &mut String, batch: usize) -> Result<bool> {
    let cutoff = tx.now.before(tx.settings.forget_after.0);
    if last_token.is_empty() {
        tx.expire_holds(tx.now.before(holds::LASTS).listened)?;
        tx.trim_log()?;
    }
    let has_tokens =
        tx.forget_dead_tokens(last_token, batch, cutoff)?.map(|last| *last_token = last).is_some();
    let has_rotations = tx.forget_key_rotations(tx.now.before(RESUMABLE_FOR).listened, batch)?;
    Ok(has_tokens
        | has_rotations
        | tx.forget_old_ssh_rows(cutoff.wall, batch)?
        | tx.forget_old_changes(batch)?)
}

pub fn is_routine_ping_due(cx: &Context) -> Result<bool> {
    let Some(interval) = cx.settings.ping_interval.0 else { return Ok(false) };
    Ok(cx.mark(Mark::Pinged)?.is_none_or(|last| cx.now.listened - last >= interval))
}

/// The minions whose only sign of life comes through Salt, in order.
pub fn ids_for_routine_ping(cx: &Context) -> Result<Vec<MinionId>> {
    let mut quiet = Vec::new();
    cx.roster.each_under_lock(|id, member| {
        if !member.record.life.is_beating(cx.now.listened) {
            quiet.push(id.clone());
        }
    });
    let disagreed: HashSet<_> = cx.own_disagreements()?.into_iter().collect();
    let findings = cx.findings();
    quiet.retain(|id| !findings.vanished.contains(id) && !disagreed.contains(id));
    Ok(quiet)
}

/// If an AES rotation should be asked for now, the number of the last removal that it would cover.
/// While more keys are about to go, only an urgent one should.
pub fn aes_rotation_due(cx: &Context, more_will_go: bool) -> Result<Option<u64>> {
    let rotations = cx.aes_rotations()?;
    let is_wanted = cx.salt.rotate_aes_key && !cx.dry_run && (!more_will_go || rotations.is_urgent());
    // An operator who has keys rotated wants the old ones locked out, and does not wait for the interval.
    let is_due = rotations.is_due(cx.settings.aes_rotation_interval.0, cx.now.listened)
        || (rotations.is_owed()
            && cx.mark(Mark::KeyRotationAsked)?.is_some_and(|at| rotations.done_at < Some(at)));
    Ok((is_wanted && is_due).then_some(rotations.owed))
}

pub fn note_aes_rotation(tx: &Transaction, covered: u64) -> Result<()> {
    let mut rotations = tx.aes_rotations()?;
    let removals = usize::try_from(covered.saturating_sub(rotations.done)).unwrap_or(usize::MAX);
    (rotations.done, rotations.done_at) = (covered, Some(tx.now.listened));
    tx.save_aes_rotations(&rotations)?;
    let message =
        format!("Salt changed its AES key, which locks out {}", text::count(removals, "removed key"));
    tx.log(Event::AesRotated, None, None, message).map(drop)
}
