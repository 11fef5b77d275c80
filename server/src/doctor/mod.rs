//! `saltward doctor`: what is wrong in Salt's own files. It needs no server, and changes nothing.

mod history;
mod keys;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

pub use history::sum_up_history;
use saltward_base::durable::Owner;
use saltward_base::span::roughly;
use saltward_base::text::{shell_path, shell_word};
use saltward_base::{Result, text};
use saltward_proto::MinionId;
use saltward_salt::obstacles::{self, Inspection, Obstacle};
use saltward_salt::{
    Commands, Dropfile, Folder, Form, KeyFiles, KeyStore, KeyText, MasterConfig, RunningMaster,
};

use crate::api::Problem;
use crate::views::{self, wording};

/// How long a request for an AES rotation may wait, beyond two of the master's loops, before it counts as stuck.
const DROPFILE_SLACK: Duration = Duration::from_secs(30);

struct Examination<'a> {
    salt: &'a MasterConfig,
    store: KeyStore,
    owner: Owner,
    findings: Vec<Problem>,
    /// The key files that this process could not read.
    unread: Vec<Problem>,
}

/// `bin_dir` holds Salt's commands, if they are not on `PATH`.
pub async fn examine(
    salt: &MasterConfig,
    running: &RunningMaster,
    bin_dir: Option<&Path>,
) -> Result<Vec<Problem>> {
    salt.check_key_dir()?;
    let mut examination = Examination {
        salt,
        store: KeyStore::of(salt)?,
        owner: salt.owner()?,
        findings: Vec::new(),
        unread: Vec::new(),
    };
    examination.settings();
    examination.dropfile();
    examination.folders();
    let ids = match examination.store.ids() {
        Ok(ids) => ids,
        Err(failure) => {
            // If the master cannot use that folder either, that is the finding.
            let found = find_obstacles(salt, running, bin_dir, &BTreeMap::new()).await?;
            if !found.iter().any(|obstacle| obstacle.is_lack_of_rights) {
                return Err(failure);
            }
            examination.report(found);
            return Ok(examination.findings);
        }
    };
    let keys: BTreeMap<_, _> = ids.into_iter().map(|id| (id.clone(), examination.files_of(&id))).collect();
    examination.capacity(keys.values().filter(|files| files.has(Folder::Accepted)).count());
    examination.report(find_obstacles(salt, running, bin_dir, &keys).await?);
    examination.compare(&keys);
    Ok(examination.findings)
}

async fn find_obstacles(
    salt: &MasterConfig,
    running: &RunningMaster,
    bin_dir: Option<&Path>,
    keys: &BTreeMap<MinionId, KeyFiles>,
) -> Result<Vec<Obstacle>> {
    let inspection = Inspection::of(salt, running)?;
    let mut found = inspection.whole_master();
    for (id, files) in keys {
        found.extend(inspection.one_id(id));
        let kind = files.key(Folder::Accepted).and_then(KeyText::kind);
        found.extend(kind.and_then(|kind| inspection.key_kind(id, kind)));
    }
    if !found.iter().any(Obstacle::depends_on_release) {
        return Ok(found);
    }
    let release = Commands::new(salt, running, bin_dir).release().await.ok();
    Ok(obstacles::on_release(found, release))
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

    fn capacity(&mut self, accepted: usize) {
        // Salt turns a minion away only when more than that many others are connected.
        if let Some(most) = self.salt.max_minions.filter(|&most| accepted.saturating_sub(1) > most) {
            let message = format!(
                "max_minions is {most}, so not all {accepted} accepted minions can be signed in at once"
            );
            self.find(
                "max-minions",
                [],
                message,
                "Raise max_minions in the master's config, and restart salt-master.".into(),
            );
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

    fn report(&mut self, found: Vec<Obstacle>) {
        // An obstacle says better why a file cannot be read.
        let explained: BTreeSet<_> =
            found.iter().filter(|it| it.is_lack_of_rights).filter_map(|it| it.id.as_ref()).collect();
        self.unread.retain(|problem| !problem.ids.iter().any(|id| explained.contains(id)));
        self.findings.append(&mut self.unread);
        self.findings.extend(found.into_iter().map(views::obstacles::problem));
    }

    fn files_of(&mut self, id: &MinionId) -> KeyFiles {
        let mut files = KeyFiles::default();
        for folder in Folder::ALL {
            let (path, place) = (self.store.path(folder, id), format!("{}/{id}", folder.name()));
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
                        Some(key) if folder == Folder::Accepted && key.form() == Form::Ambiguous => {
                            let fix = wording::after_ambiguous_key(&delete(id));
                            self.find("ambiguous-key", [id], wording::ambiguous_key(id), fix);
                        }
                        Some(key) if folder == Folder::Pending && !key.is_plain() => {
                            let message = format!("{place} is malformed: it is not exactly one public key");
                            self.find("unreadable-key", [id], message, remove);
                        }
                        Some(key) if matters && !key.has_key() => {
                            self.find("unreadable-key", [id], format!("{place} holds no public key"), remove);
                        }
                        Some(key) if matters && !key.is_loadable() => {
                            let message =
                                format!("{place} has a blank line in its key, so Salt cannot load it");
                            let fix = format!(
                                "sed -i '/^\\s*$/d' {}  # and the same in minion.pub on the minion",
                                shell_path(&path)
                            );
                            self.find("unreadable-key", [id], message, fix);
                        }
                        _ => {}
                    }
                    files.insert(folder, key);
                }
                Err(failure) => {
                    let fix = format!("chmod 644 {}", shell_path(&path));
                    self.unread.push(Problem::new("unreadable-key", [id.clone()], failure.message, fix));
                }
                Ok(None) => {}
            }
        }
        files
    }
}

/// `salt-key`'s command for exactly this id.
fn delete(id: &MinionId) -> String {
    format!("salt-key --delete={}", shell_word(&glob::Pattern::escape(id.as_str())))
}
