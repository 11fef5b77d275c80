//! Judging what has changed in the store without waiting for the timer, so that a command shows what
//! `salt-key` has just done.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::Folder;

use super::job::SETTLE_PATIENCE;
use super::{Guardian, Next};
use crate::model::ListenTime;

#[derive(Default)]
pub struct CatchUp {
    /// `None` before the first turn.
    ids: Option<Vec<MinionId>>,
    /// The least that there has been left to scan and to believe, and since when.
    least: Option<((usize, usize), ListenTime)>,
}

impl Guardian {
    /// It waits for missing files to be believed for as long as they keep getting fewer.
    pub fn catch_up(&mut self, state: &mut CatchUp, batch: usize) -> Result<Next> {
        self.follow()?;
        let ids = state.ids.get_or_insert_with(|| {
            let known = self.lookout.stirs.keys().chain(&self.lookout.vanished).cloned();
            known.chain(self.hints.ids()).collect::<BTreeSet<_>>().into_iter().rev().collect()
        });
        let mut now: Vec<_> = ids.drain(ids.len().saturating_sub(batch)..).rev().collect();
        // A folder that has come back has no watch yet, so nothing hints at its files.
        now.retain(|id| {
            !self.lookout.vanished.contains(id)
                || self.lookout.stirs.contains_key(id)
                || self.hints.has(id)
                || self.store.path(Folder::Accepted, id).exists()
        });
        self.look_at(&now)?;
        if !ids.is_empty() {
            return Ok(Next::Turn);
        }
        let (left, now) = ((self.lookout.to_scan.len(), self.lookout.missing().count()), self.now.listened);
        let least =
            state.least.filter(|(least, _)| *least <= left && left.0 <= least.0).unwrap_or((left, now));
        state.least = Some(least);
        if left.1 > 0 && now - least.1 < SETTLE_PATIENCE {
            return Ok(Next::Pause);
        }
        // Whatever keeps this from working also stops retirement, which reports it.
        self.protect_syndics().ok();
        Ok(Next::Nothing)
    }
}
