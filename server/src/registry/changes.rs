//! How each server learns what the others have changed.
//!
//! A transaction that touches an incarnation takes the next revision. A server then needs only the
//! rows whose revision is later than the last one that it has followed.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::engine::upsert;
use super::{Mark, Registry, Transaction};

/// A server that is more revisions behind than this reads everything again.
pub const REVISIONS_KEPT: u64 = 10_000;

impl Registry {
    pub fn revision(&self) -> Result<u64> {
        Ok(self.mark(Mark::Revision)?.unwrap_or_default().0)
    }

    pub fn changed_since(&self, revision: u64) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM changes WHERE revision > ?1", &[&revision])
    }
}

impl Transaction<'_> {
    /// Zero where there is nobody to tell.
    pub(super) fn take_revision(&self) -> Result<u64> {
        if self.is_shared() && self.taken_revision.get().is_none() {
            let next = self.revision()? + 1;
            self.write_mark(Mark::Revision, Some(crate::model::ListenTime(next)))?;
            self.taken_revision.set(Some(next));
        }
        Ok(self.taken_revision.get().unwrap_or(0))
    }

    pub fn note_change(&self, id: &MinionId) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        self.run(once!(upsert("changes", "minion", "minion, revision")), &[id, &self.take_revision()?])
    }

    /// Says whether there may be more.
    pub fn forget_old_changes(&self, most: usize) -> Result<bool> {
        let sql =
            "DELETE FROM changes WHERE minion IN (SELECT minion FROM changes WHERE revision < ?1 LIMIT ?2)";
        self.changes(sql, &[&self.revision()?.saturating_sub(REVISIONS_KEPT), &(most as u64)])
    }
}
