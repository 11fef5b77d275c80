//! Cleaning up even when the test process is killed.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A shell that runs a script once its input closes: when this is dropped, or when this process dies.
pub(crate) struct Reaper(Child);

impl Reaper {
    /// `script` gets `argument` as `$1`.
    pub(crate) fn new(script: &str, argument: impl AsRef<OsStr>) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read _; {script}"), "reaper"]).arg(argument);
        // In a group of its own, it outlives a Ctrl-C.
        shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self(shell.spawn().expect("sh starts"))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes the input first.
        let _ = self.0.wait();
    }
}
