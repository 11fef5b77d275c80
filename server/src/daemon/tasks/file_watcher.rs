//! Turning changes in Salt's key store into hints.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use saltward_base::Result;
use saltward_salt::{Folder, KeyStore, MasterConfig, Stamps};

use crate::keys::{Hint, Hints};
use crate::model::Reach;
use crate::roster::Roster;

/// How often every file is looked at anyway: a network file system reports no other host's writes.
const RESCAN: Duration = Duration::from_secs(300);

/// The same while the kernel refuses a watch.
const RESCAN_UNWATCHED: Duration = Duration::from_secs(5);

pub struct FileWatcher {
    store: KeyStore,
    hints: Arc<Hints>,
    watch: Option<RecommendedWatcher>,
    lost: Arc<AtomicBool>,
    folders: [Option<(u64, u64)>; 4],
    stamps: Stamps,
}

impl FileWatcher {
    /// Notes how the store is now. Only what changes from here on is hinted at.
    pub fn of(salt: &MasterConfig) -> Result<Self> {
        let (store, mut stamps) = (KeyStore::of(salt)?, Stamps::default());
        // The guardian reports a store that cannot be listed.
        stamps.renew(&store, |_| ()).ok();
        let (hints, watch, lost, folders) = Default::default();
        Ok(Self { store, hints, watch, lost, folders, stamps })
    }

    pub fn start(mut self, hints: Arc<Hints>) -> Self {
        self.hints = hints;
        self.renew_watch();
        self
    }

    /// A watch is on a folder, not on its name, so it is renewed when the folder is replaced or mounted over.
    pub fn keep_up(mut self, roster: &Roster) {
        self.hint_at_changes(roster);
        let mut scanned = Instant::now();
        loop {
            std::thread::sleep(Duration::from_secs(1));
            let interval = if self.watch.is_some() { RESCAN } else { RESCAN_UNWATCHED };
            if self.lost.swap(false, Ordering::Relaxed) || self.identify_folders() != self.folders {
                self.renew_watch();
                self.hints.ask_for_rescan();
            } else if scanned.elapsed() >= interval {
                self.renew_watch();
                self.hint_at_changes(roster);
                self.hints.ask_for_review();
                scanned = Instant::now();
            }
        }
    }

    fn hint_at_changes(&mut self, roster: &Roster) {
        let hint = |id| self.hints.add(id, Hint::default());
        if self.stamps.renew(&self.store, hint).is_err() {
            return self.hints.ask_for_rescan();
        }
        roster.each(&Reach::default(), |id, _| {
            if !self.stamps.has(Folder::Accepted, id) {
                hint(id.clone());
            }
        });
    }

    fn renew_watch(&mut self) {
        self.folders = self.identify_folders();
        let watch = self.watch().inspect_err(|error| {
            if self.watch.is_some() {
                tracing::warn!(
                    "cannot watch {}, so it is scanned instead: {error}",
                    self.store.root().display()
                );
            }
        });
        self.watch = watch.ok();
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let (store, hints, lost) = (self.store.clone(), self.hints.clone(), self.lost.clone());
        let handler = move |event: notify::Result<notify::Event>| match event {
            Ok(event) if !event.need_rescan() => {
                for path in &event.paths {
                    match store.id_at(path) {
                        Some(id) => {
                            let deleted = event.kind.is_remove()
                                && path
                                    .parent()
                                    .is_some_and(|folder| folder.ends_with(Folder::Accepted.name()));
                            hints.add(id, Hint { deleted, ..Hint::default() });
                        }
                        // The folder itself has gone. Its successor may well get the same inode.
                        None if path.parent() == Some(store.root()) => lost.store(true, Ordering::Relaxed),
                        None => {}
                    }
                }
            }
            _ => hints.ask_for_rescan(),
        };
        // Without reads, of which every sign-in makes several.
        let mut watcher =
            RecommendedWatcher::new(handler, Config::default().with_event_kinds(EventKindMask::CORE))?;
        for folder in
            Folder::ALL.map(|folder| self.store.folder(folder)).iter().filter(|folder| folder.exists())
        {
            watcher.watch(folder, RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }

    fn identify_folders(&self) -> [Option<(u64, u64)>; 4] {
        Folder::ALL.map(|folder| {
            self.store.folder(folder).metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::model::tests::incarnation;

    #[test]
    fn with_no_watch_a_key_that_came_and_went_between_two_looks_is_still_hinted_at() {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("master"), format!("root_dir: {}\npki_dir: pki", root.path().display()))
            .unwrap();
        fs::create_dir_all(root.path().join("pki/minions")).unwrap();
        let salt = MasterConfig::load(root.path()).unwrap();
        let (mut watcher, roster) = (FileWatcher::of(&salt).unwrap(), Roster::new(salt.hash_type));

        let web1 = incarnation("web1", 0);
        roster.update(&web1.minion, Some(&web1), false);
        fs::write(root.path().join("pki/minions/web2"), "new").unwrap();
        watcher.hint_at_changes(&roster);
        let mut ids = watcher.hints.ids();
        ids.sort();
        assert_eq!(ids, [web1.minion, "web2".parse().unwrap()]);
    }
}
