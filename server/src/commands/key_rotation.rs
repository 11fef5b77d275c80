//! The machines that owe a new key: asking them, and what has come of it. Their agents hear of it in a heartbeat.

use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Kind, Result, text};
use saltward_proto::{KeyId, MinionId};

use crate::api::{Changes, Note, RotationProgress};
use crate::model::{Event, KeyRotation, ListenTime};
use crate::policy::key_rotation::{self, Unfit};
use crate::registry::{Context, Transaction};
use crate::roster::Member;
use crate::views::key_rotations::{Stage, hold_up, stage, why_unfit};

/// How long the other servers get to learn of a batch, so that none has its master rotate in the middle of it.
const HEAD_START: Duration = Duration::from_secs(3);

/// How long a command waits for this server to write a key that another has taken in.
const TIME_TO_WRITE: Duration = Duration::from_secs(30);

/// A machine whose agent is to be asked.
pub struct Owed {
    pub id: MinionId,
    pub key: KeyId,
    pub asked_at: ListenTime,
    pub has_failed: bool,
}

#[derive(Default)]
pub struct Round {
    pub owed: Vec<Owed>,
    /// More old keys are about to go.
    pub is_under_way: bool,
}

pub fn round(cx: &Context) -> Result<Round> {
    let (mut round, is_held_up) = (Round::default(), hold_up(cx)?.is_some());
    for rotation in cx.key_rotations()?.into_iter().filter(|_| !is_held_up) {
        let stage = stage(cx, &rotation);
        let (KeyRotation { minion: id, asked_at, .. }, has_failed) = (rotation, stage == Stage::Failed);
        round.is_under_way |= matches!(stage, Stage::Due | Stage::Restarting);
        let is_early = cx.is_shared() && cx.now.listened - asked_at < HEAD_START;
        if let Some(member) = cx.roster.get(&id).filter(|_| stage.is_owed() && !is_early)
            && (!has_failed || unfit(cx, &id, &member)?.is_none())
        {
            round.owed.push(Owed { id, key: member.key, asked_at, has_failed });
        }
    }
    Ok(round)
}

pub(super) fn unfit(cx: &Context, id: &MinionId, member: &Member) -> Result<Option<Unfit>> {
    let is_clone = member.record.life.is_clone(cx.now.listened);
    Ok(key_rotation::unfit(member.record.managed, is_clone, cx.is_ambiguous(id, member.key)?))
}

/// `command` is `None` for a pool's own request.
pub(super) fn ask(
    tx: &Transaction,
    id: &MinionId,
    member: &Member,
    command: Option<String>,
    why: &str,
) -> Result<()> {
    let obstacle = unfit(tx, id, member)?.map(|unfit| why_unfit(unfit).to_owned());
    let (minion, incarnation, asked_at) = (id.clone(), member.incarnation.clone(), tx.now.listened);
    tx.save_key_rotation(&KeyRotation { minion, incarnation, command, asked_at, obstacle })?;
    tx.log(Event::RotationAsked, Some(id), None, why).map(drop)
}

pub fn record_failure(tx: &Transaction, id: &MinionId, key: KeyId, cause: &str) -> Result<()> {
    let member = tx.roster.get(id).filter(|member| member.key == key);
    let rotation =
        tx.key_rotation(id)?.filter(|it| member.is_some_and(|member| member.incarnation == it.incarnation));
    let Some(rotation) = rotation else { return Ok(()) };
    // An agent chooses the words, so only its first are logged.
    if rotation.obstacle.is_none() {
        tx.log(Event::RotationFailed, Some(id), None, cause)?;
    }
    tx.save_key_rotation(&KeyRotation { obstacle: Some(cause.to_owned()), ..rotation })
}

/// The ids for which [`follow_pool`] has something to do. One batch ends, with its AES rotation, before the next.
pub fn out_of_step_with_pools(cx: &Context) -> Result<Vec<MinionId>> {
    let rotations = cx.key_rotations()?;
    let mut ids: Vec<_> =
        rotations.iter().filter(|it| is_stale(cx, it)).map(|it| it.minion.clone()).collect();
    let is_busy = rotations.iter().any(|it| matches!(stage(cx, it), Stage::Due | Stage::Restarting))
        || super::upkeep::aes_rotation_due(cx, false)?.is_some();
    if !is_busy {
        let is_asked = |id: &MinionId, member: &Member| {
            let place = rotations.binary_search_by(|it| it.minion.cmp(id));
            place.is_ok_and(|place| rotations[place].incarnation == member.incarnation)
        };
        cx.roster.each_under_lock(|id, member| {
            if outlived(cx, member).is_some() && !is_asked(id, member) {
                ids.push(id.clone());
            }
        });
    }
    Ok(ids)
}

/// Asks for a new key if the pool's `rotate-after` says so, and takes that back if it no longer does.
pub fn follow_pool(tx: &Transaction, id: &MinionId) -> Result<()> {
    let (known, member) = (tx.key_rotation(id)?, tx.roster.get(id));
    if known.as_ref().is_some_and(|it| is_stale(tx, it)) {
        return tx.drop_key_rotation(id);
    }
    let member = member.filter(|member| known.is_none_or(|it| it.incarnation != member.incarnation));
    match member.and_then(|member| Some((outlived(tx, &member)?, member))) {
        Some((limit, member)) => {
            ask(tx, id, &member, None, &format!("its key is older than the {limit} of pool {}", member.pool))
        }
        None => Ok(()),
    }
}

/// Whether it is a pool's request that has been met, or that the pool would no longer make.
fn is_stale(cx: &Context, rotation: &KeyRotation) -> bool {
    let member = cx.roster.get(&rotation.minion).filter(|member| member.incarnation == rotation.incarnation);
    let is_due = member.is_some_and(|member| outlived(cx, &member).is_some());
    rotation.command.is_none() && !is_due && stage(cx, rotation) != Stage::Restarting
}

/// Its pool's `rotate-after`, if its key is older.
fn outlived(cx: &Context, member: &Member) -> Option<Span> {
    let limit = cx.settings.pool(&member.pool).rotate_after.filter(|_| member.record.managed)?;
    (cx.now.age_of(member.machine.accepted_at) >= limit).then_some(Span(limit))
}

/// Once `command` has run its course, this also returns the ids to [`close`].
pub fn progress(cx: &Context, command: &str) -> Result<(RotationProgress, Vec<MinionId>)> {
    let mut rotations = cx.key_rotations()?;
    rotations.retain(|it| it.command.as_deref() == Some(command));
    let stages = rotations.iter().map(|it| stage_here(cx, it)).collect::<Result<Vec<_>>>()?;
    let count = |wanted| stages.iter().filter(|&&stage| stage == wanted).count();
    let (due, restarting, hold_up) = (count(Stage::Due), count(Stage::Restarting), hold_up(cx)?);
    if restarting > 0 || (due > 0 && hold_up.is_none()) {
        let under_way = RotationProgress::UnderWay { rotated: count(Stage::Done), left: due + restarting };
        return Ok((under_way, Vec::new()));
    }
    let mut report = Changes::default();
    for (rotation, stage) in rotations.iter().zip(stages) {
        let id = Some(&rotation.minion);
        let mut fail = |message| report.failed.push(Note { id: id.cloned(), message });
        match (stage, cx.roster.get(&rotation.minion)) {
            (Stage::Done, _) if cx.work(&rotation.minion)?.is_some() => {
                fail("its new key has yet to be written; see: saltward status".into())
            }
            (Stage::Done, Some(member)) => match member.recent.restart_fault {
                Some(fault) => {
                    fail(format!("it has a new key, but its minion is cut off until it restarts: {fault}"))
                }
                None => report.did(id, format!("rotated to {}", member.fingerprint.short())),
            },
            (Stage::Failed, _) => fail(rotation.obstacle.clone().unwrap_or_default()),
            (Stage::Due, _) => report.left(id, hold_up.unwrap_or_default()),
            (Stage::Off, _) => report.left(id, "its agent is silent, so it rotates when it returns"),
            _ => report.left(id, "its key has gone meanwhile"),
        }
    }
    let cause = format!("{} could not rotate", text::count(report.failed.len(), "machine"));
    let next = "Fix the cause, and it is tried again by itself. Until then saltward status names them.";
    report.error =
        (!report.failed.is_empty()).then(|| Kind::Failed.because("cannot-rotate", cause).next(next));
    let closed = rotations.into_iter().filter(|_| due == 0).map(|it| it.minion).collect();
    Ok((RotationProgress::Ended(report), closed))
}

/// A minion is not back while this master has yet to write its key, even if another server is done with it.
fn stage_here(cx: &Context, rotation: &KeyRotation) -> Result<Stage> {
    let (id, stage) = (&rotation.minion, stage(cx, rotation));
    let is_being_written = stage == Stage::Done
        && cx.roster.get(id).is_some_and(|member| cx.now.listened - member.record.since < TIME_TO_WRITE)
        && !cx.findings().faults.contains_key(id)
        && cx.work(id)?.is_some();
    Ok(if is_being_written { Stage::Restarting } else { stage })
}

/// Parts a request from its command, which has been reported in full. The same words then ask afresh.
pub fn close(tx: &Transaction, id: &MinionId) -> Result<()> {
    match tx.key_rotation(id)?.filter(|it| it.command.is_some()) {
        Some(rotation) if stage(tx, &rotation) == Stage::Done => tx.drop_key_rotation(id),
        Some(rotation) => tx.save_key_rotation(&KeyRotation { command: Some(String::new()), ..rotation }),
        None => Ok(()),
    }
}
