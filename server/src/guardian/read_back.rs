//! Finding out from Salt's store whether what was decided has been done.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use super::observe::unsettled;
use crate::model::Work;

/// What an id's files should be once the work that is owed for it is done.
pub(super) struct Promise {
    pub id: MinionId,
    work: Work,
    key: Option<KeyText>,
}

impl Guardian {
    /// Runs in the transaction that decides.
    pub(super) fn promise(&self, id: &MinionId) -> Result<Promise> {
        let work = self.registry.work(id)?.filter(|_| !self.dry_run).unwrap_or_default();
        let holder = work.set_accepted.then(|| self.registry.holder(id)).transpose()?.flatten();
        Ok(Promise { id: id.clone(), work, key: holder.map(|holder| holder.key) })
    }

    /// A failure that is [unsettled](super::UNSETTLED) may yet turn into success.
    pub(super) fn read_back(&self, Promise { id, work, key }: &Promise) -> Result<()> {
        if *work == Work::NOTHING {
            return Ok(());
        }
        self.check_nothing_owed(id)?;
        let (files, seen) = (self.store.read(id)?, self.registry.seen(id)?);
        let is_set = match (key, files.key(Folder::Accepted)) {
            _ if !work.set_accepted => true,
            (Some(key), Some(found)) => found.reads_the_same(key),
            (key, _) => key.is_none() && !files.has(Folder::Accepted),
        };
        // A minion that still runs puts its key straight back, so for these the reconciler's word counts too.
        let stays = |(folder, owed)| owed && files.has(folder) && seen.has(folder);
        let others = [(Folder::Pending, work.clear_pending), (Folder::Denied, work.clear_denied)];
        match self.disagreement(id)? {
            _ if is_set && key.is_some() && files.has(Folder::Pending) => Err(unsettled(id)),
            _ if is_set && !others.into_iter().any(stays) => Ok(()),
            Some(problem) => Err(Kind::Failed.because(&problem.code, problem.message).next(problem.fix)),
            None => Err(Kind::Failed
                .because(
                    "overtaken",
                    format_args!("something else changed the files of {id} first, so this was not done"),
                )
                .next(format_args!("See what it has now with: {}", id.command("show", "")))),
        }
    }

    /// The same for an agent's key, since a sign-in in flight can undo a write.
    pub fn check_accepted(&self, id: &MinionId, key: &KeyText) -> Result<()> {
        let files = self.store.read(id)?;
        let in_place = files.key(Folder::Accepted).is_some_and(|found| found.reads_the_same(key))
            && !files.has(Folder::Pending);
        match self.disagreement(id)?.filter(|_| !in_place) {
            _ if in_place || self.dry_run => Ok(()),
            Some(problem) => Err(Kind::Unreachable.because(&problem.code, problem.message).next(problem.fix)),
            None => self.check_nothing_owed(id).and(Err(unsettled(id))),
        }
    }

    fn check_nothing_owed(&self, id: &MinionId) -> Result<()> {
        match (self.registry.work(id)?, self.faults.get(id)) {
            (None, _) => Ok(()),
            (Some(_), Some(failure)) => Err(failure.clone()),
            (Some(_), None) if self.awaits_cache(id)? => Err(Kind::Unreachable
                .because(
                    super::UNSETTLED,
                    format_args!("Salt has yet to forget what it cached for the last {id}"),
                )
                .next("The key is written as soon as it has. Try again.")),
            (Some(_), None) => Err(unsettled(id)),
        }
    }
}
