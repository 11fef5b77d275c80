//! Dying at a chosen step, so that tests can show that a crash at any step loses nothing.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

static FAILPOINT_FILE: LazyLock<Option<std::ffi::OsString>> =
    LazyLock::new(|| std::env::var_os("SALTWARD_FAILPOINT"));
static PASSED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many more places this thread passes before it unwinds.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

struct Stopped;

/// Marks a place just before or after a change that remains when the process dies.
///
/// While the file that `SALTWARD_FAILPOINT` names holds a number N, the process ends abruptly at the
/// Nth such place. A release build has none of this.
pub fn pass() {
    if cfg!(debug_assertions)
        && let Some(Ok(text)) = FAILPOINT_FILE.as_ref().map(std::fs::read_to_string)
        && text.trim().parse() == Ok(PASSED.fetch_add(1, Ordering::Relaxed) + 1)
    {
        std::process::exit(137);
    }
    if cfg!(debug_assertions) && LEFT.replace(LEFT.get().and_then(|left| left.checked_sub(1))) == Some(1) {
        panic::resume_unwind(Box::new(Stopped));
    }
}

/// The same within a test's own process: `work` is abandoned at its `place`th place, and then gives `None`.
pub fn unwind_at<T>(place: Option<usize>, work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(place);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    LEFT.set(None);
    match result {
        Err(cause) if !cause.is::<Stopped>() => panic::resume_unwind(cause),
        result => result.ok(),
    }
}
