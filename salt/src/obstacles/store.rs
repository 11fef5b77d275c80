//! Obstacles in the key store, and in the files that decide on autosigning.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::geteuid;
use saltward_base::text::{shell_path, shell_word};
use saltward_proto::MinionId;

use super::rights;
use super::{Effect, Inspection, Obstacle, REFUSES_ALL, Releases, age, is_absent, shown};
use crate::rights::{Right, has_right};
use crate::{Folder, user_name};

impl Inspection<'_> {
    /// The first `max` ids that are worth a look by [`Self::one_id`]. It opens no file, so it is quick for any fleet.
    pub fn suspect_ids(&self, max: usize) -> BTreeSet<MinionId> {
        // A server that runs as the master's user finds out by itself which keys that user cannot read.
        let checks_rights = self.user.uid != 0 && self.user.uid != geteuid().as_raw();
        let mut ids = BTreeSet::new();
        let mut note = |id| {
            if ids.len() < max {
                ids.insert(id);
            }
        };
        for folder in Folder::ALL {
            // A folder that cannot be listed is an obstacle of its own.
            _ = self.store.each_file(folder, |id, entry| {
                if entry.file_type().is_ok_and(|kind| !kind.is_file())
                    || id.as_str().contains('\\')
                    || (checks_rights && !has_right(self.user, &entry.path(), Right::Read))
                {
                    note(id);
                }
            });
        }
        for entry in fs::read_dir(self.store.root()).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
                && self.is_accepted(&id)
            {
                note(id);
            }
        }
        ids
    }

    pub(super) fn key_folders(&self) -> Vec<Obstacle> {
        let root = self.store.root();
        let mut found: Vec<_> = root
            .ancestors()
            .filter_map(|path| rights::check(self.user, path, Right::Enter, REFUSES_ALL))
            .collect();
        for folder in Folder::ALL {
            let path = self.store.folder(folder);
            // Salt 3008 looks for an id in every folder first. Earlier releases pass over one that is closed to them.
            let closed = rights::check(self.user, &path, Right::Enter, REFUSES_ALL);
            let (leads_out, resolving) = match folder {
                Folder::Accepted => {
                    found.extend(closed);
                    (leads_from(&path, root), Releases::ResolvingAccepted)
                }
                Folder::Pending | Folder::Rejected => {
                    found.extend(closed.map(|obstacle| obstacle.on(Releases::Since3008)));
                    (leads_out_of(&path, root), Releases::ResolvingAll)
                }
                Folder::Denied => (leads_out_of(&path, root), Releases::ResolvingAll),
            };
            if leads_out {
                let message =
                    format!("{} is a link that leads out of {}, so {REFUSES_ALL}", shown(&path), shown(root));
                found.push(Obstacle::new("key-folder-link", message, replace_link(&path)).on(resolving));
            }
        }
        found
    }

    pub(super) fn unwritable_folders(&self) -> Vec<Obstacle> {
        let mut found = Vec::new();
        for folder in Folder::ALL {
            let effect = match folder {
                Folder::Accepted => "Salt cannot accept a key",
                Folder::Pending => "no new minion can ask to be accepted",
                Folder::Denied => "Salt cannot record a denied key",
                Folder::Rejected => "Salt cannot reject a key",
            };
            found.extend(rights::check(self.user, &self.store.folder(folder), Right::Change, effect));
        }
        let pending = self.store.folder(Folder::Pending);
        if is_absent(&pending) && self.store.folder(Folder::Accepted).is_dir() && self.is_running() {
            let message = format!("{} is missing, so no new minion can ask to be accepted", shown(&pending));
            found
                .push(Obstacle::new("missing-folder", message, self.make(&pending)).on(Releases::Before3008));
        }
        found.extend(self.unwritable_disk(&pending, "no new minion can ask to be accepted"));
        found.into_iter().map(|obstacle| obstacle.with(Effect::Hinders)).collect()
    }

    pub(super) fn make(&self, folder: &Path) -> String {
        format!("install -d -o {} {}", shell_word(&user_name(self.user.uid)), shell_path(folder))
    }

    pub(super) fn key_files(&self, id: &MinionId) -> Vec<Obstacle> {
        let refuses = format!("Salt refuses {id}");
        let mut found = Vec::new();
        for folder in Folder::ALL {
            let path = self.store.path(folder, id);
            let Ok(file) = path.symlink_metadata() else { continue };
            let mut own = Vec::new();
            if file.is_symlink() {
                own.extend(self.linked_key(folder, &path, &refuses));
            }
            if file.is_dir() {
                own.extend(self.folder_for_a_key(folder, id));
            } else if let Some(closed) = rights::check(self.user, &path, Right::Read, &refuses) {
                // Earlier releases read nothing else of an id that is accepted.
                own.push(closed.on(if folder == Folder::Accepted {
                    Releases::All
                } else {
                    Releases::Since3008
                }));
            } else if folder == Folder::Denied && file.is_file() && is_not_text(&path) {
                let message = format!("{} is not UTF-8, so {refuses}", shown(&path));
                let fix = self.store.command_to_remove(folder, id);
                own.push(Obstacle::new("unreadable-key", message, fix).on(Releases::Since3008));
            }
            for obstacle in own {
                let is_mended_by_writing = folder == Folder::Accepted && !file.is_dir();
                found.push(if is_mended_by_writing {
                    obstacle.with(Effect::RefusesThisFile)
                } else {
                    obstacle
                });
            }
        }
        found
    }

    fn linked_key(&self, folder: Folder, path: &Path, refuses: &str) -> Option<Obstacle> {
        let (root, accepted) = (self.store.root(), self.store.folder(Folder::Accepted));
        let link = |cause: &str, fix| {
            Obstacle::new("key-link", format!("{} {cause}, so {refuses}", shown(path)), fix)
        };
        let remove = format!("rm {}", shell_path(path));
        if folder != Folder::Accepted {
            let obstacle = link("is a link that leads out of the key store", remove);
            return leads_out_of(path, root).then(|| obstacle.on(Releases::ResolvingAll));
        }
        if !path.is_file() {
            return Some(link("is a link to no file", remove));
        }
        // Salt 3008 takes no link for a key.
        let releases =
            if leads_from(path, &accepted) { Releases::RefusingLinksOut } else { Releases::Since3008 };
        Some(link("is a link", replace_link(path)).on(releases))
    }

    /// A folder in `minions/` may be somebody's backup, and is in the way only of a minion that asks for its name.
    fn folder_for_a_key(&self, folder: Folder, id: &MinionId) -> Option<Obstacle> {
        let is_in_the_way = match folder {
            Folder::Accepted => self.store.path(Folder::Pending, id).is_file(),
            Folder::Pending => !self.is_accepted(id),
            Folder::Denied | Folder::Rejected => false,
        };
        let path = self.store.path(folder, id);
        let message = format!("{} is a folder, so Salt cannot keep a key of {id} there", shown(&path));
        let obstacle = Obstacle::new("not-a-file", message, format!("rmdir {}", shell_path(&path)));
        is_in_the_way.then(|| obstacle.with(Effect::Hinders))
    }

    /// Salt tests an id as the name of a file in `pki_dir` itself.
    pub(super) fn invalid_id(&self, id: &MinionId) -> Option<Obstacle> {
        if id.as_str().contains('\\') && self.is_accepted(id) {
            let message = format!("{id} has a backslash, so Salt calls it an invalid id");
            let fix =
                format!("{}  # and rename the minion", self.store.command_to_remove(Folder::Accepted, id));
            return Some(Obstacle::new("invalid-id", message, fix));
        }
        // A cluster's key store is not in `pki_dir`.
        let namesake = self.store.root().join(id.as_str());
        if self.master.cluster_id.is_some() || !leads_from(&namesake, self.store.root()) {
            return None;
        }
        let message =
            format!("{} is a link that leads elsewhere, so Salt calls {id} an invalid id", shown(&namesake));
        Some(Obstacle::new(
            "invalid-id",
            message,
            format!("rm {}  # or rename the minion", shell_path(&namesake)),
        ))
    }

    fn is_accepted(&self, id: &MinionId) -> bool {
        self.store.path(Folder::Accepted, id).is_file()
    }

    /// Before it looks at any key, Salt clears the old files out of `minions_autosign`, and gives up at an error.
    pub(super) fn autosign_folder(&self) -> Option<Obstacle> {
        if self.master.auto_accept {
            return None;
        }
        let folder = self.store.root().join("minions_autosign");
        if !has_right(self.user, &folder, Right::Read) {
            return None;
        }
        let obstacle = fs::read_dir(&folder).ok()?.flatten().find_map(|entry| {
            let timeout = self.rules()?.autosign_timeout?;
            let stray = |what: &str, test: &str| {
                let message = format!("{} holds {what}, so {REFUSES_ALL}", shown(&folder));
                Obstacle::new(
                    "autosign-folder",
                    message,
                    format!("find {} {test} -delete", shell_path(&folder)),
                )
            };
            match fs::metadata(entry.path()) {
                Err(error) if error.kind() == ErrorKind::NotFound && entry.path().is_symlink() => {
                    Some(stray("a link to no file", "-xtype l"))
                }
                Ok(file) if file.is_file() && age(&file) > timeout => {
                    let effect = format!("an expired file stays in it, and {REFUSES_ALL}");
                    rights::check(self.user, &folder, Right::Change, &effect)
                }
                // Salt looks for each file of a subfolder in the folder itself.
                Ok(_) if entry.file_type().ok()?.is_dir() => {
                    let mut inner = fs::read_dir(entry.path()).ok()?.flatten();
                    let is_lost =
                        inner.any(|it| it.path().is_file() && is_absent(&folder.join(it.file_name())));
                    is_lost.then(|| stray("a subfolder with a file in it", "-mindepth 2"))
                }
                _ => None,
            }
        })?;
        // For an id that `autosign_file` names, Salt does not get that far.
        let spares_some = self.rules()?.autosign_file.as_ref().is_some_and(|file| file.is_file());
        if spares_some {
            let message = format!("{} that autosign_file does not name", obstacle.message);
            return Some(Obstacle { message, ..obstacle }.with(Effect::Hinders));
        }
        Some(obstacle)
    }

    /// Each worker fails one sign-in on such a file, and from then on goes without it.
    pub(super) fn signing_files(&self) -> Vec<Obstacle> {
        let autosign_file = self.rules().and_then(|rules| rules.autosign_file.as_ref());
        let mut found = Vec::new();
        for path in self.master.autoreject_file.iter().chain(autosign_file) {
            // Salt does not open one that others can write to, such as /dev/null.
            let Some(file) = fs::metadata(path).ok().filter(|file| file.mode() & 0o022 == 0) else {
                continue;
            };
            let effect = "some sign-ins fail, and Salt does not apply it";
            if let Some(closed) = rights::check(self.user, path, Right::Read, effect) {
                found.push(closed);
            } else if !file.is_file() || is_not_text(path) {
                let message = format!("{} is not a file of UTF-8 text, so {effect}", shown(path));
                found.push(Obstacle::new("not-a-file", message, "Put a text file in its place.".into()));
            }
        }
        found.into_iter().map(|obstacle| obstacle.with(Effect::Hinders)).collect()
    }
}

fn is_not_text(path: &Path) -> bool {
    const MAX_BYTES: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let is_read = fs::File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).is_ok();
    // A character that the limit has cut is no error.
    is_read && str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some())
}

/// Whether `path` is a link to something that is not in `folder` or below it.
fn leads_out_of(path: &Path, folder: &Path) -> bool {
    leads_to(path, folder, |target, folder| !target.starts_with(folder))
}

/// Whether `path` is a link to something that is not directly in `folder`.
fn leads_from(path: &Path, folder: &Path) -> bool {
    leads_to(path, folder, |target, folder| target.parent() != Some(folder))
}

fn leads_to(path: &Path, folder: &Path, is_outside: fn(&Path, &Path) -> bool) -> bool {
    let Ok(written) = fs::read_link(path) else { return false };
    let Ok(folder) = folder.canonicalize() else { return false };
    // Python resolves a link to nothing as well.
    let target = path.canonicalize().unwrap_or_else(|_| folder.join(written));
    is_outside(&target, &folder)
}

/// A command that puts a copy of what a link leads to in its place.
fn replace_link(path: &Path) -> String {
    let path = shell_path(path);
    format!("target=$(readlink -e {path}) && rm {path} && cp -a \"$target\" {path}")
}
