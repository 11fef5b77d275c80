//! Turning changes in Salt's key store into hints.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use saltward_base::Result;
use saltward_salt::{Folder, KeyStore};

use crate::daemon::server::Server;
use crate::keys::{Hint, Hints};

/// How often the whole store is read anyway: a network file system reports no other host's writes.
const RESCAN: Duration = Duration::from_secs(300);

/// The same while the kernel refuses a watch.
const RESCAN_UNWATCHED: Duration = Duration::from_secs(5);

pub struct FileWatcher {
    store: KeyStore,
    hints: Arc<Hints>,
    watch: Option<RecommendedWatcher>,
    lost: Arc<AtomicBool>,
    folders: [Option<(u64, u64)>; 4],
}

impl FileWatcher {
    pub fn start(server: &Server) -> Result<Self> {
        let mut watcher = Self {
            store: KeyStore::of(&server.master.config)?,
            hints: server.hints.clone(),
            watch: None,
            lost: Arc::default(),
            folders: [None; 4],
        };
        watcher.renew();
        Ok(watcher)
    }

    /// A watch is on a folder, not on its name, so it is renewed when the folder is replaced or mounted over.
    pub fn keep_up(mut self) {
        let mut scanned = Instant::now();
        loop {
            std::thread::sleep(Duration::from_secs(1));
            let interval = if self.watch.is_some() { RESCAN } else { RESCAN_UNWATCHED };
            if self.lost.swap(false, Ordering::Relaxed)
                || self.identify_folders() != self.folders
                || scanned.elapsed() >= interval
            {
                self.renew();
                scanned = Instant::now();
            }
        }
    }

    fn renew(&mut self) {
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
        self.hints.ask_for_rescan();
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
