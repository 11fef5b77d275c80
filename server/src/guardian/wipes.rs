//! Telling a lost disk from an operator's deletions.

use std::collections::BTreeSet;

use rand::seq::IteratorRandom;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::Guardian;
use crate::model::Event;
use crate::policy::outside;
use crate::registry::Mark;

/// How many keys are looked at to learn whether more have gone than the watcher has reported.
/// If a fifth of a store has, all of these miss it less than once in a million times.
const SAMPLE: usize = 64;

impl Guardian {
    /// Before any owed key is written, since those would make a wiped store look merely thinned.
    pub(super) fn check_for_wipe_at_start(&mut self) -> Result<()> {
        let (present, aside) = (self.store.accepted_ids()?, self.ids_set_aside()?);
        let holders: Vec<_> =
            self.roster.members().keys().filter(|id| !aside.contains(id)).cloned().collect();
        let gone = holders.iter().filter(|id| !present.contains(id)).count();
        let is_elsewhere = !self.other_stores().is_empty() || self.registry.mark(Mark::Restored)?.is_some();
        if self.salt.check_key_dir().is_err()
            || (present.is_empty() && is_elsewhere)
            || self.registry.mark(Mark::Vanished)?.is_some()
            || outside::is_mass_disappearance(gone, holders.len())
        {
            // Only reading every file finds the damaged ones.
            let is_damaged = |id: &_| self.store.read(id).is_ok_and(|files| self.lacks_a_key(id, &files));
            let gone = holders.into_iter().filter(|id| !present.contains(id) || is_damaged(id)).collect();
            self.set_aside_as_vanished(gone)?;
        }
        Ok(())
    }

    /// Sets aside the missing and damaged keys if they are too many. Says whether it is too early to tell.
    pub(super) fn check_for_wipe(&mut self) -> Result<bool> {
        if self.lookout.is_wipe_under_way(self.now.listened) {
            return Ok(true);
        }
        let aside = self.look_for_unreported_losses()?;
        if self.lookout.is_wipe_under_way(self.now.listened) {
            return Ok(true);
        }
        let members = self.roster.members();
        let excluded = aside.union(&self.lookout.vanished).filter(|id| members.contains_key(id)).count();
        let gone = || self.lookout.missing().filter(|id| !aside.contains(id));
        let is_wipe = outside::is_mass_disappearance(gone().count(), members.len() - excluded);
        drop(members);
        if is_wipe || self.salt.check_key_dir().is_err() {
            self.set_aside_as_vanished(gone().cloned().collect())?;
        }
        Ok(false)
    }

    /// Reads a few keys, and asks for a scan only if they show that the watcher misses things.
    /// Returns the ids whose files are expected to differ from the registry.
    pub(super) fn look_for_unreported_losses(&mut self) -> Result<BTreeSet<MinionId>> {
        let (aside, members) = (self.ids_set_aside()?, self.roster.members());
        let is_whole_store = members.len() <= SAMPLE;
        let sample: Vec<_> = members.keys().sample(&mut rand::rng(), SAMPLE).into_iter().cloned().collect();
        drop(members);
        for id in sample {
            let is_known =
                aside.contains(&id) || self.lookout.vanished.contains(&id) || self.is_unsettled(&id);
            if let Some(files) = (!is_known).then(|| self.store.read(&id).ok()).flatten()
                && self.lacks_a_key(&id, &files)
            {
                self.glance(&id, &files);
                if !is_whole_store && !self.hints.has(&id) && self.is_unsettled(&id) {
                    self.lookout.is_counting = true;
                    self.hints.ask_for_rescan();
                }
            }
        }
        Ok(aside)
    }

    fn ids_set_aside(&self) -> Result<BTreeSet<MinionId>> {
        let mut ids = self.own_disagreements()?;
        ids.extend(self.registry.ids_with_work()?);
        Ok(ids)
    }

    fn set_aside_as_vanished(&mut self, gone: Vec<MinionId>) -> Result<()> {
        if gone.is_empty() {
            return Ok(());
        }
        self.transaction(|guardian| {
            guardian.registry.set_mark(Mark::Vanished, Some(guardian.now.listened))?;
            let message =
                format!("{} vanished from the master at once", text::count(gone.len(), "accepted key"));
            guardian.log(Event::Paused, None, None, message)
        })?;
        for id in gone {
            // Each is still judged, so that the registry learns what its files are now.
            self.lookout.stirs.remove(&id);
            self.lookout.stir(&id, self.now.listened);
            self.lookout.vanished.insert(id);
        }
        Ok(())
    }
}
