//! `saltward doctor`: what is wrong in Salt's own files. It needs no server, and changes nothing.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use saltward_base::durable::Owner;
use saltward_base::span::roughly;
use saltward_base::text::{shell_path, shell_word};
use saltward_base::{Result, text};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Dropfile, Folder, KeyFiles, KeyStore, KeyText, MasterConfig, user_name};

use crate::admin::Problem;

/// How long a rotation request may lie, beyond two of the master's loops, before it counts as stuck.
const DROPFILE_SLACK: Duration = Duration::from_secs(30);

/// Names that a minion gives itself when it starts before its config or its host name has landed.
const STOCK_HOST_NAMES: [&str; 10] = [
    "localhost",
    "ubuntu",
    "debian",
    "centos",
    "fedora",
    "rocky",
    "alpine",
    "archlinux",
    "raspberrypi",
    "vagrant",
];

struct Examination<'a> {
    salt: &'a MasterConfig,
    store: KeyStore,
    owner: Owner,
    findings: Vec<Problem>,
}

pub fn examine(salt: &MasterConfig) -> Result<Vec<Problem>> {
    salt.check_key_dir()?;
    let mut examination =
        Examination { salt, store: KeyStore::of(salt)?, owner: salt.owner()?, findings: Vec::new() };
    examination.settings();
    examination.dropfile();
    examination.folders();
    let mut keys = BTreeMap::new();
    for id in examination.store.ids()? {
        let files = examination.files_of(&id);
        examination.conflicts(&id, &files);
        keys.insert(id, files);
    }
    examination.across_ids(&keys);
    Ok(examination.findings)
}

impl Examination<'_> {
    fn find<'i>(
        &mut self,
        code: &str,
        ids: impl IntoIterator<Item = &'i MinionId>,
        message: String,
        fix: String,
    ) {
        self.findings.push(Problem::new(code, ids.into_iter().cloned(), message, fix));
    }

    fn short(&self, key: &KeyText) -> String {
        key.fingerprint(self.salt.hash_type).short().to_owned()
    }

    fn settings(&mut self) {
        let risks = [
            (self.salt.auto_accept, "auto_accept", "any machine that reaches the master can take a free id"),
            (
                self.salt.open_mode,
                "open_mode",
                "any machine that reaches the master can take any id, even a live one",
            ),
        ];
        for (_, option, risk) in risks.into_iter().filter(|(is_on, ..)| *is_on) {
            let files = format!("$(grep -rl '^{option}:' {})", shell_path(&self.salt.config_dir));
            let fix =
                format!("sed -i 's/^{option}:.*/{option}: False/' {files} && systemctl restart salt-master");
            self.find(&option.replace('_', "-"), [], format!("{option} is on, so {risk}"), fix);
        }
    }

    fn dropfile(&mut self) {
        let dropfile = Dropfile::of(self.salt);
        let Ok(metadata) = dropfile.path().symlink_metadata() else { return };
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
        let named = fs::read_to_string(dropfile.path()).ok().filter(|named| !named.is_empty());
        let fault = if metadata.mode() & 0o7777 != 0o400 {
            "does not have the mode 0400".into()
        } else if self.owner.uid != 0 && metadata.uid() != self.owner.uid {
            "cannot be read by the master's user".into()
        } else if named.is_some_and(|named| {
            named.ends_with('\n') || self.salt.id.as_ref().is_some_and(|id| *id != named)
        }) {
            "does not hold exactly the master's id".into()
        } else if age > 2 * self.salt.loop_interval + DROPFILE_SLACK {
            format!("has lain there for {}", roughly(age))
        } else {
            return;
        };
        let message = format!(
            "{} {fault}, and blocks every AES rotation, so removed keys can read broadcasts",
            dropfile.path().display()
        );
        self.find("stuck-dfn", [], message, format!("rm -f {}", shell_path(dropfile.path())));
    }

    fn folders(&mut self) {
        for folder in Folder::ALL.map(|folder| self.store.folder(folder)) {
            self.ownership(&folder, None);
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            for entry in entries.filter(|entry| entry.file_name().to_str().is_none()) {
                let message =
                    format!("the name of {} is not UTF-8", text::printable(&entry.path().to_string_lossy()));
                let inode = entry.metadata().map_or(0, |metadata| metadata.ino());
                self.find(
                    "unreadable-key",
                    [],
                    message,
                    format!("find {} -inum {inode} -delete", shell_path(&folder)),
                );
            }
        }
    }

    /// Says whether `path` is in order. A master that runs as root can use anything.
    fn ownership(&mut self, path: &Path, id: Option<&MinionId>) -> bool {
        let stranger = fs::metadata(path)
            .ok()
            .map(|metadata| metadata.uid())
            .filter(|&uid| self.owner.uid != 0 && uid != self.owner.uid);
        if let Some(uid) = stranger {
            let (shown, master) =
                (text::printable(&path.to_string_lossy()).into_owned(), user_name(self.owner.uid));
            let message = format!("{shown} belongs to {}, but the master runs as {master}", user_name(uid));
            self.find(
                "wrong-owner",
                id,
                message,
                format!("chown {}: {}", shell_word(&master), shell_path(path)),
            );
        }
        stranger.is_none()
    }

    fn files_of(&mut self, id: &MinionId) -> KeyFiles {
        let mut files = KeyFiles::default();
        for folder in Folder::ALL {
            let (path, place) = (self.store.path(folder, id), format!("{}/{id}", folder.name()));
            let is_owned = self.ownership(&path, Some(id));
            let (remove, matters) = (
                self.store.command_to_remove(folder, id),
                matches!(folder, Folder::Accepted | Folder::Pending),
            );
            match self.store.read_one(folder, id) {
                Ok(Some(key)) => {
                    match &key {
                        None if matters => self.find(
                            "empty-key",
                            [id],
                            format!("{place} is empty, so Salt denies every key for {id}"),
                            remove,
                        ),
                        Some(key) if matters && !key.is_well_formed() => {
                            self.find(
                                "unreadable-key",
                                [id],
                                format!("{place} holds no RSA public key"),
                                remove,
                            );
                        }
                        _ => {}
                    }
                    files.insert(folder, key);
                }
                Err(failure) if is_owned => self.find(
                    "unreadable-key",
                    [id],
                    failure.message,
                    format!("chmod 644 {}", shell_path(&path)),
                ),
                Ok(None) | Err(_) => {}
            }
        }
        files
    }

    fn conflicts(&mut self, id: &MinionId, files: &KeyFiles) {
        let Some(accepted) = files.key(Folder::Accepted) else { return };
        if id.as_str().starts_with('.') {
            let message = format!("minions/{id} is a dot file: salt-key hides it, yet its key can sign in");
            self.find("dot-file", [id], message, self.store.command_to_remove(Folder::Accepted, id));
        }
        if let Some(denied) = files.key(Folder::Denied) {
            let (was, new, remove) =
                (self.short(accepted), self.short(denied), self.store.command_to_remove(Folder::Denied, id));
            let paths =
                [Folder::Denied, Folder::Accepted].map(|folder| shell_path(&self.store.path(folder, id)));
            let (message, fix) = if denied.reads_the_same(accepted) {
                (format!("{id} is accepted, and a denial of the same key, {was}, is left over"), remove)
            } else {
                let message = format!("{id} is accepted with {was}, and a machine with {new} was denied");
                (
                    message,
                    format!("mv {}  # if that machine is the right one; if not: {remove}", paths.join(" ")),
                )
            };
            self.find("accepted-and-denied", [id], message, fix);
        }
        if files.has(Folder::Pending) {
            let message = format!("{id} is both accepted and pending, which locks it out on Salt 3008");
            self.find(
                "pending-shadows-accepted",
                [id],
                message,
                self.store.command_to_remove(Folder::Pending, id),
            );
        }
    }

    fn across_ids(&mut self, keys: &BTreeMap<MinionId, KeyFiles>) {
        let mut by_key: BTreeMap<KeyId, Vec<&MinionId>> = BTreeMap::new();
        let mut by_folded_id: BTreeMap<String, Vec<&MinionId>> = BTreeMap::new();
        for (id, files) in keys {
            if let Some(key) = files.key(Folder::Accepted).filter(|key| key.is_well_formed()) {
                by_key.entry(key.id()).or_default().push(id);
            }
            if files.has(Folder::Accepted) || files.has(Folder::Pending) {
                by_folded_id.entry(id.as_str().to_lowercase()).or_default().push(id);
            }
        }
        let listed = |ids: &[&MinionId]| ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        for ids in by_key.values().filter(|ids| ids.len() > 1) {
            let fix = format!("{}  # for each copy; then give it a key of its own", delete(ids[1]));
            self.find(
                "shared-key",
                ids.clone(),
                format!("{} have one key, so each can sign in as any of them", listed(ids)),
                fix,
            );
        }
        for ids in by_folded_id.values().filter(|ids| ids.len() > 1) {
            let message = format!(
                "{} differ only in letter case, and Salt takes them for different minions",
                listed(ids)
            );
            self.find(
                "case-collision",
                ids.clone(),
                message,
                format!("{}  # or whichever is stale", delete(ids[0])),
            );
        }
        for (id, files) in keys.iter().filter(|(_, files)| !files.has(Folder::Accepted)) {
            let Some(key) = files.key(Folder::Pending) else { continue };
            let why = match by_key.get(&key.id()) {
                Some(ids) => format!("its key is accepted as {}", listed(ids)),
                None if is_stock_host_name(id) => "that is a name that images start with".into(),
                None => continue,
            };
            let message = format!("{id} is pending, but {why}: a minion started before its config landed");
            self.find("stray-hostname-key", [id], message, self.store.command_to_remove(Folder::Pending, id));
        }
    }
}

fn is_stock_host_name(id: &MinionId) -> bool {
    let host = id.as_str().strip_suffix(".localdomain").unwrap_or(id.as_str());
    STOCK_HOST_NAMES.contains(&host)
}

/// `salt-key`'s command for exactly this id.
fn delete(id: &MinionId) -> String {
    format!("salt-key --delete={}", shell_word(&glob::Pattern::escape(id.as_str())))
}
