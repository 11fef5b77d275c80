//! The master's key store: one file for each id in each of four folders.

mod writes;

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nix::fcntl::OFlag;
use nix::unistd::{AccessFlags, access};
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{IoContext, Result};
use saltward_proto::MinionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::key_text::MAX_FILE_BYTES;
use crate::{BanFile, KeyText, MasterConfig};

pub use writes::{Displaced, Written};

/// The shortest key that Salt writes, an Ed25519 key with no final newline, has this many.
const FEWEST_KEY_BYTES: u64 = 112;

/// The list of accepted ids that 3006 and 3007 keep in `minions/` with `key_cache: sched`.
const KEY_CACHE: &str = ".key_cache";

const LABEL: &str = "saltward-store";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Folder {
    Accepted,
    Pending,
    Denied,
    Rejected,
}

impl Folder {
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Pending, Self::Denied, Self::Rejected];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "minions",
            Self::Pending => "minions_pre",
            Self::Denied => "minions_denied",
            Self::Rejected => "minions_rejected",
        }
    }
}

/// What the four folders hold for one id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyFiles([Option<Option<KeyText>>; 4]);

impl KeyFiles {
    pub fn key(&self, folder: Folder) -> Option<&KeyText> {
        self.0[folder as usize].as_ref()?.as_ref()
    }

    /// Whether there is a file, even a blank one.
    pub fn has(&self, folder: Folder) -> bool {
        self.0[folder as usize].is_some()
    }

    /// The file by which saltward has Salt enforce a ban, if that is the rejected one.
    pub fn ban_file(&self) -> Option<BanFile> {
        BanFile::of(self.key(Folder::Rejected)?)
    }

    /// Whether the id is rejected whichever key asks. A ban of one key gives way to the next that has a right to it.
    pub fn is_rejected(&self) -> bool {
        self.has(Folder::Rejected) && self.ban_file() != Some(BanFile::OfKey)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Notes a file, which is blank if `key` is `None`.
    pub fn insert(&mut self, folder: Folder, key: Option<KeyText>) {
        self.0[folder as usize] = Some(key);
    }

    /// These files, with `other`'s in `folder`.
    #[must_use]
    pub fn with(mut self, folder: Folder, other: &Self) -> Self {
        self.0[folder as usize].clone_from(&other.0[folder as usize]);
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (Folder, Option<&KeyText>)> {
        Folder::ALL.into_iter().filter(|&folder| self.has(folder)).map(|folder| (folder, self.key(folder)))
    }
}

#[derive(Clone, Debug)]
pub struct KeyStore {
    root: PathBuf,
    owner: Owner,
}

impl KeyStore {
    pub fn of(master: &MasterConfig) -> Result<Self> {
        Ok(Self { root: master.key_dir.clone(), owner: master.owner()? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn folder(&self, folder: Folder) -> PathBuf {
        self.root.join(folder.name())
    }

    pub fn path(&self, folder: Folder, id: &MinionId) -> PathBuf {
        self.folder(folder).join(id.as_str())
    }

    /// For an operator. `salt-key` takes its argument as a glob and clears every folder, so it is `rm`.
    pub fn command_to_remove(&self, folder: Folder, id: &MinionId) -> String {
        format!("rm {}", saltward_base::text::shell_path(&self.path(folder, id)))
    }

    /// The id that a path in the store stands for.
    pub fn id_at(&self, path: &Path) -> Option<MinionId> {
        let parent = path.parent()?.file_name()?;
        id_named(path.file_name()?.to_str()?)
            .filter(|_| Folder::ALL.iter().any(|folder| parent == folder.name()))
    }

    /// Every id with a file in any folder.
    pub fn ids(&self) -> Result<BTreeSet<MinionId>> {
        self.ids_in(&Folder::ALL)
    }

    pub fn ids_in(&self, folders: &[Folder]) -> Result<BTreeSet<MinionId>> {
        let mut ids = BTreeSet::new();
        folders
            .iter()
            .try_for_each(|&folder| self.each_file(folder, |id, _| _ = ids.insert(id)))
            .map(|()| ids)
    }

    pub fn each_file(&self, folder: Folder, visit: impl FnMut(MinionId, DirEntry)) -> Result<()> {
        each_file_in(&self.folder(folder), visit)
    }

    /// The ids whose accepted file is not blank. To be quick, it reads only files too short for a key.
    pub fn accepted_ids(&self) -> Result<BTreeSet<MinionId>> {
        let mut ids = self.ids_in(&[Folder::Accepted])?;
        ids.retain(|id| {
            fs::metadata(self.path(Folder::Accepted, id)).is_ok_and(|file| file.len() >= FEWEST_KEY_BYTES)
                || !matches!(self.read_one(Folder::Accepted, id), Ok(None | Some(None)))
        });
        Ok(ids)
    }

    pub fn read(&self, id: &MinionId) -> Result<KeyFiles> {
        let mut files = KeyFiles::default();
        for folder in Folder::ALL {
            files.0[folder as usize] = self.read_one(folder, id)?;
        }
        Ok(files)
    }

    /// `None` for no file, and `Some(None)` for a blank one.
    pub fn read_one(&self, folder: Folder, id: &MinionId) -> Result<Option<Option<KeyText>>> {
        if id.as_str() == KEY_CACHE {
            return Ok(None);
        }
        read_key_file(&self.path(folder, id), folder)
    }

    /// `salt-key -a` keeps the time at which the key became pending.
    pub fn written(&self, folder: Folder, id: &MinionId) -> Option<Timestamp> {
        written(&self.path(folder, id))
    }

    /// Finds out whether a key could be written now, before anything is promised.
    pub fn check_writable(&self) -> Result<()> {
        let accepted = self.folder(Folder::Accepted);
        access(&accepted, AccessFlags::W_OK).map_err(io::Error::from).or_cannot("write to", &accepted)?;
        durable::check_writable(&self.root)
    }

    /// The number that a server has written into a cluster's folder, for the others that share it.
    pub fn label(&self) -> Result<Option<u64>> {
        Ok(saltward_base::text::read(&self.root.join(LABEL))?.and_then(|text| text.trim().parse().ok()))
    }

    pub fn set_label(&self, label: u64) -> Result<()> {
        NewFile::with_mode(0o644).owned_by(self.owner).write(&self.root.join(LABEL), format!("{label}\n"))
    }
}

fn each_file_in(folder: &Path, mut visit: impl FnMut(MinionId, DirEntry)) -> Result<()> {
    for entry in fs::read_dir(folder).if_present("list", folder)?.into_iter().flatten() {
        let entry = entry.or_cannot("list", folder)?;
        if let Some(id) = entry.file_name().to_str().and_then(id_named) {
            visit(id, entry);
        }
    }
    Ok(())
}

/// Reads a file that is in `folder`, or came from there. `None` for no file, and `Some(None)` for a blank one.
fn read_key_file(path: &Path, folder: Folder) -> Result<Option<Option<KeyText>>> {
    let identify = if folder == Folder::Accepted { KeyText::found } else { KeyText::shown };
    let Some((text, mode)) = read_file(path).if_present("read", path)? else { return Ok(None) };
    Ok(Some(match identify(&text) {
        Some(key) if mode != BanFile::MODE && BanFile::of(&key).is_some() => {
            identify(&format!("imitation: {text}"))
        }
        key => key,
    }))
}

fn id_named(name: &str) -> Option<MinionId> {
    name.parse().ok().filter(|_| name != KEY_CACHE)
}

pub(crate) fn written(path: &Path) -> Option<Timestamp> {
    fs::metadata(path).ok()?.modified().ok()?.try_into().ok()
}

/// The file's text and its mode.
fn read_file(path: &Path) -> io::Result<(String, u32)> {
    // Without this flag, a named pipe in the store would stop the server for ever.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    let mut bytes = Vec::with_capacity(1024);
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    // No database stores a NUL in text.
    Ok((String::from_utf8_lossy(&bytes).replace('\0', "\u{fffd}"), metadata.mode() & 0o777))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    pub(super) fn store(root: &Path) -> KeyStore {
        let store = KeyStore { root: root.into(), owner: Owner::of(root).unwrap() };
        store.recreate().unwrap();
        store
    }

    #[test]
    fn stamps_name_what_has_changed_however_soon_and_in_whichever_way() {
        let root = tempfile::tempdir().unwrap();
        let (store, mut stamps) = (store(root.path()), crate::Stamps::default());
        let path = |name: &str| store.folder(Folder::Accepted).join(name);
        let mut changed = || {
            let mut ids = BTreeSet::new();
            stamps.renew(&store, |id| _ = ids.insert(id.to_string())).unwrap();
            Vec::from_iter(ids)
        };
        let target = root.path().join("elsewhere");
        for file in ["edited", "gone", "moved", "same"].map(path).iter().chain([&target]) {
            fs::write(file, "one").unwrap();
        }
        std::os::unix::fs::symlink(&target, path("linked")).unwrap();
        assert_eq!(changed().len(), 5);
        let began = std::time::Instant::now();
        while !changed().is_empty() {
            assert!(began.elapsed().as_secs() < 60);
            std::thread::sleep(Duration::from_millis(100));
        }

        let modified = fs::metadata(path("edited")).unwrap().modified().unwrap();
        fs::write(path("edited"), "two").unwrap();
        File::open(path("edited")).unwrap().set_modified(modified).unwrap();
        fs::write(&target, "two").unwrap();
        fs::remove_file(path("gone")).unwrap();
        fs::create_dir(store.folder(Folder::Rejected)).unwrap();
        fs::rename(path("moved"), store.folder(Folder::Rejected).join("moved")).unwrap();
        assert_eq!(changed(), ["edited", "gone", "linked", "moved"]);
        fs::write(path("edited"), "six").unwrap();
        assert!(changed().contains(&"edited".into()));
    }

    #[test]
    fn the_words_of_a_ban_that_a_stranger_has_sent_are_an_ordinary_rejection() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path());
        let [banned, rejected] = ["banned", "rejected"].map(|id| id.parse().unwrap());
        store.reject(&banned, &BanFile::OfKey.text()).unwrap();
        fs::write(store.path(Folder::Rejected, &rejected), BanFile::OfKey.text().as_str()).unwrap();
        assert_eq!(store.read(&banned).unwrap().ban_file(), Some(BanFile::OfKey));
        assert!(store.read(&rejected).unwrap().is_rejected());
    }

    #[test]
    fn a_subfolder_a_pipe_and_salts_key_cache_are_no_keys() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path());
        let accepted = store.folder(Folder::Accepted);
        fs::create_dir(accepted.join("folder")).unwrap();
        nix::unistd::mkfifo(&accepted.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        fs::write(accepted.join(KEY_CACHE), "x").unwrap();
        assert!(store.ids().unwrap().iter().all(|id| store.read(id).unwrap().is_empty()));
        assert!(store.read(&KEY_CACHE.parse().unwrap()).unwrap().is_empty());
        store.finish([]).unwrap();
        assert!(!accepted.join(KEY_CACHE).exists());
    }
}
