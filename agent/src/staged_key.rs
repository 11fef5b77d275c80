//! A new key's files, written in the minion's `pki_dir` before the key is offered.
//!
//! The master stops accepting the old key at the moment when it accepts the new one. What is left to do then
//! must not be able to fail for lack of space, so it is only renames.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, access};
use saltward_base::{IoContext, Kind, Result, durable};

use crate::key_files::{KeyFiles, PREVIOUS, PRIVATE, PUBLIC};

/// `seal` finds the staged files because their names begin like those of the files that they will replace.
const EXTENSION: &str = "next";

/// Whoever next locks the folder removes a file with this prefix.
const PROBE: &str = ".saltward-probe";

pub fn is_staged(path: &Path) -> bool {
    path.extension() == Some(EXTENSION.as_ref())
}

impl KeyFiles<'_> {
    /// Makes sure that [`Self::put`] will need no space for this file.
    pub fn stage(&self, name: &str, contents: &str) -> Result<()> {
        if self.holds(name, contents) {
            return Ok(());
        }
        let staged = staged_name(name);
        if self.holds(&staged, contents) {
            // The process that wrote it may have been killed before it did this.
            return durable::sync_folder(&self.0.pki_dir);
        }
        self.write(&staged, contents)?;
        self.check_replaceable(name)
    }

    /// Gives a file these contents, by a rename if they were staged.
    pub fn put(&self, name: &str, contents: &str) -> Result<()> {
        if self.holds(name, contents) {
            return Ok(());
        }
        let staged = staged_name(name);
        if !self.holds(&staged, contents) {
            return self.write(name, contents);
        }
        let staged = self.path(&staged);
        // `has_signed_in` goes by the time at which the key came into use.
        let now = TimeSpec::UTIME_NOW;
        utimensat(AT_FDCWD, &staged, &now, &now, UtimensatFlags::NoFollowSymlink).ok();
        let path = self.path(name);
        fs::rename(&staged, &path).or_cannot("replace", &path)?;
        durable::sync_folder(&self.0.pki_dir)
    }

    pub fn discard_staged(&self) -> Result<()> {
        let paths: [PathBuf; 3] = [PRIVATE, PREVIOUS, PUBLIC].map(|name| self.path(&staged_name(name)));
        for path in paths {
            // A read-only file system refuses even to remove a file that is not there.
            if path.symlink_metadata().is_ok() {
                durable::remove(&path)?;
            }
        }
        Ok(())
    }

    fn holds(&self, name: &str, contents: &str) -> bool {
        fs::read(self.path(name)).is_ok_and(|bytes| bytes == contents.as_bytes())
    }

    /// A folder that takes new files may still refuse a rename over an old one.
    fn check_replaceable(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        let probe = self.path(PROBE);
        let linked = fs::hard_link(&path, &probe);
        fs::remove_file(&probe).ok();
        let cause = if linked.is_err_and(|error| error.kind() == ErrorKind::CrossesDevices) {
            "it is a mount point"
        } else if access(&path, AccessFlags::W_OK) == Err(Errno::EPERM) {
            "it is immutable"
        } else {
            return Ok(());
        };
        Err(Kind::Failed
            .because("read-only", format_args!("cannot replace {}: {cause}", path.display()))
            .next("Make it an ordinary file in that folder, and try again."))
    }
}

fn staged_name(name: &str) -> String {
    format!("{name}.{EXTENSION}")
}
