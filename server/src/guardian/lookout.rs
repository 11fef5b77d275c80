use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use saltward_proto::MinionId;
use saltward_salt::KeyText;

use crate::keys::Hint;
use crate::model::ListenTime;
use crate::policy::enrolment::File;
use crate::policy::outside::FEWEST_IN_A_WIPE;

/// How long a file must stay missing or blank before that is believed. Salt moves a key by
/// deleting it and then writing it, and salt-cloud writes in place.
pub(super) const SETTLE: Duration = Duration::from_secs(2);

/// How soon after saltward's own write a sign-in that was in flight can undo it.
const SIGN_IN_FLIGHT: Duration = Duration::from_secs(1);

/// What has been noticed in the store and is not yet resolved. A restart finds it all again.
#[derive(Default)]
pub(super) struct Lookout {
    pub stirs: HashMap<MinionId, Stir>,
    pub to_scan: Vec<MinionId>,
    written: HashMap<MinionId, ListenTime>,
    pub last_disappearance: ListenTime,
    /// Keys have gone unreported, and a scan is finding out how many.
    pub is_counting: bool,
    pub vanished: BTreeSet<MinionId>,
}

#[derive(Clone, Default)]
pub(super) struct Stir {
    pub due: ListenTime,
    pub hint: Hint,
    /// Since when the holder's file has been missing, blank or damaged.
    pub empty_since: Option<ListenTime>,
    /// It was seen missing, so whatever is there later was newly placed, not written over it.
    pub was_deleted: bool,
    pub unwatched: bool,
    pub dispute: Option<Dispute>,
}

impl Stir {
    /// The holder's key is not in its file, and that has yet to be believed.
    pub fn is_missing(&self) -> bool {
        self.empty_since.is_some() && self.dispute.is_none()
    }
}

#[derive(Clone)]
pub(super) struct Dispute {
    pub key: Option<KeyText>,
    pub sound_beats_before: u32,
}

impl Lookout {
    pub fn file(&self, id: &MinionId) -> File {
        match self.stirs.get(id).and_then(|stir| stir.dispute.as_ref()) {
            Some(dispute) => File::Overwritten(dispute.key.as_ref().map(KeyText::id)),
            None if self.vanished.contains(id) => File::Vanished,
            None => File::Intact,
        }
    }

    /// The key that was written over the holder's.
    pub fn usurper(&self, id: &MinionId) -> Option<&KeyText> {
        self.stirs.get(id)?.dispute.as_ref()?.key.as_ref()
    }

    pub fn disputed(&self) -> impl Iterator<Item = &MinionId> {
        self.stirs.iter().filter(|(_, stir)| stir.dispute.is_some()).map(|(id, _)| id)
    }

    pub fn missing(&self) -> impl Iterator<Item = &MinionId> {
        self.stirs.iter().filter(|(_, stir)| stir.is_missing()).map(|(id, _)| id)
    }

    /// While keys are still going, or being counted, no missing one is believed.
    pub fn is_wipe_under_way(&self, now: ListenTime) -> bool {
        self.is_counting
            || (now - self.last_disappearance < SETTLE && self.missing().nth(FEWEST_IN_A_WIPE - 1).is_some())
    }

    pub fn forget(&mut self, id: &MinionId) {
        self.stirs.remove(id);
        self.vanished.remove(id);
    }

    pub fn note_written(&mut self, id: &MinionId, now: ListenTime) {
        self.written.insert(id.clone(), now);
    }

    pub fn take_hint(&mut self, id: &MinionId, mut hint: Hint, now: ListenTime) {
        hint.pended &= self.written.get(id).is_some_and(|&written| now - written < SIGN_IN_FLIGHT);
        let stir = self.stir(id, now + SETTLE);
        stir.was_deleted |= hint.deleted;
        stir.hint.absorb(hint);
    }

    pub fn forget_old_writes(&mut self, now: ListenTime) {
        self.written.retain(|_, &mut written| now - written < SIGN_IN_FLIGHT);
    }

    pub fn stir(&mut self, id: &MinionId, due: ListenTime) -> &mut Stir {
        self.stirs.entry(id.clone()).or_insert_with(|| Stir { due, ..Stir::default() })
    }
}
