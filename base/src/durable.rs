//! Changes to files that are whole or absent after any crash.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{IoContext, Result, failpoint};

/// How the names of files that are not yet in place begin.
const STAGING_PREFIX: &str = ".saltward-";

/// How often a lock that another process holds is tried.
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub fn of(path: &Path) -> Result<Self> {
        let metadata = fs::metadata(path).or_cannot("read", path)?;
        Ok(Self { uid: metadata.uid(), gid: metadata.gid() })
    }
}

/// How to write a file: to a temporary one first, which is synced and then renamed into place.
#[derive(Clone, Copy, Debug)]
pub struct NewFile<'a> {
    mode: u32,
    owner: Option<Owner>,
    group: Option<u32>,
    staging: Option<&'a Path>,
    modified: Option<SystemTime>,
    replaces: bool,
}

impl<'a> NewFile<'a> {
    pub fn with_mode(mode: u32) -> Self {
        Self { mode, owner: None, group: None, staging: None, modified: None, replaces: true }
    }

    #[must_use]
    pub fn owned_by(self, owner: Owner) -> Self {
        Self { owner: Some(owner), ..self }
    }

    /// [`Self::owned_by`] sets the group only along with another user.
    #[must_use]
    pub fn in_group(self, gid: u32) -> Self {
        Self { group: Some(gid), ..self }
    }

    /// Keeps the temporary file in `folder` instead of beside the target.
    #[must_use]
    pub fn staged_in(self, folder: &'a Path) -> Self {
        Self { staging: Some(folder), ..self }
    }

    #[must_use]
    pub fn modified_at(self, time: SystemTime) -> Self {
        Self { modified: Some(time), ..self }
    }

    /// Fails instead of replacing a file that is there.
    #[must_use]
    pub fn only_if_absent(self) -> Self {
        Self { replaces: false, ..self }
    }

    pub fn write(self, path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write_one_of_many(path, contents)?;
        sync_folder(folder_of(path))
    }

    /// The file is whole or absent at once, but outlasts a power cut only after [`sync_folder`].
    pub fn write_one_of_many(self, path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
        self.try_write(path, contents.as_ref()).or_cannot("write", path)
    }

    fn try_write(self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let staging = self.staging.unwrap_or(folder_of(path));
        // `make_in`, because the plain constructors put the temporary name in their errors.
        let mut staged = tempfile::Builder::new().prefix(STAGING_PREFIX).make_in(staging, create_private)?;
        let file = staged.as_file_mut();
        file.write_all(contents)?;
        if let Some(owner) = self.owner
            && file.metadata()?.uid() != owner.uid
        {
            fchown(&*file, Some(owner.uid), Some(owner.gid))?;
        }
        self.group.map_or(Ok(()), |gid| fchown(&*file, None, Some(gid)))?;
        file.set_permissions(Permissions::from_mode(self.mode))?;
        self.modified.map_or(Ok(()), |time| file.set_modified(time))?;
        file.sync_all()?;
        failpoint::pass();
        if self.replaces { staged.persist(path) } else { staged.persist_noclobber(path) }?;
        Ok(())
    }
}

/// A name in `folder` for a file on its way into place, which [`sweep_staged`] removes after a crash.
pub fn staging_path(folder: &Path) -> PathBuf {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    folder.join(format!("{STAGING_PREFIX}{}-{}", std::process::id(), now.as_nanos()))
}

fn create_private(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn sync_folder(folder: &Path) -> Result<()> {
    failpoint::pass();
    File::open(folder).and_then(|folder| folder.sync_all()).or_cannot("sync", folder)
}

/// Makes `folder` with `mode`, and its parents as usual. Says whether it had to.
pub fn make_folder(folder: &Path, mode: u32) -> Result<bool> {
    if folder.is_dir() {
        return Ok(false);
    }
    let parent = folder_of(folder);
    DirBuilder::new().recursive(true).mode(0o755).create(parent).or_cannot("create", parent)?;
    DirBuilder::new().recursive(true).mode(mode).create(folder).or_cannot("create", folder)?;
    sync_folder(parent)?;
    Ok(true)
}

/// Finds out whether a file could be written in `folder` now, before anything is promised.
pub fn check_writable(folder: &Path) -> Result<()> {
    tempfile::tempfile_in(folder).and_then(|mut probe| probe.write_all(b"?")).or_cannot("write to", folder)
}

/// Removes a file durably. Says whether there was one.
pub fn remove(path: &Path) -> Result<bool> {
    let removed = fs::remove_file(path).if_present("remove", path)?.is_some();
    if removed {
        sync_folder(folder_of(path))?;
    }
    Ok(removed)
}

/// Keeps a file's contents under `NAME.REASON-TIME` as well, so that it can be replaced without loss.
pub fn set_aside(path: &Path, reason: &str) -> Result<PathBuf> {
    let mut stamp = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs());
    loop {
        let mut name = path.as_os_str().to_owned();
        name.push(format!(".{reason}-{stamp}"));
        match fs::hard_link(path, &name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => stamp += 1,
            result => return result.or_cannot("set aside", path).map(|()| name.into()),
        }
    }
}

/// Removes what writers that were killed left in `folder`. The caller must be its only writer.
pub fn sweep_staged(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes()) {
            // A leftover does no harm, and the next real write reports a folder that cannot be changed.
            fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).ok();
        }
    }
}

/// An exclusive lock on a folder or file. It ends with its process, so none is ever stale.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

impl Lock {
    pub async fn wait_for(path: &Path) -> Result<Self> {
        loop {
            match Self::if_free(path)? {
                Some(lock) => return Ok(lock),
                None => tokio::time::sleep(LOCK_POLL).await,
            }
        }
    }

    /// `None` if another process holds it.
    fn if_free(path: &Path) -> Result<Option<Self>> {
        let file = File::open(path).or_cannot("open", path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).or_cannot("lock", path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_replaces_the_file_and_leaves_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        NewFile::with_mode(0o400).write(&path, "old").unwrap();
        NewFile::with_mode(0o400).write(&path, "new").unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o400);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn setting_aside_twice_keeps_both() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let kept = ["one", "two"].map(|text| {
            NewFile::with_mode(0o600).write(&path, text).unwrap();
            set_aside(&path, "damaged").unwrap()
        });
        assert_eq!(kept.map(|path| fs::read_to_string(path).unwrap()), ["one", "two"]);
    }
}
