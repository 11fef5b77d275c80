//! Dying or being interrupted at a chosen step, so that tests can show that no crash or race loses anything.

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
    /// What this thread does at each place, on behalf of another process.
    static INTERRUPTION: Cell<Option<Box<dyn FnMut()>>> = const { Cell::new(None) };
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
    // It is taken out meanwhile, so that it cannot interrupt itself.
    if cfg!(debug_assertions)
        && let Some(mut interruption) = INTERRUPTION.take()
    {
        interruption();
        INTERRUPTION.set(Some(interruption));
    }
    if cfg!(debug_assertions) && LEFT.replace(LEFT.get().and_then(|left| left.checked_sub(1))) == Some(1) {
        panic::resume_unwind(Box::new(Stopped));
    }
}

/// A crash within a test's own process: `work` is abandoned at its `place`th place, and then gives `None`.
pub fn unwind_at<T>(place: Option<usize>, work: impl FnOnce() -> T) -> Option<T> {
    LEFT.set(place);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    LEFT.set(None);
    match result {
        Err(cause) if !cause.is::<Stopped>() => panic::resume_unwind(cause),
        result => result.ok(),
    }
}

/// Runs `work`, and calls `interruption` at each of its places, where another process could have acted.
///
/// At the place where [`unwind_at`] abandons the work, the interruption comes first.
pub fn interrupted_by<T>(interruption: impl FnMut() + 'static, work: impl FnOnce() -> T) -> T {
    INTERRUPTION.set(Some(Box::new(interruption)));
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    INTERRUPTION.set(None);
    result.unwrap_or_else(|cause| panic::resume_unwind(cause))
}
