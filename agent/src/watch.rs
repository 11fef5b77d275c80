//! Waking the agent when its files change.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::timeout;

/// Files count as changed once they have been left alone for this long, since a key is two of them.
const QUIET: Duration = Duration::from_millis(750);

/// Past this many changes in a row, the agent looks anyway.
const MOST_WAITS: usize = 8;

/// Without a watch, as when the kernel has none to spare, changes are found at the next heartbeat.
pub struct Watch {
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl Watch {
    pub fn new() -> Self {
        let changed = Arc::new(Notify::new());
        let wake = changed.clone();
        let watcher = RecommendedWatcher::new(
            move |_| wake.notify_one(),
            Config::default().with_event_kinds(EventKindMask::CORE),
        );
        Self {
            changed,
            watcher: watcher.inspect_err(|error| tracing::warn!("cannot watch files: {error}")).ok(),
        }
    }

    /// Call it before each look, since a folder that was replaced has lost its watch.
    pub fn cover(&mut self, folder: &Path) {
        if let Some(watcher) = &mut self.watcher {
            watcher.watch(folder, RecursiveMode::NonRecursive).ok();
        }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
        for _ in 0..MOST_WAITS {
            if timeout(QUIET, self.changed.notified()).await.is_err() {
                break;
            }
        }
    }
}
