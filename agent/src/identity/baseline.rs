//! How the machine was when it enrolled, against which later changes are judged.

use std::path::PathBuf;
use std::time::Duration;

use saltward_proto::{KeyId, MinionId};
use serde::{Deserialize, Serialize};

use super::marks::Marks;
use super::rules::Host;

/// A copy may differ in nothing but its host name, and is cleaned soon after its first boot. A host that keeps
/// the key under a new name for this long was renamed.
const RENAME_SETTLES_AFTER: Duration = Duration::from_secs(30 * 86_400);

/// For how long after the key was found missing the loss of the id is part of the same clean-up.
const MAX_CLEAN_UP_TIME: Duration = Duration::from_secs(3600);

/// A loss that lasts is noted again only this often, since each note is a write.
const LOSS_NOTE_INTERVAL: Duration = Duration::from_secs(60);

/// Times are seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// The enrolment that it describes. Another id or key is this machine's own, and gets a new baseline.
    id: MinionId,
    key: Option<KeyId>,
    marks: Marks,
    /// What Salt's `minion_id` held.
    pub minion_id: Option<String>,
    /// Where the file system with the key was mounted, unless it was the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_mount: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    renamed: Option<HostRename>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_missing_at: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct HostRename {
    to: Marks,
    at: u64,
}

impl Baseline {
    pub fn new(id: MinionId, key: Option<KeyId>, marks: Marks, minion_id: Option<String>) -> Self {
        Self { id, key, marks, minion_id, key_mount: None, renamed: None, key_missing_at: None }
    }

    pub fn describes(&self, id: &MinionId, key: Option<KeyId>) -> bool {
        self.id == *id && self.key == key
    }

    pub fn host(&self, marks: &Marks, now: u64) -> Host {
        if self.marks.is_other_machine(marks) {
            return Host::Other;
        }
        if !self.marks.has_other_host_name(marks) {
            return Host::Same;
        }
        match self.rename_to(marks) {
            Some(rename) if now.saturating_sub(rename.at) >= RENAME_SETTLES_AFTER.as_secs() => {
                Host::RenamedLongAgo
            }
            _ => Host::Other,
        }
    }

    fn rename_to(&self, marks: &Marks) -> Option<&HostRename> {
        self.renamed.as_ref().filter(|rename| !rename.to.has_other_host_name(marks))
    }

    /// For a machine that still has its key. A UUID or a machine-id that differs is never taken over.
    pub fn note_marks(&mut self, marks: &Marks, now: u64) {
        self.marks.complete_from(marks);
        if self.marks.has_other_host_name(marks) && self.rename_to(marks).is_none() {
            let to = Marks { host_name: marks.host_name.clone(), ..Marks::default() };
            self.renamed = Some(HostRename { to, at: now });
        }
    }

    pub fn note_missing_key(&mut self, now: u64) {
        if !self.was_key_missing_within(LOSS_NOTE_INTERVAL, now) {
            self.key_missing_at = Some(now);
        }
    }

    /// A file from before the loss is not the agent's work: it was moved back, or its file system was mounted.
    pub fn was_key_just_restored(&self, written_at: u64, now: u64) -> bool {
        // The clock for files lags a little.
        let is_new_file = self.key_missing_at.is_some_and(|at| written_at.saturating_add(1) >= at);
        is_new_file && self.was_key_missing_within(MAX_CLEAN_UP_TIME, now)
    }

    fn was_key_missing_within(&self, time: Duration, now: u64) -> bool {
        self.key_missing_at.is_some_and(|at| now.abs_diff(at) < time.as_secs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MONTH: u64 = RENAME_SETTLES_AFTER.as_secs();

    fn marks(machine_id: &str, host_name: &str) -> Marks {
        Marks::new(None, Some(machine_id), Some(host_name))
    }

    fn baseline() -> Baseline {
        Baseline::new("web1".parse().unwrap(), None, marks("aa", "web1"), None)
    }

    #[test]
    fn a_new_host_name_is_the_machines_own_after_thirty_days() {
        let mut baseline = baseline();
        let renamed = marks("aa", "shop1");
        baseline.note_marks(&renamed, 100);
        baseline.note_marks(&renamed, 200);
        assert_eq!(baseline.host(&renamed, 99 + MONTH), Host::Other);
        assert_eq!(baseline.host(&renamed, 100 + MONTH), Host::RenamedLongAgo);
        assert_eq!(baseline.host(&marks("aa", "shop2"), 100 + MONTH), Host::Other);
    }

    #[test]
    fn a_new_machine_id_never_is() {
        let mut baseline = baseline();
        let copy = marks("bb", "web1");
        baseline.note_marks(&copy, 0);
        assert_eq!(baseline.host(&copy, 100 * MONTH), Host::Other);
    }

    #[test]
    fn a_clean_up_may_take_an_hour() {
        let mut baseline = baseline();
        assert!(!baseline.was_key_just_restored(0, 0));
        baseline.note_missing_key(100);
        assert!(baseline.was_key_just_restored(110, 3699));
        assert!(!baseline.was_key_just_restored(110, 3700));
    }

    #[test]
    fn a_key_file_from_before_the_loss_was_not_restored() {
        let mut baseline = baseline();
        baseline.note_missing_key(100);
        assert!(baseline.was_key_just_restored(99, 110));
        assert!(!baseline.was_key_just_restored(98, 110));
    }
}
