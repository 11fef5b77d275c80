//! Doing the work that the registry owes Salt's key store. Each step can be repeated after a crash.

use std::collections::HashSet;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::caches::Clearance;
use super::{Announcement, Guardian};
use crate::model::{Event, Urgency, Work};

/// The changes to one id's files.
struct Plan {
    id: MinionId,
    work: Work,
    files: KeyFiles,
    holder: Option<KeyText>,
    write: Option<KeyText>,
    reject: Option<KeyText>,
    remove: Vec<Folder>,
    /// Someone else has changed the accepted file since the work was decided. That is judged first.
    overtaken: bool,
    /// `files`, but for a rejection that someone else has made or lifted, which has yet to be judged.
    judged: KeyFiles,
    /// Some of the work cannot be done yet, and stays owed.
    is_partial: bool,
}

impl Plan {
    /// Whatever else has to wait, a key that has lost its id goes now.
    fn only_take_old_key_away(&mut self) {
        let wanted = self.holder.as_ref().map(KeyText::id);
        let is_old = self.files.has(Folder::Accepted)
            && (wanted.is_none() || self.files.key(Folder::Accepted).map(KeyText::id) != wanted);
        self.remove =
            Vec::from_iter((is_old && self.work.set_accepted && !self.overtaken).then_some(Folder::Accepted));
        (self.write, self.reject, self.is_partial) = (None, None, true);
    }

    fn lets_another_machine_in(&self) -> bool {
        self.work.forget_cache && self.write.is_some()
    }
}

impl Guardian {
    pub(super) fn reconcile_one(&mut self, id: &MinionId) -> Result<()> {
        self.reconcile(std::slice::from_ref(id))?.map_or(Ok(()), Err)
    }

    /// Does the work that is owed for `ids`, and returns the first failure of a single id's. That work stays owed.
    pub fn reconcile(&mut self, ids: &[MinionId]) -> Result<Option<Failure>> {
        let mut owed = Vec::new();
        for id in ids.iter().filter(|_| !self.dry_run) {
            owed.extend(self.registry.work(id)?.map(|_| id));
        }
        if owed.is_empty() {
            return Ok(None);
        }
        // What is about to be displaced is safely archived first. The files are then written within a
        // transaction, so that no other server decides anything about them meanwhile.
        let mut failures = Vec::new();
        let plans = self.transaction(|guardian| guardian.prepare(&owed, &mut failures))?;
        let done = self.transaction(|guardian| guardian.carry_out_plans(plans, &mut failures))?;
        done.iter().for_each(|plan| self.announce(plan));

        let first = failures.first().map(|(_, failure)| failure.clone());
        failures.into_iter().for_each(|(id, failure)| self.note_fault(id, failure));
        Ok(first)
    }

    fn prepare(&mut self, ids: &[&MinionId], failures: &mut Vec<(MinionId, Failure)>) -> Result<Vec<Plan>> {
        let (key_dir, mut plans) = (self.salt.check_key_dir(), Vec::new());
        for &id in ids {
            let Some(work) = self.registry.work(id)? else { continue };
            let mut plan = match key_dir.clone().and_then(|()| self.store.read(id)) {
                Ok(files) => self.plan(id, work, files)?,
                Err(failure) => {
                    failures.push((id.clone(), failure.of_kind(Kind::Failed)));
                    let accepted = key_dir.clone().and_then(|()| self.store.read_one(Folder::Accepted, id));
                    let (Ok(Some(key)), None) = (accepted, self.registry.holder(id)?) else { continue };
                    let mut files = self.registry.seen(id)?;
                    files.insert(Folder::Accepted, key);
                    let mut plan = self.plan(id, work, files)?;
                    plan.only_take_old_key_away();
                    plan
                }
            };
            self.archive_displaced(&plan)?;
            // Should this server die after the write, another may change the holder before it is back.
            let attempted = plan.write.as_ref().map(KeyText::id);
            if self.registry.is_shared() && attempted.is_some() && attempted != work.attempted {
                plan.work.attempted = attempted;
                self.registry.owe(id, plan.work)?;
                self.registry.save_seen(id, &plan.judged)?;
            }
            plans.push(plan);
        }
        Ok(plans)
    }

    fn carry_out_plans(
        &mut self,
        plans: Vec<Plan>,
        failures: &mut Vec<(MinionId, Failure)>,
    ) -> Result<Vec<Plan>> {
        let mut current = Vec::new();
        for plan in plans {
            let is_current = !self.registry.is_shared()
                || (self.registry.work(&plan.id)? == Some(plan.work)
                    && self.registry.holder(&plan.id)?.map(|holder| holder.key) == plan.holder);
            current.extend(is_current.then_some(plan));
        }
        // First, so that it cannot wipe what the new minion sends.
        self.clear_caches(current.iter().filter(|plan| plan.lets_another_machine_in()))?;

        let (mut done, mut waiting) = (Vec::new(), HashSet::new());
        for mut plan in current {
            let clearance = plan.lets_another_machine_in().then(|| self.clearance(&plan.id)).transpose()?;
            if let Some(clearance @ (Clearance::Awaited | Clearance::Withheld(_))) = clearance {
                plan.only_take_old_key_away();
                waiting.insert(plan.id.clone());
                if let Clearance::Withheld(failure) = clearance {
                    failures.push((plan.id.clone(), failure));
                }
            }
            if let Err(failure) = self.apply(&mut plan) {
                failures.push((plan.id.clone(), failure));
            }
            if !plan.is_partial || plan.write.is_some() || !plan.remove.is_empty() || plan.overtaken {
                self.record_done(&plan)?;
                done.push(plan);
            }
        }
        if !done.is_empty() {
            let removed = done.iter().flat_map(|plan| plan.remove.iter().copied());
            self.store.finish(removed.collect::<HashSet<_>>())?;
        }
        let is_left =
            |plan: &&Plan| plan.work.forget_cache && plan.write.is_none() && !waiting.contains(&plan.id);
        self.clear_caches(done.iter().filter(is_left))?;
        Ok(done)
    }

    fn clear_caches<'a>(&self, plans: impl Iterator<Item = &'a Plan>) -> Result<()> {
        let mut ids = Vec::new();
        for plan in plans {
            let (found, wanted) = (plan.files.key(Folder::Accepted), plan.holder.as_ref());
            if self.salt.cache.has_driver
                && found.is_some_and(|found| Some(found.id()) != wanted.map(KeyText::id))
            {
                self.owe_cache_clearing(&plan.id)?;
            }
            ids.push(plan.id.clone());
        }
        self.clear_cached_files(ids)
    }

    fn plan(&self, id: &MinionId, work: Work, files: KeyFiles) -> Result<Plan> {
        let holder = self.registry.holder(id)?.map(|holder| holder.key);
        let seen = self.registry.seen(id)?;
        let [found, expected, wanted] =
            [files.key(Folder::Accepted), seen.key(Folder::Accepted), holder.as_ref()]
                .map(|key| key.map(KeyText::id));
        let attempted = if self.registry.is_shared() { work.attempted } else { wanted };
        let overtaken = self.own_store_disagrees(id)?
            || match found {
                _ if found == expected || found == wanted => false,
                Some(_) => found != attempted,
                None if wanted == expected || wanted == attempted => true,
                // Deleting a key says nothing of a rebuilt machine's, but does of one that it merely signed for.
                None => !work.forget_cache && self.lookout.vanished.is_empty(),
            };
        let reject = if work.rejected == Some(true) && !overtaken && !files.has(Folder::Rejected) {
            self.rejected_elsewhere(id)?
        } else {
            None
        };
        let set_accepted = work.set_accepted && !overtaken;
        let is_in_place =
            |key: &KeyText| files.key(Folder::Accepted).is_some_and(|found| found.reads_the_same(key));
        let removals = [
            (Folder::Accepted, set_accepted && holder.is_none()),
            (Folder::Pending, work.clear_pending && !overtaken),
            (Folder::Denied, work.clear_denied && !overtaken),
            (Folder::Rejected, work.rejected == Some(false) && !overtaken),
        ];
        Ok(Plan {
            id: id.clone(),
            work,
            write: holder.clone().filter(|key| set_accepted && !is_in_place(key)),
            remove: removals
                .into_iter()
                .filter(|&(folder, owed)| owed && files.has(folder))
                .map(|(folder, _)| folder)
                .collect(),
            reject,
            holder,
            judged: files
                .clone()
                .with(Folder::Rejected, if work.rejected.is_none() { &seen } else { &files }),
            files,
            overtaken,
            is_partial: false,
        })
    }

    fn rejected_elsewhere(&self, id: &MinionId) -> Result<Option<KeyText>> {
        let key = |store| Ok(self.registry.seen_in(store, id)?.key(Folder::Rejected).cloned());
        self.other_stores().into_iter().find_map(|store| key(store).transpose()).transpose()
    }

    fn archive_displaced(&mut self, plan: &Plan) -> Result<()> {
        for folder in plan.remove.iter().copied().chain(plan.write.as_ref().map(|_| Folder::Accepted)) {
            if let Some(key) = plan.files.key(folder)
                && self.registry.archive(&plan.id, key)?
            {
                let message =
                    format!("this {} key was cleared away, and can be restored", text::name_of(&folder));
                self.log(Event::Archived, Some(&plan.id), Some(key), message)?;
            }
        }
        Ok(())
    }

    /// After a failure, `plan` holds only what was done.
    fn apply(&self, plan: &mut Plan) -> Result<()> {
        let (write, reject, remove) =
            (plan.write.take(), plan.reject.take(), std::mem::take(&mut plan.remove));
        let was_partial = std::mem::replace(&mut plan.is_partial, true);
        write.iter().try_for_each(|key| self.store.accept(&plan.id, key))?;
        plan.write = write;
        for folder in remove {
            self.store.remove(folder, &plan.id)?;
            plan.remove.push(folder);
        }
        reject.iter().try_for_each(|key| self.store.reject(&plan.id, key))?;
        (plan.reject, plan.is_partial) = (reject, was_partial);
        Ok(())
    }

    fn record_done(&mut self, plan: &Plan) -> Result<()> {
        if !plan.overtaken {
            let mut files = KeyFiles::default();
            for (folder, key) in plan.judged.iter().filter(|(folder, _)| !plan.remove.contains(folder)) {
                files.insert(folder, key.cloned());
            }
            plan.write.iter().for_each(|key| files.insert(Folder::Accepted, Some(key.clone())));
            plan.reject.iter().for_each(|key| files.insert(Folder::Rejected, Some(key.clone())));
            self.registry.save_seen(&plan.id, &files)?;
        } else if let Some(key) = plan.files.key(Folder::Accepted)
            && plan.work.set_accepted
            && !self.other_stores().is_empty()
            && !self.own_store_disagrees(&plan.id)?
        {
            // This store and the registry have both changed, and neither is the later word.
            self.registry.save_seen(&plan.id, &plan.files)?;
            self.disagree(&plan.id, Some(key))?;
        }
        // Only now: a rotation before the key was gone would have let it straight back in.
        if self.salt.rotate_aes_key {
            let mut rotations = self.registry.rotations()?;
            rotations.owe(plan.work.rotation);
            self.registry.save_rotations(&rotations)?;
        }
        self.registry.finish_work(&plan.id)?;
        if plan.is_partial && !plan.overtaken {
            let forget_cache = plan.work.forget_cache && plan.write.is_none() && plan.holder.is_some();
            let rest = Work { forget_cache, rotation: Urgency::Never, attempted: None, ..plan.work };
            self.registry.owe(&plan.id, rest)?;
        }
        Ok(())
    }

    fn announce(&mut self, plan: &Plan) {
        let Plan { id, files, .. } = plan;
        self.faults.remove(id);
        if plan.overtaken {
            self.lookout.stir(id, self.now.listened);
        } else if plan.work.set_accepted {
            self.lookout.forget(id);
        }
        if plan.judged != *files {
            self.lookout.stir(id, self.now.listened);
        }
        if let Some(key) = &plan.write {
            self.lookout.note_written(id, self.now.listened);
            if files.key(Folder::Accepted).map(KeyText::id) != Some(key.id()) {
                self.announcements.push(Announcement::KeyAccepted(id.clone()));
            }
        }
        if plan.remove.contains(&Folder::Accepted) && plan.holder.is_none() {
            self.announcements.push(Announcement::KeyDeleted(id.clone()));
        }
        let denied = files.key(Folder::Denied).map(KeyText::id);
        if plan.remove.contains(&Folder::Denied)
            && denied.is_some()
            && denied == plan.holder.as_ref().map(KeyText::id)
        {
            self.roster.lockout_fixed(id);
        }
    }

    pub(super) fn note_fault(&mut self, id: MinionId, failure: Failure) {
        if self.faults.get(&id) != Some(&failure) {
            tracing::error!(%id, code = failure.code, "{failure}");
            self.faults.insert(id, failure);
        }
    }
}
