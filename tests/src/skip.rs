//! Skipping a test that this machine cannot run.

use std::io::Write;

/// Says that the calling test is about to return early. In CI it fails instead, so nothing goes untested.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "CI may not skip this test: {reason}");
    let thread = std::thread::current();
    // Unlike `eprintln!`, this gets past the test runner's capture.
    let _ = writeln!(std::io::stderr(), "SKIPPED {}: {reason}", thread.name().unwrap_or("a test"));
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}
