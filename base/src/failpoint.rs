//! Dying at a chosen step, so that tests can show that a crash at any step loses nothing.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

static FUSE: LazyLock<Option<std::ffi::OsString>> = LazyLock::new(|| std::env::var_os("SALTWARD_FAILPOINT"));
static PASSED: AtomicUsize = AtomicUsize::new(0);

/// Marks a place just before or after something outlasts the process.
///
/// While the file that `SALTWARD_FAILPOINT` names holds a number N, the process ends abruptly at the
/// Nth such place. A release build has none of this.
pub fn pass() {
    if cfg!(debug_assertions)
        && let Some(Ok(text)) = FUSE.as_ref().map(std::fs::read_to_string)
        && text.trim().parse() == Ok(PASSED.fetch_add(1, Ordering::Relaxed) + 1)
    {
        std::process::exit(137);
    }
}
