//! Noticing what others write to Salt's key store, and having it judged once it has settled.

use std::collections::BTreeSet;

use saltward_base::{Failure, Kind, Result, durable};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles};

use super::{BATCH_AT_START, Guardian, Next};

/// The code of a failure that goes away by itself within moments.
pub const UNSETTLED: &str = "unsettled";

pub(super) fn unsettled(id: &MinionId) -> Failure {
    Kind::Unreachable
        .because(UNSETTLED, format_args!("something else is changing {id}'s files on the master"))
        .next("Try again.")
}

impl Guardian {
    /// Finishes interrupted work, and judges what changed while no server ran.
    pub(super) fn judge_all_at_start(&mut self) -> Result<()> {
        // In a cluster's folder, another server may be writing.
        if !self.dry_run && self.salt.cluster_id.is_none() {
            durable::sweep_staged(self.store.root());
        }
        self.check_for_wipe_at_start()?;
        self.registry
            .ids_with_work()?
            .chunks(BATCH_AT_START)
            .try_for_each(|ids| self.reconcile(ids).map(drop))?;
        for batch in self.all_ids(self.store.ids()?)?.chunks(BATCH_AT_START) {
            batch.iter().for_each(|id| self.lookout.stir(id, self.now.listened).unwatched = true);
            self.examine(batch)?;
        }
        Ok(())
    }

    /// Takes in hints, judges what has settled, and goes on with a scan, each for at most `batch` ids.
    pub fn observe(&mut self, batch: usize) -> Result<Next> {
        let (now, hints) = (self.now.listened, self.hints.take(batch));
        let has_more_hints = hints.len() == batch;
        for (id, hint) in hints {
            self.lookout.take_hint(&id, hint, now);
            // Whatever is wrong with the files is reported when they are judged.
            if let Ok(files) = self.store.read(&id) {
                self.glance(&id, &files);
            }
        }
        self.lookout.forget_old_writes(now);
        self.lookout.is_counting &= !self.lookout.to_scan.is_empty() || self.hints.wants_rescan();

        let is_waiting = self.lookout.is_wipe_under_way(now);
        let due = self
            .lookout
            .stirs
            .iter()
            .filter(|(_, stir)| stir.due <= now && !(is_waiting && stir.is_missing()));
        let due: Vec<_> = due.map(|(id, _)| id.clone()).take(batch).collect();
        self.examine(&due)?;

        let scanned = self.lookout.to_scan.split_off(self.lookout.to_scan.len().saturating_sub(batch));
        self.examine(&scanned).inspect_err(|_| self.lookout.to_scan.extend(scanned.iter().cloned()))?;
        Ok(Next::turn_if(has_more_hints || due.len() == batch || !self.lookout.to_scan.is_empty()))
    }

    /// Has [`Self::observe`] go over every id. `listed` are those in the store, which takes long to list.
    pub fn begin_scan(&mut self, listed: BTreeSet<MinionId>) -> Result<()> {
        self.all_ids(listed).map(|ids| self.lookout.to_scan = ids)
    }

    pub(super) fn look_at(&mut self, ids: &[MinionId]) -> Result<()> {
        for id in ids {
            if let Some(hint) = self.hints.take_one(id) {
                self.lookout.take_hint(id, hint, self.now.listened);
            }
        }
        self.examine(ids)
    }

    /// Brings the registry and the store up to date with each other for `id`, before a decision on it.
    pub(super) fn settle(&mut self, id: &MinionId) -> Result<()> {
        self.settle_all(std::slice::from_ref(id))?;
        self.check_settled(id, false)
    }

    pub(super) fn settle_for_removal(&mut self, id: &MinionId) -> Result<()> {
        self.settle_all(std::slice::from_ref(id))?;
        self.check_settled(id, true)
    }

    pub(super) fn settle_all(&mut self, ids: &[MinionId]) -> Result<()> {
        self.follow()?;
        self.reconcile(ids)?;
        self.look_at(ids)
    }

    /// Trouble with an id's other files does not stand in the way of its key's removal.
    pub(super) fn check_settled(&self, id: &MinionId, is_removal: bool) -> Result<()> {
        match self.faults.get(id) {
            Some(_) if is_removal && self.roster.members().contains_key(id) => {
                self.store.read_one(Folder::Accepted, id).map(drop)
            }
            Some(failure) => Err(failure.clone()),
            None if self.is_unsettled(id) => Err(unsettled(id)),
            None => Ok(()),
        }
    }

    pub(super) fn is_unsettled(&self, id: &MinionId) -> bool {
        self.lookout.stirs.get(id).is_some_and(|stir| stir.is_missing())
    }

    pub(super) fn all_ids(&self, mut ids: BTreeSet<MinionId>) -> Result<Vec<MinionId>> {
        ids.extend(self.registry.seen_ids()?);
        ids.extend(self.roster.members().keys().cloned());
        ids.extend(self.faults.keys().cloned());
        Ok(ids.into_iter().collect())
    }

    /// Whether the accepted file is missing, blank, or damaged since it became the holder's.
    pub(super) fn lacks_a_key(&self, id: &MinionId, files: &KeyFiles) -> bool {
        files.key(Folder::Accepted).is_none_or(|key| {
            self.roster.members().get(id).is_some_and(|member| member.key != key.id())
                && !key.is_well_formed()
        })
    }

    /// Notes what may be gone again by the time the files are judged.
    pub(super) fn glance(&mut self, id: &MinionId, files: &KeyFiles) {
        let now = self.now.listened;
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
        let actor = std::mem::replace(&mut self.actor, "saltward".into());
        let judged = self.judge_all(ids, &sights);
        self.actor = actor;
        judged
    }

    fn judge_all(&mut self, ids: &[MinionId], sights: &[(&MinionId, KeyFiles)]) -> Result<()> {
        let ebbing = sights.iter().any(|(id, _)| self.is_unsettled(id)) && self.check_for_wipe()?;
        let stirs = self.transaction(|guardian| {
            sights.iter().map(|(id, files)| guardian.judge(id, files, ebbing)).collect::<Result<Vec<_>>>()
        })?;
        for ((id, _), stir) in sights.iter().zip(stirs) {
            match stir {
                Some(stir) => self.lookout.stirs.insert((*id).clone(), stir),
                None => self.lookout.stirs.remove(*id),
            };
        }
        self.reconcile(ids).map(drop)
    }

    /// The usual case, which needs no transaction: the holder's key, and nothing else, as at the last look.
    fn is_in_order(&self, id: &MinionId, files: &KeyFiles) -> Result<bool> {
        let Some(key) = files.key(Folder::Accepted).filter(|_| files.iter().count() == 1) else {
            return Ok(false);
        };
        Ok(!self.lookout.vanished.contains(id)
            && self.registry.seen(id)? == *files
            && self.registry.key_banned_under(key.id())?.is_none()
            && self.registry.holder(id)?.is_some_and(|holder| holder.key.reads_the_same(key)))
    }
}
