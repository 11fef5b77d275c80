//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Far longer than anything takes on a loaded machine: only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);
/// Pauses grow to this, since many probes start a process.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Returns the first value that `probe` gives. Fails the test, naming `what`, if there never is one.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(PATIENCE, what, probe)
}

#[track_caller]
pub(crate) fn wait_within<T>(patience: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < patience, "timed out waiting for: {what}");
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), LONGEST_PAUSE));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
