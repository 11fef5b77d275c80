//! Noticing what others write to Salt's key store, and having it judged once it has settled.

use std::collections::BTreeSet;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles};

use super::Guardian;
use super::lookout::SETTLE;
use crate::model::Event;
use crate::policy::outside;
use crate::registry::Mark;

/// How many ids are judged in one transaction, and so in one hold of the guardian.
const BATCH: usize = 1000;

/// The code of a failure that goes away by itself within moments.
pub const UNSETTLED: &str = "unsettled";

pub(super) fn unsettled(id: &MinionId) -> Failure {
    Kind::Unreachable
        .because(UNSETTLED, format_args!("something else is changing {id}'s files on the master"))
        .next("Try again.")
}

impl Guardian {
    pub(super) fn catch_up(&mut self) -> Result<()> {
        // Before the owed keys are written, since they would make a wiped store look merely thinned.
        self.transaction(|guardian| guardian.check_for_mass_disappearance(true))?;
        self.reconcile_all()?;
        for batch in self.all_ids()?.chunks(BATCH) {
            batch.iter().for_each(|id| self.lookout.stir(id, self.now.watch).unwatched = true);
            self.examine(batch)?;
        }
        Ok(())
    }

    /// Takes in hints and judges what has settled. Says whether more is ready at once.
    pub fn observe(&mut self) -> Result<bool> {
        self.take_hints();
        if self.lookout.to_scan.is_empty() && self.hints.take_rescan() {
            self.lookout.to_scan = self.all_ids().inspect_err(|_| self.hints.ask_for_rescan())?;
        }
        let now = self.now.watch;
        self.lookout.forget_old_writes(now);
        let mut due: Vec<_> = self
            .lookout
            .stirs
            .iter()
            .filter(|(_, stir)| stir.due <= now)
            .map(|(id, _)| id.clone())
            .take(BATCH)
            .collect();
        let room = self.lookout.to_scan.len().saturating_sub(BATCH - due.len());
        due.extend(self.lookout.to_scan.drain(room..));
        self.examine(&due).inspect_err(|_| {
            self.lookout
                .to_scan
                .extend(due.iter().filter(|id| !self.lookout.stirs.contains_key(*id)).cloned())
        })?;
        Ok(due.len() == BATCH)
    }

    /// Judges all that has stirred without waiting, for a command that reads the whole store.
    /// Says whether a missing file has still to be believed.
    pub fn observe_now(&mut self) -> Result<bool> {
        self.follow()?;
        self.take_hints();
        // A folder that has come back has no watch yet, so nothing hints at its files.
        let back = if self.lookout.vanished.is_empty() {
            BTreeSet::new()
        } else {
            self.store.ids_in(&[Folder::Accepted])?
        };
        let stirred: Vec<_> = self
            .lookout
            .stirs
            .keys()
            .chain(self.lookout.vanished.intersection(&back))
            .collect::<BTreeSet<_>>()
            .into_iter()
            .cloned()
            .collect();
        self.look_at(&stirred)?;
        self.protect_syndics()?;
        Ok(self.lookout.stirs.keys().any(|id| self.is_unsettled(id)))
    }

    pub(super) fn look_at(&mut self, ids: &[MinionId]) -> Result<()> {
        self.take_hints();
        ids.chunks(BATCH).try_for_each(|batch| self.examine(batch))
    }

    /// Brings the registry and the store up to date with each other for `id`, before a decision on it.
    pub(super) fn settle(&mut self, id: &MinionId) -> Result<()> {
        self.follow()?;
        self.reconcile_one(id)?;
        if let Some(hint) = self.hints.take_one(id) {
            self.lookout.take_hint(id, hint, self.now.watch);
        }
        self.examine(std::slice::from_ref(id))?;
        match self.faults.get(id) {
            Some(failure) => Err(failure.clone()),
            None if self.is_unsettled(id) => Err(unsettled(id)),
            None => Ok(()),
        }
    }

    pub(super) fn is_unsettled(&self, id: &MinionId) -> bool {
        self.lookout.stirs.get(id).is_some_and(|stir| stir.empty_since.is_some() && stir.dispute.is_none())
    }

    pub(super) fn all_ids(&self) -> Result<Vec<MinionId>> {
        let mut ids = self.store.ids()?;
        ids.extend(self.registry.seen_ids()?);
        ids.extend(self.roster.members().keys().cloned());
        ids.extend(self.faults.keys().cloned());
        Ok(ids.into_iter().collect())
    }

    fn take_hints(&mut self) {
        for (id, hint) in self.hints.take() {
            self.lookout.take_hint(&id, hint, self.now.watch);
            // Whatever is wrong with the files is reported when they are judged.
            if let Ok(files) = self.store.read(&id) {
                self.glance(&id, &files);
            }
        }
    }

    /// Whether the accepted file is missing, blank, or damaged since it became the holder's.
    pub(super) fn lacks_a_key(&self, id: &MinionId, files: &KeyFiles) -> bool {
        files.key(Folder::Accepted).is_none_or(|key| {
            self.roster.members().get(id).is_some_and(|member| member.key != key.id())
                && !key.is_well_formed()
        })
    }

    /// Notes what may be gone again by the time the files are judged.
    fn glance(&mut self, id: &MinionId, files: &KeyFiles) {
        let now = self.now.watch;
        let is_empty = self.lacks_a_key(id, files)
            && self.roster.members().contains_key(id)
            && !self.lookout.vanished.contains(id);
        let stir = self.lookout.stir(id, now);
        [Folder::Pending, Folder::Denied]
            .into_iter()
            .filter_map(|folder| files.key(folder))
            .for_each(|key| stir.hint.present(key.id()));
        stir.was_deleted |= is_empty && !files.has(Folder::Accepted);
        let is_news = is_empty && stir.empty_since.is_none();
        stir.empty_since = is_empty.then(|| stir.empty_since.unwrap_or(now));
        if is_news {
            self.lookout.last_disappearance = now;
        }
    }

    fn examine(&mut self, ids: &[MinionId]) -> Result<()> {
        let mut sights = Vec::new();
        for id in ids {
            // Until its work is done, the files are expected to differ from the registry.
            if self.registry.work(id)?.is_some() {
                self.lookout.stirs.remove(id);
                continue;
            }
            match self.store.read(id) {
                Ok(files) => {
                    self.faults.remove(id);
                    if self.is_in_order(id, &files)? {
                        self.lookout.stirs.remove(id);
                    } else {
                        self.glance(id, &files);
                        sights.push((id, files));
                    }
                }
                Err(failure) => {
                    self.lookout.stirs.remove(id);
                    self.note_fault(id.clone(), failure);
                }
            }
        }
        if sights.is_empty() {
            return Ok(());
        }
        let ebbing = sights.iter().any(|(id, _)| self.is_unsettled(id))
            && self.transaction(|guardian| guardian.check_for_mass_disappearance(false))?;
        let actor = std::mem::replace(&mut self.actor, "saltward".into());
        let stirs = self.transaction(|guardian| {
            sights.iter().map(|(id, files)| guardian.judge(id, files, ebbing)).collect::<Result<Vec<_>>>()
        });
        let reconciled = stirs.and_then(|stirs| {
            for ((id, _), stir) in sights.iter().zip(stirs) {
                match stir {
                    Some(stir) => self.lookout.stirs.insert((*id).clone(), stir),
                    None => self.lookout.stirs.remove(*id),
                };
            }
            self.reconcile(ids)
        });
        self.actor = actor;
        reconciled.map(drop)
    }

    /// The usual case, which needs no transaction: the holder's key, and nothing else, as at the last look.
    fn is_in_order(&self, id: &MinionId, files: &KeyFiles) -> Result<bool> {
        let Some(key) = files.key(Folder::Accepted).filter(|_| files.iter().count() == 1) else {
            return Ok(false);
        };
        Ok(!self.lookout.vanished.contains(id)
            && self.registry.seen(id)? == *files
            && self.registry.holder(id)?.is_some_and(|holder| holder.key.reads_the_same(key)))
    }

    /// Sets aside the missing and damaged keys if they are too many. Says whether many are still going.
    fn check_for_mass_disappearance(&mut self, at_start: bool) -> Result<bool> {
        let present = self.store.accepted_ids()?;
        let mut aside = self.own_disagreements()?;
        aside.extend(self.registry.ids_with_work()?.into_iter().chain(self.lookout.vanished.iter().cloned()));
        let holders: Vec<_> =
            self.roster.members().keys().filter(|id| !aside.contains(id)).cloned().collect();
        let mut gone: Vec<_> =
            holders.iter().filter(|id| !present.contains(id) || self.is_unsettled(id)).collect();
        let still_going = self.now.watch - self.lookout.last_disappearance < SETTLE;
        let is_wiped = self.salt.check_key_dir().is_err()
            || (at_start && present.is_empty() && !self.other_stores().is_empty())
            || (at_start && self.registry.mark(Mark::Vanished)?.is_some());
        let is_disaster = is_wiped || outside::is_mass_disappearance(gone.len(), holders.len());
        if is_disaster {
            // Only reading every file finds the damaged ones that have not been looked at yet.
            let is_damaged = |id| self.store.read(id).is_ok_and(|files| self.lacks_a_key(id, &files));
            gone = holders.iter().filter(|id| !present.contains(id) || is_damaged(id)).collect();
        }
        if is_disaster && !gone.is_empty() {
            self.registry.set_mark(Mark::Vanished, Some(self.now.watch))?;
            let message =
                format!("{} vanished from the master at once", text::count(gone.len(), "accepted key"));
            self.log(Event::Paused, None, None, message)?;
            for id in gone {
                self.lookout.stirs.remove(id);
                self.lookout.vanished.insert(id.clone());
            }
            return Ok(false);
        }
        Ok(still_going && gone.len() >= 10)
    }
}
