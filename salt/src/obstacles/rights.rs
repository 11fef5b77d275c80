//! What the master's user may do with a file.
//!
//! It goes by the mode, since this process may be another user, or in a sandbox that the master is not in.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::getgrouplist;
use saltward_base::Result;
use saltward_base::durable::Owner;
use saltward_base::text::{shell_path, shell_word};

use super::{Obstacle, shown};
use crate::bus::Endpoint;
use crate::{MasterConfig, user_name};

#[derive(Clone, Copy, Debug)]
pub(super) enum Right {
    Read,
    /// To reach what is in a folder.
    Enter,
    /// To list a folder, and to make and remove files in it.
    Change,
}

impl Right {
    fn bits(self) -> u32 {
        match self {
            Self::Read => 0o4,
            Self::Enter => 0o1,
            Self::Change => 0o7,
        }
    }

    fn letters(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Enter => "x",
            Self::Change => "rwx",
        }
    }

    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Enter => "enter",
            Self::Change => "read and write",
        }
    }
}

/// Whose rights the master has. Salt's packages give `pki_dir` to `salt` even where the master runs as root.
pub(super) fn user_of(master: &MasterConfig) -> Result<Owner> {
    let is_root = match (&master.user, &master.event_source) {
        (Some(user), _) => *user == user_name(0),
        // Without `user`, Salt stays whoever started it, and that user makes its sockets.
        (None, Endpoint::Unix(socket)) => fs::metadata(socket).is_ok_and(|socket| socket.uid() == 0),
        (None, Endpoint::Tcp(_)) => false,
    };
    if is_root { Ok(Owner { uid: 0, gid: 0 }) } else { master.owner() }
}

/// An obstacle if `path` exists and `master` lacks `right` to it. `effect` completes "so …".
pub(super) fn check(master: Owner, path: &Path, right: Right, effect: &str) -> Option<Obstacle> {
    if master.uid == 0 {
        return None;
    }
    let file = fs::metadata(path).ok()?;
    let grants = |shift: u32| (file.mode() >> shift) & right.bits() == right.bits();
    let is_own = file.uid() == master.uid;
    let has_right = if is_own {
        grants(6)
    } else {
        (grants(3) && grants(0)) || has_acl(path) || grants(if is_in(master, file.gid()) { 3 } else { 0 })
    };
    if has_right {
        return None;
    }
    let user = user_name(master.uid);
    let chmod = format!("chmod u+{} {}", right.letters(), shell_path(path));
    let (code, cause, fix) = if is_own {
        ("wrong-mode", format!("has the mode {:04o}", file.mode() & 0o7777), chmod)
    } else {
        let chown = format!("chown {}: {}", shell_word(&user), shell_path(path));
        let fix = if grants(6) { chown } else { format!("{chown} && {chmod}") };
        ("wrong-owner", format!("belongs to {}", user_name(file.uid())), fix)
    };
    let message = format!(
        "{} {cause}, and the master's user, {user}, cannot {} it, so {effect}",
        shown(path),
        right.verb()
    );
    Some(Obstacle::new(code, message, fix))
}

/// With an access control list the mode says too little, and whoever made one meant to give access.
fn has_acl(path: &Path) -> bool {
    rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0u8; 0][..]).is_ok()
}

fn is_in(user: Owner, group: u32) -> bool {
    let groups =
        CString::new(user_name(user.uid)).ok().and_then(|name| getgrouplist(&name, user.gid.into()).ok());
    groups.is_some_and(|groups| groups.contains(&group.into()))
}
