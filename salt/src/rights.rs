//! What another user may do with a file.
//!
//! It goes by the mode, since this process may be a third user, or in a sandbox that the other is not in.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::getgrouplist;
use saltward_base::durable::Owner;

use crate::user_name;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Right {
    Read,
    /// To reach what is in a folder.
    Enter,
    /// To list a folder, and to make and remove files in it.
    Change,
}

/// The three parts of a mode.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Class {
    Owner,
    Group,
    Others,
}

impl Right {
    pub fn is_granted(self, mode: u32, class: Class) -> bool {
        let bits = match self {
            Self::Read => 0o4,
            Self::Enter => 0o1,
            Self::Change => 0o7,
        };
        let shift = match class {
            Class::Owner => 6,
            Class::Group => 3,
            Class::Others => 0,
        };
        (mode >> shift) & bits == bits
    }

    /// As `chmod` takes it.
    pub fn letters(self) -> &'static str {
        match self {
            Self::Read => "r",
            Self::Enter => "x",
            Self::Change => "rwx",
        }
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Enter => "enter",
            Self::Change => "read and write",
        }
    }
}

/// A file that cannot be looked at counts as open, since nothing is known against it.
pub(crate) fn has_right(user: Owner, path: &Path, right: Right) -> bool {
    if user.uid == 0 {
        return true;
    }
    let Ok(file) = fs::metadata(path) else { return true };
    let is_granted = |class| right.is_granted(file.mode(), class);
    if file.uid() == user.uid {
        return is_granted(Class::Owner);
    }
    // This spares most files the look-up of the user's groups.
    if is_granted(Class::Group) && is_granted(Class::Others) {
        return true;
    }
    has_acl(path) || is_granted(if is_in(user, file.gid()) { Class::Group } else { Class::Others })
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
