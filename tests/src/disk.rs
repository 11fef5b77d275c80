//! A small disk that can be filled or made read-only.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use crate::{files, run, skip};

/// A tmpfs that only the calling thread, and the processes that it starts afterwards, can see.
pub struct Disk(PathBuf);

impl Disk {
    /// Moves `dir` with its contents onto a new disk. Skips the test where mounting is not allowed.
    pub fn under(dir: &Path) -> Option<Self> {
        if let Err(error) = unshare(CloneFlags::CLONE_NEWNS) {
            skip(&format!("a mount namespace needs root: {error}"));
            return None;
        }
        files::make_dir(dir);
        // The shell's working directory stays the folder underneath the mount.
        let script = r#"mount --make-rprivate / && mount -t tmpfs -o size=4m tmpfs "$0" && cp -a . "$0""#;
        run(Command::new("sh").args(["-c", script]).arg(dir).current_dir(dir)).succeeds();
        Some(Self(dir.to_owned()))
    }

    pub fn fill(&self) {
        let error = io::copy(&mut io::repeat(1), &mut File::create(self.filler()).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn make_read_only(&self) {
        self.remount("ro");
    }

    /// Undoes either fault.
    pub fn repair(&self) {
        self.remount("rw");
        if self.filler().exists() {
            files::remove(&self.filler());
        }
    }

    fn remount(&self, mode: &str) {
        run(Command::new("mount").args(["-o", &format!("remount,{mode}")]).arg(&self.0)).succeeds();
    }

    fn filler(&self) -> PathBuf {
        self.0.join("filler")
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        run(Command::new("umount").arg("--lazy").arg(&self.0));
    }
}
