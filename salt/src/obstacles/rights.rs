//! Obstacles in the owner or the mode of a file.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use saltward_base::Result;
use saltward_base::durable::Owner;
use saltward_base::text::{shell_path, shell_word};

use super::{Obstacle, shown};
use crate::bus::Endpoint;
use crate::rights::{Class, Right, has_right};
use crate::{MasterConfig, user_name};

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
    if has_right(master, path, right) {
        return None;
    }
    let file = fs::metadata(path).ok()?;
    let user = user_name(master.uid);
    let chmod = format!("chmod u+{} {}", right.letters(), shell_path(path));
    let (code, cause, fix) = if file.uid() == master.uid {
        ("wrong-mode", format!("has the mode {:04o}", file.mode() & 0o7777), chmod)
    } else {
        let chown = format!("chown {}: {}", shell_word(&user), shell_path(path));
        let fix =
            if right.is_granted(file.mode(), Class::Owner) { chown } else { format!("{chown} && {chmod}") };
        ("wrong-owner", format!("belongs to {}", user_name(file.uid())), fix)
    };
    let message = format!(
        "{} {cause}, and the master's user, {user}, cannot {} it, so {effect}",
        shown(path),
        right.verb()
    );
    Some(Obstacle { is_lack_of_rights: true, ..Obstacle::new(code, message, fix) })
}
