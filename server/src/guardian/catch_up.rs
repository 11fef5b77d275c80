//! Judging what has changed in the store without waiting for the timer, so that a command shows what
//! `salt-key` has just done.

use std::time::Duration;

use saltward_base::Result;
use saltward_proto::MinionId;

use super::{Guardian, Next};
use crate::model::Now;

/// How long to wait, with no progress, for someone else's write to settle.
pub const SETTLE_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct CatchUp {
    /// `None` before the first turn.
    ids: Option<std::collections::btree_set::IntoIter<MinionId>>,
    /// The least that there has been left to scan and to believe, and since when.
    least: Option<((usize, usize), Now)>,
}

impl CatchUp {
    /// It waits for missing files to be believed for as long as they keep getting fewer.
    pub fn advance(&mut self, guardian: &mut Guardian, batch: usize) -> Result<Next> {
        guardian.synced()?;
        let (cx, observer) = (guardian.context(), guardian.observer());
        let ids = self.ids.get_or_insert_with(|| observer.unjudged(cx).into_iter());
        let some: Vec<_> = ids.take(batch).filter(|id| !observer.is_still_vanished(cx, id)).collect();
        guardian.look_at(&some)?;
        if ids.len() > 0 {
            return Ok(Next::Turn);
        }
        let (cx, to_scan) = (guardian.context(), guardian.observer().to_scan().len());
        let (left, now) = ((to_scan, cx.findings().missing.len()), cx.now);
        let least =
            self.least.filter(|(least, _)| *least <= left && left.0 <= least.0).unwrap_or((left, now));
        self.least = Some(least);
        if left.1 > 0 && !now.has_waited(least.1, SETTLE_PATIENCE) {
            return Ok(Next::Pause);
        }
        // Whatever keeps this from working also stops retirement, which reports it.
        guardian.protect_syndics().ok();
        Ok(Next::Nothing)
    }
}
