//! Noticing what others write to Salt's key store, and holding it until it has settled and can be judged.

mod judge;
mod other_files;
mod unchanged;
mod wipes;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles, KeyText};
use tokio::sync::watch;
pub use unchanged::Unchanged;

use super::hints::{Hint, Hints};
use crate::model::{Findings, ListenTime};
use crate::policy::outside::SETTLE;
use crate::registry::{Change, Context, Touched};

/// The code of a failure that goes away by itself within moments.
pub const UNSETTLED: &str = "unsettled";

/// How soon after saltward's own write a sign-in that was in flight can undo it. For the holder's own key the time is
/// short, since a minion whose key someone has removed does just the same.
const OWN_SIGN_IN_FLIGHT: Duration = Duration::from_secs(1);
const OTHER_SIGN_IN_FLIGHT: Duration = Duration::from_secs(3);

/// For how long after saltward's own write a pending file is taken for such a sign-in's.
const OWN_WRITE_LASTS: Duration = Duration::from_secs(10);

pub fn unsettled(id: &MinionId) -> Failure {
    let cause = format!("something else is changing {id}'s files on the master");
    Kind::Unreachable.because(UNSETTLED, cause).next("Try again.")
}

/// Fails unless a decision on `id` can rest on its files. Trouble with its others does not stop a key's removal.
pub fn check_settled(cx: &Context, id: &MinionId, is_removal: bool) -> Result<()> {
    match cx.findings().faults.get(id) {
        Some(_) if is_removal && cx.roster.get(id).is_some() => {
            cx.key_store.read_one(Folder::Accepted, id).map(drop)
        }
        Some(failure) => Err(failure.clone()),
        None if cx.findings().missing.contains(id) => Err(unsettled(id)),
        None => Ok(()),
    }
}

/// All of this is found again after a restart.
#[derive(Default)]
pub struct Observer {
    hints: Arc<Hints>,
    findings: watch::Sender<Arc<Findings>>,
    pending: HashMap<MinionId, PendingChange>,
    to_scan: Vec<MinionId>,
    /// The ids that were not in order when their files were last read.
    unusual: BTreeSet<MinionId>,
    own_writes: HashMap<MinionId, ListenTime>,
    last_disappearance: ListenTime,
    /// Keys have gone unreported, and a scan is finding out how many.
    is_counting: bool,
}

/// A change to one id's files that has been noticed, and not yet judged.
#[derive(Clone, Default)]
struct PendingChange {
    due: ListenTime,
    hint: Hint,
    /// Since when the holder's file has been missing, blank or damaged.
    empty_since: Option<ListenTime>,
    unwatched: bool,
    /// What is in the file instead of a live holder's key, and its count of matching heartbeats back then.
    dispute: Option<(Option<KeyText>, u32)>,
}

impl PendingChange {
    fn is_missing(&self) -> bool {
        self.empty_since.is_some() && self.dispute.is_none()
    }
}

impl Observer {
    pub fn hints(&self) -> &Arc<Hints> {
        &self.hints
    }

    pub fn findings(&self) -> watch::Receiver<Arc<Findings>> {
        self.findings.subscribe()
    }

    /// Takes in at most `most` hints, and says whether there may be more.
    pub fn take_hints(&mut self, cx: &Context, most: usize) -> bool {
        let (now, hints) = (cx.now.listened, self.hints.take(most));
        let is_more = hints.len() == most;
        for (id, hint) in hints {
            self.take_hint(&id, hint, now);
            // Whatever is wrong with the files is reported when they are judged.
            if let Ok(files) = cx.key_store.read(&id) {
                self.note_files(cx, &id, &files);
                // Autosign may let the banned machine in for as long as that file is gone.
                if !files.has(Folder::Rejected) && cx.seen(&id).is_ok_and(|seen| seen.ban_file().is_some()) {
                    self.pending_change(&id, now).due = now;
                }
            }
        }
        self.own_writes.retain(|_, &mut written| now - written < OWN_WRITE_LASTS);
        self.is_counting &= !self.to_scan.is_empty() || self.hints.wants_rescan();
        is_more
    }

    pub fn take_hints_for(&mut self, ids: &[MinionId], now: ListenTime) {
        for id in ids {
            self.hints.take_one(id).into_iter().for_each(|hint| self.take_hint(id, hint, now));
        }
    }

    fn take_hint(&mut self, id: &MinionId, mut hint: Hint, now: ListenTime) {
        let has_written_within = |time| self.own_writes.get(id).is_some_and(|&written| now - written < time);
        hint.pended &= has_written_within(OWN_SIGN_IN_FLIGHT);
        hint.took_for_free &= has_written_within(OTHER_SIGN_IN_FLIGHT);
        self.pending_change(id, now + SETTLE).hint.absorb(hint);
    }

    /// At most `most` ids whose changes have had time to settle.
    pub fn due(&self, cx: &Context, most: usize) -> Vec<MinionId> {
        let (now, is_too_early) = (cx.now.listened, self.mass_deletion_in_progress(cx));
        let due = self.pending.iter().filter(|(_, it)| it.due <= now && !(is_too_early && it.is_missing()));
        due.map(|(id, _)| id.clone()).take(most).collect()
    }

    /// `listed` are the ids in the store, which takes long to list.
    pub fn begin_scan(&mut self, cx: &Context, listed: BTreeSet<MinionId>) -> Result<()> {
        all_ids(cx, listed).map(|ids| self.to_scan = ids)
    }

    /// A scan of the ids on which the verdict could have changed though their files have not.
    pub fn review_if_asked(&mut self, cx: &Context) -> Result<()> {
        if self.to_scan.is_empty() && self.hints.take_review() {
            self.to_scan = self.unusual.iter().cloned().chain(cx.holders_of_banned_keys()?).collect();
            self.to_scan.sort();
            self.to_scan.dedup();
        }
        Ok(())
    }

    /// What the scan has yet to go over. It works from the end.
    pub fn to_scan(&self) -> &[MinionId] {
        &self.to_scan
    }

    pub fn note_scanned(&mut self, count: usize) {
        self.to_scan.truncate(self.to_scan.len().saturating_sub(count));
    }

    /// The ids whose files may differ from what the registry last saw.
    pub fn unjudged(&self, cx: &Context) -> BTreeSet<MinionId> {
        self.pending.keys().chain(&cx.findings().vanished).cloned().chain(self.hints.ids()).collect()
    }

    /// Whether a vanished key has shown no sign of being back. A folder that has just come back gives no hints.
    pub fn is_still_vanished(&self, cx: &Context, id: &MinionId) -> bool {
        let is_hinted = self.pending.contains_key(id) || self.hints.has(id);
        cx.findings().vanished.contains(id) && !is_hinted && !cx.key_store.path(Folder::Accepted, id).exists()
    }

    /// Lets readers know whether they need to have anything judged first.
    pub fn publish_progress(&self) {
        self.hints.note_judged(self.pending.is_empty() && self.findings.borrow().vanished.is_empty());
    }

    /// Reads the files of `ids`, and returns those that need judging.
    pub fn read(&mut self, cx: &Context, ids: &[MinionId]) -> Result<Vec<(MinionId, KeyFiles)>> {
        let mut changed = Vec::new();
        for id in ids {
            // Until its work is done, the files are expected to differ from the registry.
            if cx.work(id)?.is_none() {
                let files = cx.key_store.read(id);
                self.set_fault(id, files.as_ref().err().cloned());
                let is_in_order = files.as_ref().map_or(Ok(false), |files| is_in_order(cx, id, files))?;
                let is_gone =
                    files.as_ref().is_ok_and(KeyFiles::is_empty) && !cx.roster.members().contains_key(id);
                if is_in_order || is_gone {
                    self.unusual.remove(id);
                } else {
                    self.unusual.insert(id.clone());
                }
                if let Some(files) = files.ok().filter(|_| !is_in_order) {
                    self.note_files(cx, id, &files);
                    changed.push((id.clone(), files));
                    continue;
                }
            }
            self.set_pending(id, None);
        }
        Ok(changed)
    }

    /// Notes what may be gone again by the time the files are judged.
    fn note_files(&mut self, cx: &Context, id: &MinionId, files: &KeyFiles) {
        let is_holder = cx.roster.members().contains_key(id) && !cx.findings().vanished.contains(id);
        let (now, is_empty) = (cx.now.listened, is_holder && lacks_a_key(cx, id, files));
        let mut change = self.pending_change(id, now).clone();
        let unaccepted = [Folder::Pending, Folder::Denied].into_iter().filter_map(|folder| files.key(folder));
        unaccepted.for_each(|key| change.hint.present(key.id()));
        change.hint.deleted |= is_empty && !files.has(Folder::Accepted);
        change.hint.follows_own_write |=
            self.own_writes.get(id).is_some_and(|&written| now - written < OWN_WRITE_LASTS);
        if is_empty && change.empty_since.is_none() {
            self.last_disappearance = now;
        }
        change.empty_since = is_empty.then(|| change.empty_since.unwrap_or(now));
        self.set_pending(id, Some(change));
    }

    /// For files that are newer than the registry, so that no difference is an accident to repair.
    pub fn note_unwatched(&mut self, ids: &[MinionId], now: ListenTime) {
        ids.iter().for_each(|id| self.pending_change(id, now).unwatched = true);
    }

    pub fn react(&mut self, touched: &Touched, now: ListenTime) {
        for change in &touched.changes {
            match change {
                Change::Began { new, .. } if new.machine.was_found => {
                    self.hints.add_cache(new.minion.clone())
                }
                Change::ConfirmedGone(id) => self.forget(id),
                // Should the ban's command be killed, this finishes it.
                Change::SharesBannedKey(id) => self.look_again(id, now + SETTLE),
                _ => {}
            }
        }
    }

    pub(super) fn look_again(&mut self, id: &MinionId, due: ListenTime) {
        self.pending_change(id, due);
    }

    pub(super) fn note_own_write(&mut self, id: &MinionId, now: ListenTime) {
        self.own_writes.insert(id.clone(), now);
    }

    pub(super) fn forget(&mut self, id: &MinionId) {
        self.set_pending(id, None);
        self.change_findings(|findings| findings.vanished.remove(id));
    }

    pub(super) fn set_fault(&mut self, id: &MinionId, fault: Option<Failure>) {
        if self.findings.borrow().faults.get(id) != fault.as_ref() {
            fault.iter().for_each(|fault| tracing::error!(%id, code = fault.code, "{fault}"));
            self.change_findings(|findings| findings.faults.remove(id));
            self.change_findings(|findings| findings.faults.extend(fault.map(|fault| (id.clone(), fault))));
        }
    }

    fn pending_change(&mut self, id: &MinionId, due: ListenTime) -> &mut PendingChange {
        self.pending.entry(id.clone()).or_insert_with(|| PendingChange { due, ..PendingChange::default() })
    }

    /// Keeps the findings in step.
    fn set_pending(&mut self, id: &MinionId, new: Option<PendingChange>) {
        let old = self.pending.remove(id).unwrap_or_default();
        let (is_missing, dispute) =
            new.as_ref().map_or((false, None), |it| (it.is_missing(), it.dispute.clone()));
        if is_missing != old.is_missing() || dispute != old.dispute {
            self.change_findings(|Findings { missing, overwritten, .. }| {
                _ = (missing.remove(id), overwritten.remove(id));
                missing.extend(is_missing.then(|| id.clone()));
                overwritten.extend(dispute.map(|(key, _)| (id.clone(), key)));
            });
        }
        self.pending.extend(new.map(|new| (id.clone(), new)));
    }

    fn change_findings<T>(&self, change: impl FnOnce(&mut Findings) -> T) {
        self.findings.send_modify(|findings| _ = change(Arc::make_mut(findings)));
    }
}

/// Every id that is `listed` in the store, or was.
pub fn all_ids(cx: &Context, mut listed: BTreeSet<MinionId>) -> Result<Vec<MinionId>> {
    listed.extend(cx.seen_ids()?);
    listed.extend(cx.roster.ids());
    listed.extend(cx.findings().faults.keys().cloned());
    Ok(listed.into_iter().collect())
}

/// Whether the accepted file is missing, blank, or damaged since it became the holder's.
fn lacks_a_key(cx: &Context, id: &MinionId, files: &KeyFiles) -> bool {
    let is_new = |key: &KeyText| cx.roster.members().get(id).is_some_and(|member| member.key != key.id());
    files.key(Folder::Accepted).is_none_or(|key| is_new(key) && !key.has_key())
}

/// The usual case, which needs no transaction: the holder's key, and nothing else, as at the last look.
fn is_in_order(cx: &Context, id: &MinionId, files: &KeyFiles) -> Result<bool> {
    let Some(key) = files.key(Folder::Accepted).filter(|_| files.iter().count() == 1) else {
        return Ok(false);
    };
    Ok(!cx.findings().vanished.contains(id)
        && cx.seen(id)? == *files
        && cx.key_banned_under(key.id())?.is_none()
        && cx.stored_holder(id)?.is_some_and(|holder| holder.key.reads_the_same(key)))
}
