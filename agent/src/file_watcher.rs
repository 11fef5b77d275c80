//! Waking the agent when its files change.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::timeout;

/// A change is reported only after this long without another, since a key is two files.
const QUIET_TIME: Duration = Duration::from_millis(750);

/// After this many changes in a row, the change is reported anyway.
const MOST_WAITS: usize = 8;

/// If the kernel cannot watch more files, changes are found at the next heartbeat.
pub struct FileWatcher {
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl FileWatcher {
    pub fn new() -> Self {
        Self::ignoring(|_| false)
    }

    pub fn ignoring(is_ignored: fn(&Path) -> bool) -> Self {
        let changed = Arc::new(Notify::new());
        let wake = changed.clone();
        let watcher = RecommendedWatcher::new(
            move |event: notify::Result<Event>| {
                // An event with no path says that others were lost.
                let paths = event.map(|event| event.paths).unwrap_or_default();
                if paths.is_empty() || !paths.iter().all(|path| is_ignored(path)) {
                    wake.notify_one();
                }
            },
            Config::default().with_event_kinds(EventKindMask::CORE),
        );
        Self {
            changed,
            watcher: watcher.inspect_err(|error| tracing::warn!("cannot watch files: {error}")).ok(),
        }
    }

    /// Call it before each read of the files, since a folder that was replaced is no longer watched.
    pub fn watch(&mut self, folder: &Path) {
        if let Some(watcher) = &mut self.watcher {
            watcher.watch(folder, RecursiveMode::NonRecursive).ok();
        }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
        for _ in 0..MOST_WAITS {
            if timeout(QUIET_TIME, self.changed.notified()).await.is_err() {
                break;
            }
        }
    }
}
