//! Finding out from Salt's store whether what was decided has been done, and whether it lets a minion in.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::Folder::{Accepted, Denied, Pending, Rejected};
use saltward_salt::KeyText;
use saltward_salt::obstacles::{Effect, Inspection, Obstacle};

use crate::keys::{UNSETTLED, caches, unsettled};
use crate::model::Work;
use crate::registry::{Context, Transaction};
use crate::views::masters::disagreement;
use crate::views::obstacles;

/// What an id's files should be once the work that is owed for it is done.
pub struct Promise {
    pub id: MinionId,
    work: Work,
    key: Option<KeyText>,
}

impl Promise {
    pub fn of(tx: &Transaction, id: &MinionId) -> Result<Self> {
        let work = tx.work(id)?.filter(|_| !tx.dry_run).unwrap_or_default();
        let holder = if work.set_accepted { tx.stored_holder(id)? } else { None };
        Ok(Self { id: id.clone(), work, key: holder.map(|holder| holder.key) })
    }

    /// A failure that is [`UNSETTLED`] may yet turn into success.
    pub fn read_back(&self, cx: &Context) -> Result<()> {
        let Self { id, work, key } = self;
        if *work == Work::NOTHING {
            return Ok(());
        }
        check_nothing_owed(cx, id)?;
        let (files, seen) = (cx.key_store.read(id)?, cx.seen(id)?);
        let is_set = match (key, files.key(Accepted)) {
            _ if !work.set_accepted => true,
            (Some(key), Some(found)) => found.reads_the_same(key),
            (key, _) => key.is_none() && !files.has(Accepted),
        };
        // A minion that still runs puts its key straight back, so for these the reconciler's word counts too.
        let stays = |folder, is_owed| is_owed && files.has(folder) && seen.has(folder);
        let is_lifted = match files.ban_file() {
            Some(_) => work.ban_file == Some(false),
            None => work.rejected == Some(false),
        };
        let is_cleared = !stays(Pending, work.clear_pending)
            && !stays(Denied, work.clear_denied)
            && !stays(Rejected, is_lifted);
        // A sign-in that was in flight may have shadowed the key or removed it. That is mended once it is judged.
        let was_written =
            seen.key(Accepted).zip(key.as_ref()).is_some_and(|(seen, key)| seen.reads_the_same(key));
        let is_raced =
            (is_set && key.is_some() && files.has(Pending)) || (was_written && !files.has(Accepted));
        match disagreement(cx, id)? {
            _ if is_raced => Err(unsettled(id)),
            _ if is_set && is_cleared => Ok(()),
            Some(problem) => Err(Kind::Failed.because(&problem.code, problem.message).next(problem.fix)),
            None => {
                let cause = format!("something else changed the files of {id} first, so this was not done");
                let next = format!("See what it has now with: {}", id.command("show", ""));
                Err(Kind::Failed.because("overtaken", cause).next(next))
            }
        }
    }
}

/// The same for an agent's key. The agent asks again, so every failure is one that may pass.
pub fn check_accepted(cx: &Context, id: &MinionId, key: &KeyText) -> Result<()> {
    let files = cx.key_store.read(id)?;
    let is_in_place = files.key(Accepted).is_some_and(|found| found.reads_the_same(key))
        && !files.has(Pending)
        && !files.has(Rejected);
    match disagreement(cx, id)? {
        _ if cx.dry_run => Ok(()),
        _ if is_in_place => check_signs_in(cx, id).map_err(|failure| failure.of_kind(Kind::Unreachable)),
        Some(problem) => Err(Kind::Unreachable.because(&problem.code, problem.message).next(problem.fix)),
        None => check_nothing_owed(cx, id).and(Err(unsettled(id))),
    }
}

/// Refuses, before anything is recorded, to accept a key that Salt would not let in. So no grant is spent on it, and a
/// minion that is still connected keeps its key.
pub fn check_would_sign_in(cx: &Context, id: &MinionId, key: &KeyText) -> Result<()> {
    let id = id.clone();
    let kind = key.kind();
    check_unobstructed(cx, move |inspection| {
        let mut found = inspection.sign_in(&id);
        found.retain(|obstacle| obstacle.effect != Effect::RefusesThisFile);
        found.extend(kind.and_then(|kind| inspection.new_key_kind(&id, kind)));
        found
    })
}

/// Fails if Salt would refuse the key that is accepted for `id` already.
pub fn check_signs_in(cx: &Context, id: &MinionId) -> Result<()> {
    let id = id.clone();
    check_unobstructed(cx, move |inspection| inspection.sign_in(&id))
}

fn check_unobstructed(
    cx: &Context,
    look: impl FnOnce(&Inspection<'_>) -> Vec<Obstacle> + Send + 'static,
) -> Result<()> {
    // A slow disk is no proof that Salt refuses anyone, and `status` reports it.
    let found = obstacles::find(cx, look).unwrap_or_default();
    let Some(obstacle) = found.into_iter().find(|obstacle| obstacle.effect != Effect::Hinders) else {
        return Ok(());
    };
    Err(Kind::Failed
        .because(obstacle.code, obstacle.message)
        .next(format_args!("On the master: {}", obstacle.fix)))
}

fn check_nothing_owed(cx: &Context, id: &MinionId) -> Result<()> {
    match (cx.work(id)?, cx.findings().faults.get(id)) {
        (None, _) => Ok(()),
        (Some(_), Some(failure)) => Err(failure.clone()),
        (Some(_), None) if caches::is_awaited(cx, id)? => Err(Kind::Unreachable
            .because(UNSETTLED, format_args!("Salt has yet to forget what it cached for the last {id}"))
            .next("The key is written as soon as it has. Try again.")),
        (Some(_), None) => Err(unsettled(id)),
    }
}
