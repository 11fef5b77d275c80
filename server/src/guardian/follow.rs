//! Keeping memory in step with a registry that other servers change too.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;

use super::Guardian;
use crate::model::Rule;
use crate::registry::{Mark, REVISIONS_KEPT};

impl Guardian {
    /// Takes in what the others have changed, and returns the ids for which this master's store is owed work.
    pub fn ids_with_work(&mut self) -> Result<Vec<MinionId>> {
        self.follow()?;
        self.registry.ids_with_work()
    }

    /// Every transaction starts with this, so no decision rests on stale memory.
    pub(super) fn follow(&mut self) -> Result<()> {
        if !self.registry.is_shared() {
            return Ok(());
        }
        // First, so that whatever commits during the other reads is read again next time.
        let revision = self.registry.revision()?;
        // Each server's watch is set forward to the latest reading of any.
        self.now.listened = self.now.listened.max(self.registry.mark(Mark::ListenTime)?.unwrap_or_default());
        self.masters = self.registry.masters()?;
        // As after a restore, or a failover to a replica that was behind.
        if revision < self.followed || self.registry.mark(Mark::Saved)? < self.saved {
            tracing::warn!("the database has gone back to an earlier state, and is read anew");
            self.load()?;
            // The files are then newer than the registry, and no difference is an accident to repair.
            for id in self.all_ids(self.store.ids()?)? {
                self.lookout.stir(&id, self.now.listened).unwatched = true;
            }
            self.saved = None;
            return Ok(());
        }
        if revision - self.followed > REVISIONS_KEPT {
            self.load()?;
            for id in self.registry.publishers()? {
                self.trust_list.set_published(&id, self.published(&id)?);
            }
        } else if revision > self.followed {
            for id in self.registry.changed_since(self.followed)? {
                self.roster.update(&id, self.registry.holder(&id)?.as_ref(), self.is_protected(&id)?);
                self.trust_list.set_published(&id, self.published(&id)?);
            }
            self.roster.heard_elsewhere(self.registry.liveness_since(self.followed)?);
            self.follow_ssh_shares(self.trust_list.last_stamp())?;
            self.followed = revision;
        }
        Ok(())
    }

    fn follow_ssh_shares(&self, after: u64) -> Result<()> {
        let (mut shares, horizons) = (self.registry.shares_after(after)?, self.registry.ssh_horizons()?);
        if horizons.iter().any(|&(_, horizon)| horizon > self.trust_list.last_stamp()) {
            shares = self.registry.shares_after(0)?;
            self.trust_list.clear();
        }
        self.trust_list.record(shares);
        self.trust_list.forget_departures(horizons);
        Ok(())
    }

    pub(super) fn load(&mut self) -> Result<()> {
        let revision = self.registry.revision()?;
        let rules = self.registry.all_rules()?.into_iter();
        let protected: BTreeSet<_> =
            rules.filter(|(_, rule)| *rule == Rule::Protect).map(|(id, _)| id).collect();
        let mut gone: BTreeSet<MinionId> = self.roster.members().keys().cloned().collect();
        self.registry.each_holder(|holder| {
            gone.remove(&holder.minion);
            self.roster.update(&holder.minion, Some(&holder), protected.contains(&holder.minion));
        })?;
        gone.iter().for_each(|id| self.roster.update(id, None, false));
        self.follow_ssh_shares(0)?;
        self.masters = self.registry.masters()?;
        self.followed = revision;
        Ok(())
    }
}
