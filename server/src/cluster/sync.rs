//! Keeping memory in step with a registry that other servers change too.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;

use super::membership;
use crate::keys::Hints;
use crate::model::ListenTime;
use crate::registry::{Context, Mark, REVISIONS_KEPT, Touched, Transaction};

/// How far this server has followed the others.
pub struct Cluster {
    /// What this master is called when it joins.
    host: String,
    revision: u64,
    /// What this server last committed as [`Mark::Saved`].
    saved: Option<ListenTime>,
}

/// What other servers have changed.
pub struct News {
    /// `None` if anything may have.
    pub ids: Option<Vec<MinionId>>,
    /// As after a restore, or a failover to a replica that was behind.
    pub went_back: bool,
}

impl Cluster {
    /// Fills the roster of a starting server.
    pub fn start(cx: &Context, host: &str) -> Result<Self> {
        let revision = cx.revision()?;
        load_roster(cx).map(|()| Self { host: host.to_owned(), revision, saved: None })
    }

    /// Each transaction starts with this, since a server can be forgotten while it is cut off.
    pub fn join(&self, tx: &mut Transaction, hints: &Hints) -> Result<()> {
        if membership::join(tx, &self.host)? {
            hints.ask_for_rescan();
        }
        Ok(())
    }

    /// Takes what other servers have changed into the roster, and `tell`s the rest of memory.
    pub fn sync(&mut self, cx: &mut Context, tell: impl FnOnce(&Context, News) -> Result<()>) -> Result<()> {
        if !cx.is_shared() {
            return Ok(());
        }
        // First, so that whatever commits during the other reads is read again next time.
        let revision = cx.revision()?;
        // Each server's clock is set forward to the latest reading of any.
        cx.now.listened = cx.now.listened.max(cx.mark(Mark::ListenTime)?.unwrap_or_default());
        cx.load_masters()?;
        let went_back = revision < self.revision || cx.mark(Mark::Saved)? < self.saved;
        if went_back {
            tracing::warn!("the database has gone back to an earlier state, and is read again");
        }
        if went_back || revision - self.revision > REVISIONS_KEPT {
            load_roster(cx)?;
            if went_back {
                // A row that is lost would not be written again while its machine has no news.
                cx.roster.put_back(cx.roster.ids(), &[]);
            }
            tell(cx, News { ids: None, went_back })?;
        } else if revision > self.revision {
            let ids = cx.changed_since(self.revision)?;
            for id in &ids {
                cx.roster.update(id, cx.stored_holder(id)?.as_ref(), cx.is_protected(id)?);
            }
            cx.roster.take_in_rows(cx.liveness_since(self.revision)?);
            cx.beats_from(self.revision + 1, |beats| cx.roster.take_in_beats(beats))?;
            tell(cx, News { ids: Some(ids), went_back })?;
        }
        (self.revision, self.saved) = (revision, self.saved.filter(|_| !went_back));
        Ok(())
    }

    /// This server's own changes are in its memory already.
    pub fn note_commit(&mut self, touched: &Touched) {
        self.revision = touched.revision.unwrap_or(self.revision);
    }

    pub fn note_saved(&mut self, now: ListenTime) {
        self.saved = Some(now);
    }
}

fn load_roster(cx: &Context) -> Result<()> {
    let protected = BTreeSet::from_iter(cx.protected_ids()?);
    let mut gone: BTreeSet<MinionId> = cx.roster.ids().into_iter().collect();
    cx.each_holder(|holder| {
        gone.remove(&holder.minion);
        cx.roster.update(&holder.minion, Some(&holder), protected.contains(&holder.minion));
    })?;
    gone.iter().for_each(|id| cx.roster.update(id, None, false));
    cx.beats_from(0, |beats| cx.roster.take_in_beats(beats))
}
