//! Finding the files of a key store that have changed, without reading any.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::MinionId;

use crate::{Folder, KeyStore};

/// A file that was changed within this many seconds may be changed again with no change to its time.
const TOO_FRESH: u64 = 2;

/// For each folder, a hash of each file's inode, size and times, as they were at the last look.
#[derive(Default)]
pub struct Stamps {
    /// `None` where that proves nothing.
    folders: [HashMap<MinionId, Option<NonZeroU64>>; 4],
    hasher: RandomState,
}

impl Stamps {
    /// Names each id that has a file which is new, gone or may have changed since the last call.
    pub fn renew(&mut self, store: &KeyStore, mut changed: impl FnMut(MinionId)) -> Result<()> {
        for (folder, known) in Folder::ALL.into_iter().zip(&mut self.folders) {
            let mut old = std::mem::replace(known, HashMap::with_capacity(known.len()));
            store.each_file(folder, |id, entry| {
                let stamp = stamp(&entry, &self.hasher);
                let (id, before) = old.remove_entry(&id).unwrap_or((id, None));
                if stamp.is_none() || stamp != before {
                    changed(id.clone());
                }
                known.insert(id, stamp);
            })?;
            old.into_keys().for_each(&mut changed);
        }
        Ok(())
    }

    /// Whether that file was there at the last look. One that came and went between two looks is named at neither.
    pub fn has(&self, folder: Folder, id: &MinionId) -> bool {
        self.folders[folder as usize].contains_key(id)
    }
}

fn stamp(entry: &DirEntry, hasher: &RandomState) -> Option<NonZeroU64> {
    let now = Timestamp::now().as_second();
    let file = entry.metadata().ok()?;
    // Salt follows a link.
    let file = if file.is_symlink() { fs::metadata(entry.path()).ok()? } else { file };
    let facts = (file.dev(), file.ino(), file.size(), file.mtime(), file.ctime(), file.ctime_nsec());
    NonZeroU64::new(hasher.hash_one(facts)).filter(|_| now.abs_diff(file.ctime()) > TOO_FRESH)
}
