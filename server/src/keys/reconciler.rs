//! Doing the work that the registry owes Salt's key store. Each step can be repeated after a crash.
//!
//! It takes two transactions. The first archives what is about to be displaced. The files are written
//! within the second, so that no other server decides anything about them meanwhile. Others may still write, so each
//! file that is displaced is looked at afterwards.

use std::collections::HashSet;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{BanFile, Folder, KeyFiles, KeyStore, KeyText, Written};

use super::observer::Observer;
use super::{caches, displaced, lifecycle};
use crate::model::{Announcement, Rule, Work};
use crate::policy::reconcile::{self, Clearance, Facts, Plan};
use crate::registry::{Change, Context, Transaction};

/// One round of work, for a batch of ids.
#[derive(Default)]
pub struct Reconciler {
    /// What is to be done, and after [`Self::carry_out`] what was.
    items: Vec<Item>,
    /// The work of these stays owed.
    failures: Vec<(MinionId, Failure)>,
    /// Someone else changed their files after they were read. Their work stays owed, and needs a new plan.
    outdated: Vec<MinionId>,
}

struct Item {
    id: MinionId,
    facts: Facts,
    plan: Plan,
}

impl Reconciler {
    pub fn prepare(tx: &Transaction, ids: &[MinionId]) -> Result<Self> {
        let key_dir = tx.check_store_is_the_masters().and_then(|()| tx.salt.check_key_dir());
        let mut round = Self::default();
        displaced::sweep(tx)?;
        for id in ids {
            let Some(work) = tx.work(id)? else { continue };
            let (files, plan): (_, fn(&_) -> _) = match key_dir.clone().and_then(|()| tx.key_store.read(id)) {
                Ok(files) => (files, reconcile::plan),
                Err(failure) => {
                    round.failures.push((id.clone(), failure.of_kind(Kind::Failed)));
                    let accepted = key_dir.clone().and_then(|()| tx.key_store.read_one(Folder::Accepted, id));
                    let (Ok(Some(key)), None) = (accepted, tx.stored_holder(id)?) else { continue };
                    let mut files = tx.seen(id)?;
                    files.insert(Folder::Accepted, key);
                    (files, reconcile::plan_removal_only)
                }
            };
            let facts = gather_facts(tx, id, work, files)?;
            let mut item = Item { id: id.clone(), plan: plan(&facts), facts };
            item.archive_displaced(tx)?;
            // Should this server die after the write, another may change the holder before it is back.
            let attempted = item.plan.accept.as_ref().map(KeyText::id);
            if tx.is_shared() && attempted.is_some() && attempted != work.attempted {
                item.facts.work.attempted = attempted;
                tx.owe(id, item.facts.work)?;
                tx.save_seen(id, &item.facts.files_after(&Plan::default()))?;
            }
            round.items.push(item);
        }
        Ok(round)
    }

    pub fn carry_out(&mut self, tx: &Transaction) -> Result<()> {
        let mut blocked = displaced::sweep(tx)?;
        let mut current = Vec::new();
        for item in std::mem::take(&mut self.items) {
            if let Some(failure) = blocked.remove(&item.id) {
                self.failures.push((item.id, failure));
                continue;
            }
            let is_current = !tx.is_shared()
                || (tx.work(&item.id)? == Some(item.facts.work)
                    && tx.stored_holder(&item.id)?.map(|holder| holder.key) == item.facts.holder);
            current.extend(is_current.then_some(item));
        }
        // First, so that it cannot wipe what the new minion sends.
        clear_caches(tx, current.iter().filter(|item| item.lets_another_machine_in()))?;

        let mut waiting = HashSet::new();
        let mut tried = Vec::new();
        for mut item in current {
            if item.lets_another_machine_in() && !self.is_cleared(tx, &item.id)? {
                item.plan = reconcile::plan_removal_only(&item.facts);
                waiting.insert(item.id.clone());
            }
            tried.push((item.id.clone(), item.folders(), item.facts.files.clone()));
            match item.apply(&tx.key_store) {
                Ok(Written::Done) => {}
                Ok(Written::Overtaken) => self.outdated.push(item.id.clone()),
                Err(failure) => self.failures.push((item.id.clone(), failure)),
            }
            if item.plan != (Plan { is_partial: true, ..Plan::default() }) {
                item.record(tx)?;
                self.items.push(item);
            }
        }
        if !self.items.is_empty() {
            tx.key_store.finish(self.items.iter().flat_map(Item::folders).collect::<HashSet<_>>())?;
        }
        // Last, so that whoever had opened a file just before it was moved has had time to write.
        for (id, folders, planned) in tried {
            folders.into_iter().try_for_each(|folder| displaced::check(tx, &id, folder, &planned))?;
        }
        let done = self.items.iter().filter(|item| !waiting.contains(&item.id));
        clear_caches(tx, done.filter(|item| item.facts.work.forget_cache && item.plan.accept.is_none()))
    }

    pub fn take_outdated(&mut self) -> Vec<MinionId> {
        std::mem::take(&mut self.outdated)
    }

    /// Tells the observer which changes are saltward's own. Returns the first failure of a single id's.
    pub fn report(self, cx: &Context, observer: &mut Observer) -> Option<Failure> {
        for Item { id, facts, plan } in &self.items {
            observer.set_fault(id, None);
            if facts.work.set_accepted && !plan.is_overtaken {
                observer.forget(id);
            }
            if plan.is_overtaken || facts.files_after(&Plan::default()) != facts.files {
                observer.look_again(id, cx.now.listened);
            }
            if plan.accept.is_some() {
                observer.note_own_write(id, cx.now.listened);
            }
        }
        self.failures.iter().for_each(|(id, failure)| observer.set_fault(id, Some(failure.clone())));
        self.failures.into_iter().next().map(|(_, failure)| failure)
    }

    fn is_cleared(&mut self, cx: &Context, id: &MinionId) -> Result<bool> {
        let clearance = caches::clearance(cx, id)?;
        if let Clearance::Withheld(cause) = &clearance {
            let message =
                format!("the new key of {id} waits, or it would get the old pillar: {}", cause.message);
            self.failures.push((id.clone(), Failure { message, ..cause.clone().of_kind(Kind::Failed) }));
        }
        Ok(clearance == Clearance::Given)
    }
}

fn gather_facts(cx: &Context, id: &MinionId, work: Work, files: KeyFiles) -> Result<Facts> {
    let rejected_in = |store| {
        let files = cx.seen_in(store, id);
        files
            .map(|files| files.key(Folder::Rejected).filter(|key| BanFile::of(key).is_none()).cloned())
            .transpose()
    };
    let stores = cx.other_stores().into_iter().filter(|_| work.rejected == Some(true));
    Ok(Facts {
        work,
        files,
        seen: cx.seen(id)?,
        holder: cx.stored_holder(id)?.map(|holder| holder.key),
        rejected_elsewhere: stores.filter_map(rejected_in).next().transpose()?,
        is_shared: cx.is_shared(),
        id_is_banned: cx.rules(id)?.contains(&Rule::BanId),
        store_disagrees: cx.own_store_disagrees(id)?,
        keys_vanished: !cx.findings().vanished.is_empty(),
    })
}

fn clear_caches<'a>(tx: &Transaction, items: impl Iterator<Item = &'a Item>) -> Result<()> {
    let mut ids = Vec::new();
    for Item { id, facts, .. } in items {
        if tx.salt.cache.has_driver && facts.found().is_some() && facts.found() != facts.wanted() {
            caches::clear_later(tx, id)?;
        }
        ids.push(id.clone());
    }
    caches::clear_files(tx, ids)
}

impl Item {
    fn lets_another_machine_in(&self) -> bool {
        self.facts.work.forget_cache && self.plan.accept.is_some()
    }

    /// The folders that the plan changes.
    fn folders(&self) -> Vec<Folder> {
        let mut folders = self.plan.remove.clone();
        folders.extend(self.plan.accept.as_ref().map(|_| Folder::Accepted));
        folders.extend(self.plan.reject.as_ref().map(|_| Folder::Rejected));
        folders
    }

    fn archive_displaced(&self, tx: &Transaction) -> Result<()> {
        for folder in self.folders() {
            if let Some(key) = self.facts.files.key(folder) {
                displaced::archive(tx, &self.id, folder, key)?;
            }
        }
        Ok(())
    }

    /// Unless all of it is done, the plan then holds only what was.
    fn apply(&mut self, store: &KeyStore) -> Result<Written> {
        let nothing = Plan { is_overtaken: self.plan.is_overtaken, is_partial: true, ..Plan::default() };
        let Plan { accept, reject, remove, is_partial, .. } = std::mem::replace(&mut self.plan, nothing);
        if let Some(key) = &accept
            && store.accept(&self.id, &lifecycle::restorable(&self.id, key)?, &self.facts.files)?
                == Written::Overtaken
        {
            return Ok(Written::Overtaken);
        }
        self.plan.accept = accept;
        // Before the removals, so that autosign never finds a banned id free. They go ahead even if it fails.
        let rejected = reject.as_ref().map_or(Ok(()), |text| store.reject(&self.id, text));
        if rejected.is_ok() {
            self.plan.reject = reject;
        }
        for folder in remove {
            if store.remove(folder, &self.id, &self.facts.files)? == Written::Overtaken {
                return Ok(Written::Overtaken);
            }
            self.plan.remove.push(folder);
        }
        rejected?;
        self.plan.is_partial = is_partial;
        Ok(Written::Done)
    }

    fn record(&self, tx: &Transaction) -> Result<()> {
        let Self { id, facts, plan } = self;
        if !plan.is_overtaken {
            tx.save_seen(id, &facts.files_after(plan))?;
        } else if let Some(key) = facts.files.key(Folder::Accepted).filter(|_| facts.work.set_accepted)
            && !tx.other_stores().is_empty()
            && !tx.own_store_disagrees(id)?
        {
            tx.save_seen(id, &facts.files)?;
            tx.note(Change::Diverged(id.clone(), Some(key.clone())));
        }
        // Only now: an AES rotation before the key was gone would have let it straight back in.
        lifecycle::owe_aes_rotation(tx, facts.work.rotation)?;
        if plan.accept.is_some() && facts.found() != facts.wanted() {
            tx.announce(Announcement::KeyAccepted(id.clone()));
        }
        if plan.remove.contains(&Folder::Accepted) && facts.holder.is_none() {
            tx.announce(Announcement::KeyDeleted(id.clone()));
        }
        let denied = facts.files.key(Folder::Denied).filter(|_| plan.remove.contains(&Folder::Denied));
        if denied.is_some_and(|key| Some(key.id()) == facts.wanted()) {
            tx.note(Change::LetIn(id.clone()));
        }
        tx.finish_work(id)?;
        reconcile::work_left(facts, plan).map_or(Ok(()), |left| tx.owe(id, left))
    }
}
