//! Changing the key store while Salt, salt-cloud and people change it too.
//!
//! Nothing is written over or unlinked in place. One rename moves the old file to `saltward-displaced`, where it is
//! looked at, and stays until the caller has kept what it holds. So no write of someone else's is lost, even in a crash.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{IoContext, Result, failpoint};
use saltward_proto::MinionId;

use super::{Folder, KEY_CACHE, KeyFiles, KeyStore, each_file_in, read_key_file};
use crate::{BanFile, KeyText, UnambiguousKey};

const DISPLACED: &str = "saltward-displaced";

/// How long whoever has emptied a file in order to write it in place, as salt-cloud does, may take to fill it.
const TIME_TO_FILL: Duration = Duration::from_secs(10);

#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Done,
    /// Someone else had changed the accepted file. It is as they left it.
    Overtaken,
}

/// A file that has been moved out of Salt's folders.
#[derive(Debug)]
pub struct Displaced {
    /// `None` if it is blank.
    pub key: Option<KeyText>,
    path: PathBuf,
}

impl Displaced {
    /// For once its key is safe elsewhere. A file that its writer may still be filling is left for a later look.
    pub fn discard(self) -> Result<()> {
        let is_fresh = || {
            let modified = fs::metadata(&self.path).and_then(|file| file.modified());
            modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < TIME_TO_FILL))
        };
        if self.key.is_none() && is_fresh() {
            return Ok(());
        }
        fs::remove_file(&self.path).if_present("remove", &self.path).map(drop)
    }
}

impl KeyStore {
    /// Makes `key` the accepted one in a single step, so that no sign-in finds the id free.
    pub fn accept(&self, id: &MinionId, key: &UnambiguousKey, expected: &KeyFiles) -> Result<Written> {
        let path = self.path(Folder::Accepted, id);
        let aside = self.stage(Folder::Accepted, id, key)?;
        if !expected.has(Folder::Accepted) && place(&aside, &path)? {
            return Ok(Written::Done);
        }
        if !self.swap(&aside, &path)? {
            return Ok(Written::Overtaken);
        }
        if is_as_expected(&aside, expected) {
            return Ok(Written::Done);
        }
        failpoint::pass();
        let put_back = match rename_with(&aside, &path, RenameFlags::EXCHANGE) {
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::NotFound) => {
                fs::rename(&aside, &path)
            }
            swapped => swapped,
        };
        put_back.or_cannot("put back", &path).map(|()| Written::Overtaken)
    }

    /// Has Salt refuse every key for `id`.
    pub fn reject(&self, id: &MinionId, text: &KeyText) -> Result<()> {
        self.make_folder(&self.folder(Folder::Rejected))?;
        let path = self.path(Folder::Rejected, id);
        let aside = self.stage(Folder::Rejected, id, text)?;
        if place(&aside, &path)? || self.swap(&aside, &path)? {
            return Ok(());
        }
        Err(io::Error::other("something else keeps changing it")).or_cannot("write", &path)
    }

    /// Takes a file out of its folder. An accepted one goes only if it is the `expected` one.
    pub fn remove(&self, folder: Folder, id: &MinionId, expected: &KeyFiles) -> Result<Written> {
        let path = self.path(folder, id);
        let aside = self.prepare_aside(folder, id)?;
        failpoint::pass();
        let was_there = match fs::rename(&path, &aside) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                return remove_by_copy(&path, &aside, folder, expected);
            }
            moved => moved.if_present("remove", &path)?.is_some(),
        };
        if !was_there || folder != Folder::Accepted || is_as_expected(&aside, expected) {
            return Ok(Written::Done);
        }
        // If yet another file has taken its place, it stays among the displaced.
        place(&aside, &path).map(|_| Written::Overtaken)
    }

    /// Ends a batch of changes: makes them durable, and has Salt's targeting notice.
    pub fn finish(&self, changed: impl IntoIterator<Item = Folder>) -> Result<()> {
        durable::remove(&self.folder(Folder::Accepted).join(KEY_CACHE))?;
        let others = changed.into_iter().filter(|&folder| folder != Folder::Accepted);
        others.chain([Folder::Accepted]).try_for_each(|folder| durable::sync_folder(&self.folder(folder)))
    }

    /// Every file that has been displaced and not yet discarded.
    pub fn all_displaced(&self) -> Result<Vec<(Folder, MinionId)>> {
        let mut all = Vec::new();
        for folder in Folder::ALL {
            each_file_in(&self.aside(folder), |id, _| all.push((folder, id)))?;
        }
        Ok(all)
    }

    pub fn displaced(&self, folder: Folder, id: &MinionId) -> Result<Option<Displaced>> {
        let path = self.aside(folder).join(id.as_str());
        if fs::symlink_metadata(&path).if_present("read", &path)?.is_none() {
            return Ok(None);
        }
        Ok(Some(Displaced { key: read_key_file(&path, folder)?.flatten(), path }))
    }

    /// Makes the folder of accepted keys again, for an operator who restores a lost one.
    pub fn recreate(&self) -> Result<()> {
        self.make_folder(&self.root)?;
        self.make_folder(&self.folder(Folder::Accepted))
    }

    fn make_folder(&self, folder: &Path) -> Result<()> {
        if durable::make_folder(folder, 0o700)? && Owner::of(folder)?.uid != self.owner.uid {
            chown(folder, Some(self.owner.uid), Some(self.owner.gid))
                .or_cannot("change the owner of", folder)?;
        }
        Ok(())
    }

    fn aside(&self, folder: Folder) -> PathBuf {
        self.root.join(DISPLACED).join(folder.name())
    }

    fn prepare_aside(&self, folder: Folder, id: &MinionId) -> Result<PathBuf> {
        let aside = self.aside(folder);
        if !aside.is_dir() {
            self.make_folder(&self.root.join(DISPLACED))?;
            self.make_folder(&aside)?;
        }
        Ok(aside.join(id.as_str()))
    }

    /// Writes a file where the one that it displaces will be. Any file in `minions/` can sign in, whatever its name.
    fn stage(&self, folder: Folder, id: &MinionId, text: &KeyText) -> Result<PathBuf> {
        // Salt's workers cache a key by its path and mtime, in whole seconds at worst.
        let previous = fs::metadata(self.path(folder, id)).and_then(|file| file.modified());
        let earliest = previous.map_or(SystemTime::UNIX_EPOCH, |time| time + Duration::from_secs(1));
        let aside = self.prepare_aside(folder, id)?;
        NewFile::with_mode(if BanFile::of(text).is_some() { BanFile::MODE } else { 0o644 })
            .owned_by(self.owner)
            .staged_in(&self.root)
            .modified_at(SystemTime::now().max(earliest))
            .write_one_of_many(&aside, text.as_str())?;
        Ok(aside)
    }

    /// Has the two files change places. Says whether there was one at `path`.
    fn swap(&self, aside: &Path, path: &Path) -> Result<bool> {
        if fs::symlink_metadata(path).is_ok_and(|file| file.is_dir()) {
            return Err(io::Error::from(Errno::ISDIR)).or_cannot("write", path);
        }
        failpoint::pass();
        let swapped = match rename_with(aside, path, RenameFlags::EXCHANGE) {
            Err(error) if error.kind() == ErrorKind::Unsupported => self.swap_in_steps(aside, path),
            swapped => swapped,
        };
        Ok(swapped.if_present("write", path)?.is_some())
    }

    /// For a network file system. The id is never free, but a file that is renamed in between the last two steps is lost.
    fn swap_in_steps(&self, aside: &Path, path: &Path) -> io::Result<()> {
        let spare = durable::staging_path(&self.root);
        fs::rename(aside, &spare)?;
        let kept = fs::hard_link(path, aside).or_else(|_| fs::copy(path, aside).map(drop));
        kept.and_then(|()| fs::rename(&spare, path)).inspect_err(|_| _ = fs::remove_file(&spare))
    }
}

/// Whether a displaced accepted file is the one that was planned for. Moving a link destroys nothing.
fn is_as_expected(aside: &Path, expected: &KeyFiles) -> bool {
    let found = read_key_file(aside, Folder::Accepted);
    aside.is_symlink() || found.is_ok_and(|found| found == expected.0[Folder::Accepted as usize])
}

/// For a folder that is a mount of its own, out of which nothing can be renamed.
fn remove_by_copy(path: &Path, aside: &Path, folder: Folder, expected: &KeyFiles) -> Result<Written> {
    if fs::copy(path, aside).if_present("remove", path)?.is_none() {
        return Ok(Written::Done);
    }
    if folder == Folder::Accepted && !is_as_expected(aside, expected) {
        return fs::remove_file(aside).or_cannot("remove", aside).map(|()| Written::Overtaken);
    }
    fs::remove_file(path).if_present("remove", path).map(|_| Written::Done)
}

/// Moves a file to `path`, unless there is one. Says whether it did.
fn place(aside: &Path, path: &Path) -> Result<bool> {
    failpoint::pass();
    let placed = match rename_with(aside, path, RenameFlags::NOREPLACE) {
        Err(error) if error.kind() == ErrorKind::Unsupported => match fs::hard_link(aside, path) {
            Ok(()) => fs::remove_file(aside),
            Err(_) if fs::symlink_metadata(path).is_ok() => Err(ErrorKind::AlreadyExists.into()),
            // It has no hard links either.
            Err(_) => fs::rename(aside, path),
        },
        placed => placed,
    };
    match placed {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        placed => placed.or_cannot("write", path).map(|()| true),
    }
}

/// Fails as `Unsupported` on a file system that has no such rename.
fn rename_with(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
    renameat_with(CWD, from, CWD, to, flags).map_err(|errno| match errno {
        Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP => ErrorKind::Unsupported.into(),
        errno => errno.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::super::tests::store;
    use super::*;

    fn key(text: &str) -> UnambiguousKey {
        UnambiguousKey::of(&KeyText::found(text).unwrap()).unwrap()
    }

    /// A store in which `web1` has the accepted text `old`, and what was read of it.
    fn with_web1(root: &Path) -> (KeyStore, MinionId, PathBuf, KeyFiles) {
        let store = store(root);
        let id: MinionId = "web1".parse().unwrap();
        let path = store.path(Folder::Accepted, &id);
        fs::write(&path, "old").unwrap();
        let read = store.read(&id).unwrap();
        (store, id, path, read)
    }

    fn displaced_text(store: &KeyStore, id: &MinionId) -> String {
        store.displaced(Folder::Accepted, id).unwrap().unwrap().key.unwrap().as_str().into()
    }

    #[test]
    fn a_replacement_has_a_later_second_as_its_mtime_and_keeps_the_old_file() {
        let root = tempfile::tempdir().unwrap();
        let (store, id, path, read) = with_web1(root.path());
        let modified = || fs::metadata(&path).unwrap().modified().unwrap();
        let before = modified();
        assert_eq!(store.accept(&id, &key("new"), &read), Ok(Written::Done));
        assert!(modified() >= before + Duration::from_secs(1));
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(displaced_text(&store, &id), "old");
    }

    #[test]
    fn a_file_that_has_changed_since_it_was_read_is_neither_replaced_nor_removed() {
        let root = tempfile::tempdir().unwrap();
        let (store, id, path, read) = with_web1(root.path());
        for theirs in ["theirs", ""] {
            fs::write(&path, theirs).unwrap();
            assert_eq!(store.accept(&id, &key("new"), &read), Ok(Written::Overtaken));
            assert_eq!(store.accept(&id, &key("new"), &KeyFiles::default()), Ok(Written::Overtaken));
            assert_eq!(store.remove(Folder::Accepted, &id, &read), Ok(Written::Overtaken));
            assert_eq!(fs::read_to_string(&path).unwrap(), theirs);
        }
    }

    #[test]
    fn a_file_that_is_filled_after_its_removal_is_not_lost() {
        let root = tempfile::tempdir().unwrap();
        let (store, id, path, _) = with_web1(root.path());
        let mut emptied = fs::File::create(path).unwrap();
        assert_eq!(store.remove(Folder::Accepted, &id, &store.read(&id).unwrap()), Ok(Written::Done));
        store.displaced(Folder::Accepted, &id).unwrap().unwrap().discard().unwrap();
        io::Write::write_all(&mut emptied, b"theirs").unwrap();
        assert_eq!(displaced_text(&store, &id), "theirs");
    }

    #[test]
    fn removing_by_copy_has_the_same_results() {
        let root = tempfile::tempdir().unwrap();
        let (store, id, path, read) = with_web1(root.path());
        let aside = store.prepare_aside(Folder::Accepted, &id).unwrap();
        let remove = |expected| remove_by_copy(&path, &aside, Folder::Accepted, expected).unwrap();
        let nothing = KeyFiles::default();
        assert_eq!((remove(&nothing), path.exists()), (Written::Overtaken, true));
        assert_eq!((remove(&read), path.exists()), (Written::Done, false));
        assert_eq!(displaced_text(&store, &id), "old");
    }

    #[test]
    fn swapping_in_steps_has_the_same_result() {
        let root = tempfile::tempdir().unwrap();
        let (store, id, path, _) = with_web1(root.path());
        let aside = store.stage(Folder::Accepted, &id, &key("new")).unwrap();
        store.swap_in_steps(&aside, &path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(displaced_text(&store, &id), "old");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 2);
    }
}
