//! What to do to an id's files for the work that is owed, and whether someone else's write beats that work.

use saltward_base::Failure;
use saltward_proto::KeyId;
use saltward_salt::Folder::{self, Accepted, Denied, Pending, Rejected};
use saltward_salt::{BanFile, KeyFiles, KeyText};

use crate::model::{StaleCache, Urgency, Work};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub work: Work,
    /// What the store holds now.
    pub files: KeyFiles,
    /// What it held when it was last judged.
    pub seen: KeyFiles,
    pub holder: Option<KeyText>,
    /// The key in another store's `minions_rejected`, if this store is to copy that.
    pub rejected_elsewhere: Option<KeyText>,
    /// Other servers may have changed the holder since this one last tried.
    pub is_shared: bool,
    pub id_is_banned: bool,
    pub store_disagrees: bool,
    pub keys_vanished: bool,
}

/// The changes to one id's files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub accept: Option<KeyText>,
    pub reject: Option<KeyText>,
    pub remove: Vec<Folder>,
    /// Someone else has changed the accepted file since the work was decided. The work is dropped.
    pub is_overtaken: bool,
    /// Some of the work cannot be done yet, and stays owed.
    pub is_partial: bool,
}

/// Whether an outside write beats the work.
fn is_overtaken(facts: &Facts) -> bool {
    let [found, expected, wanted] =
        [facts.found(), facts.seen.key(Accepted).map(KeyText::id), facts.wanted()];
    let attempted = if facts.is_shared { facts.work.attempted } else { wanted };
    match found {
        _ if facts.store_disagrees => true,
        // Whoever writes in place, as salt-cloud does, empties the file first.
        None if facts.work.set_accepted && is_blank(&facts.files) && !is_blank(&facts.seen) => true,
        _ if found == expected || found == wanted => false,
        Some(_) => found != attempted,
        // The key that was deleted is, or may be, the very one that is wanted.
        None if wanted == expected || wanted == attempted => true,
        // Deleting a key says nothing of a rebuilt machine's, but does of one that it merely signed for.
        None => !facts.work.forget_cache && !facts.keys_vanished,
    }
}

fn is_blank(files: &KeyFiles) -> bool {
    files.has(Accepted) && files.key(Accepted).is_none()
}

/// What is to become of the id's file in `minions_rejected`.
#[derive(PartialEq, Eq)]
enum Rejection {
    Leave,
    Write(KeyText),
    Remove,
}

fn rejection(facts: &Facts) -> Rejection {
    let Facts { work, files, holder, .. } = facts;
    let is_lifted = work.rejected == Some(false);
    if facts.id_is_banned {
        let will_do = files.ban_file() == Some(BanFile::OfId) || (files.is_rejected() && !is_lifted);
        return if will_do { Rejection::Leave } else { Rejection::Write(BanFile::OfId.text()) };
    }
    if let Some(key) = &facts.rejected_elsewhere
        && work.rejected == Some(true)
        && !files.is_rejected()
    {
        return Rejection::Write(key.clone());
    }
    match files.ban_file() {
        Some(BanFile::OfKey) if holder.is_some() => Rejection::Remove,
        Some(_) if work.ban_file == Some(false) => Rejection::Remove,
        _ if is_lifted => Rejection::Remove,
        _ if work.ban_file == Some(true) && holder.is_none() && !files.has(Rejected) => {
            Rejection::Write(BanFile::OfKey.text())
        }
        _ => Rejection::Leave,
    }
}

pub fn plan(facts: &Facts) -> Plan {
    let Facts { work, files, holder, .. } = facts;
    if is_overtaken(facts) {
        return Plan { is_overtaken: true, ..Plan::default() };
    }
    let is_in_place = |key: &KeyText| files.key(Accepted).is_some_and(|found| found.reads_the_same(key));
    let rejection = rejection(facts);
    let removals = [
        (Accepted, work.set_accepted && holder.is_none()),
        (Pending, work.clear_pending),
        (Denied, work.clear_denied),
        (Rejected, rejection == Rejection::Remove),
    ];
    let remove =
        removals.into_iter().filter_map(|(it, owed)| (owed && files.has(it)).then_some(it)).collect();
    let accept = holder.clone().filter(|key| work.set_accepted && !is_in_place(key));
    let reject = if let Rejection::Write(text) = rejection { Some(text) } else { None };
    Plan { accept, reject, remove, ..Plan::default() }
}

/// For when the rest has to wait. A key that has lost its id never does.
pub fn plan_removal_only(facts: &Facts) -> Plan {
    let is_overtaken = is_overtaken(facts);
    let is_old = facts.files.has(Accepted) && (facts.holder.is_none() || facts.found() != facts.wanted());
    let remove = Vec::from_iter((is_old && facts.work.set_accepted && !is_overtaken).then_some(Accepted));
    Plan { remove, is_overtaken, is_partial: true, ..Plan::default() }
}

/// What stays owed once `done` is.
pub fn work_left(facts: &Facts, done: &Plan) -> Option<Work> {
    let forget_cache = facts.work.forget_cache && done.accept.is_none() && facts.holder.is_some();
    let left = Work { forget_cache, rotation: Urgency::Never, attempted: None, ..facts.work };
    (done.is_partial && !done.is_overtaken).then_some(left)
}

impl Facts {
    pub fn found(&self) -> Option<KeyId> {
        self.files.key(Accepted).map(KeyText::id)
    }

    pub fn wanted(&self) -> Option<KeyId> {
        self.holder.as_ref().map(KeyText::id)
    }

    /// The files once `done` is, less a rejection that someone else has made or lifted. That has yet to be judged.
    pub fn files_after(&self, done: &Plan) -> KeyFiles {
        let rejection = if self.work.rejected.is_none() { &self.seen } else { &self.files };
        let without = |files: KeyFiles, &folder| files.with(folder, &KeyFiles::default());
        let mut files = done.remove.iter().fold(self.files.clone().with(Rejected, rejection), without);
        done.accept.iter().for_each(|key| files.insert(Accepted, Some(key.clone())));
        done.reject.iter().for_each(|key| files.insert(Rejected, Some(key.clone())));
        files
    }
}

/// Whether another machine's key may be written, given what Salt still caches for the id.
#[derive(Debug, PartialEq, Eq)]
pub enum Clearance {
    Given,
    /// The cache's driver has yet to be asked.
    Awaited,
    /// Clearing has failed, and the new machine would be sent the old pillar.
    Withheld(Failure),
}

pub fn clearance(cache: Option<StaleCache>, serves_pillar: bool) -> Clearance {
    match cache.map(|cache| cache.failure) {
        Some(None) => Clearance::Awaited,
        Some(Some(failure)) if serves_pillar => Clearance::Withheld(failure),
        _ => Clearance::Given,
    }
}

#[cfg(test)]
mod tests;
