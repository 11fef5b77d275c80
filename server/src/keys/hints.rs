//! What the file watcher and the event bus suggest looking at. A hint is never acted on by itself.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use saltward_base::lock;
use saltward_proto::{KeyId, MinionId};

/// Past this many ids, hints give way to a scan of the whole store.
const MOST_IDS: usize = 200_000;

/// How many of the keys that were shown for one id are remembered.
const MOST_KEYS: usize = 8;

/// Anyone can try to sign in, so only this many tries wait to be saved.
const MOST_SIGN_INS: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Hint {
    /// Keys that a machine showed the master.
    pub presented: Vec<KeyId>,
    /// `salt-key` said that it changed this id.
    pub by_operator: bool,
    /// The master said that it made the holder's key pending.
    pub pended: bool,
    /// It said that it made another key pending, or accepted one, as it does only under a free id.
    pub took_for_free: bool,
    /// The files changed soon after saltward wrote the accepted one.
    pub follows_own_write: bool,
    /// The accepted file was gone, however briefly.
    pub deleted: bool,
}

impl Hint {
    pub fn absorb(&mut self, other: Self) {
        self.by_operator |= other.by_operator;
        self.pended |= other.pended;
        self.took_for_free |= other.took_for_free;
        self.follows_own_write |= other.follows_own_write;
        self.deleted |= other.deleted;
        other.presented.into_iter().for_each(|key| self.present(key));
    }

    pub fn present(&mut self, key: KeyId) {
        self.presented.retain(|known| *known != key);
        self.presented.insert(0, key);
        self.presented.truncate(MOST_KEYS);
    }
}

#[derive(Debug, Default)]
pub struct Hints {
    ids: Mutex<HashMap<MinionId, Hint>>,
    syndics: Mutex<HashSet<MinionId>>,
    caches: Mutex<HashSet<MinionId>>,
    sign_ins: Mutex<HashSet<(MinionId, KeyId)>>,
    rescan: AtomicBool,
    review: AtomicBool,
    all_judged: AtomicBool,
}

impl Hints {
    pub fn add(&self, id: MinionId, hint: Hint) {
        let mut ids = lock(&self.ids);
        self.all_judged.store(false, Ordering::Relaxed);
        if ids.len() < MOST_IDS {
            ids.entry(id).or_default().absorb(hint);
        } else {
            self.ask_for_rescan();
        }
    }

    /// `id` has said that it is a syndic. It must be an accepted one, which bounds their number.
    pub fn add_syndic(&self, id: MinionId) {
        lock(&self.syndics).insert(id);
    }

    pub fn take_syndics(&self) -> HashSet<MinionId> {
        std::mem::take(&mut lock(&self.syndics))
    }

    /// Salt may have cached something new for `id`, which must be an accepted one too.
    pub fn add_cache(&self, id: MinionId) {
        lock(&self.caches).insert(id);
    }

    pub fn take_caches(&self) -> HashSet<MinionId> {
        std::mem::take(&mut lock(&self.caches))
    }

    /// A machine has tried to sign in with a key that is not accepted.
    pub fn add_sign_in(&self, id: MinionId, key: KeyId) {
        let mut sign_ins = lock(&self.sign_ins);
        if sign_ins.len() < MOST_SIGN_INS {
            sign_ins.insert((id, key));
        }
    }

    pub fn take_sign_ins(&self) -> HashSet<(MinionId, KeyId)> {
        std::mem::take(&mut lock(&self.sign_ins))
    }

    pub fn ask_for_rescan(&self) {
        self.rescan.store(true, Ordering::Relaxed);
    }

    /// For another look at the ids whose files are unusual, even if those have not changed.
    pub fn ask_for_review(&self) {
        self.review.store(true, Ordering::Relaxed);
    }

    pub fn take_review(&self) -> bool {
        self.review.swap(false, Ordering::Relaxed)
    }

    pub fn wants_rescan(&self) -> bool {
        self.rescan.load(Ordering::Relaxed)
    }

    /// Whether every change that is known of has been judged.
    pub fn are_all_judged(&self) -> bool {
        self.all_judged.load(Ordering::Relaxed)
    }

    pub(super) fn note_judged(&self, all_that_were_taken: bool) {
        let ids = lock(&self.ids);
        self.all_judged.store(all_that_were_taken && ids.is_empty(), Ordering::Relaxed);
    }

    pub fn ids(&self) -> Vec<MinionId> {
        lock(&self.ids).keys().cloned().collect()
    }

    pub fn has(&self, id: &MinionId) -> bool {
        lock(&self.ids).contains_key(id)
    }

    pub fn take(&self, most: usize) -> Vec<(MinionId, Hint)> {
        lock(&self.ids).extract_if(|_, _| true).take(most).collect()
    }

    pub fn take_one(&self, id: &MinionId) -> Option<Hint> {
        lock(&self.ids).remove(id)
    }

    pub fn take_rescan(&self) -> bool {
        self.rescan.swap(false, Ordering::Relaxed)
    }
}
