//! Working as root in a folder that a user owns, and can rearrange at any moment.
//!
//! The folder is opened once, without following any link that a user could have made, and every
//! later step goes through that descriptor.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{Failure, IoContext, Kind, Result};

/// The largest file that is read, in bytes. A user could otherwise fill the agent's memory.
const MOST_BYTES: u64 = 32 << 20;

const ROOT_ONLY: &str = "belongs to root, and its user cannot read it";

pub struct Folder {
    handle: File,
    path: PathBuf,
    owner: Owner,
}

/// A file that was found, and is known to be a plain one of that folder's.
pub struct Found {
    pub contents: Vec<u8>,
    metadata: Metadata,
    handle: File,
}

fn fd_path(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

fn open(path: &Path, flags: OFlag) -> io::Result<File> {
    File::options().read(true).custom_flags((flags | OFlag::O_NONBLOCK).bits()).open(path)
}

fn unsafe_path(path: &Path, fault: &str) -> Failure {
    Kind::Failed
        .because("ssh-unsafe-path", format_args!("{} {fault}, so saltward leaves it alone", path.display()))
        .next("Make it a plain file or folder of that user's, or name another in agent.toml.")
}

/// Opens the folder at `path`, following only links that root made in folders of root's.
fn walk(path: &Path) -> Result<File> {
    let path = std::path::absolute(path).or_cannot("open", path)?;
    let (mut reached, mut folder) = (PathBuf::from("/"), File::open("/").or_cannot("open", Path::new("/"))?);
    for name in path.iter().skip(1) {
        reached.push(name);
        let next = fd_path(&folder).join(name);
        let (found, parent) = (
            next.symlink_metadata().or_cannot("open", &reached)?,
            folder.metadata().or_cannot("open", &reached)?,
        );
        let follow = match found.is_symlink() {
            true if found.uid() == 0 && parent.uid() == 0 && parent.mode() & 0o022 == 0 => OFlag::empty(),
            true => return Err(unsafe_path(&reached, "is a link")),
            false => OFlag::O_NOFOLLOW,
        };
        folder = open(&next, OFlag::O_PATH | OFlag::O_DIRECTORY | follow).or_cannot("open", &reached)?;
    }
    Ok(folder)
}

fn parent_of(path: &Path) -> Result<(File, &OsStr)> {
    let (parent, name) =
        path.parent().zip(path.file_name()).ok_or_else(|| unsafe_path(path, "names no folder"))?;
    Ok((walk(parent)?, name))
}

impl Folder {
    /// A folder that exists. Files made in it go to whoever owns it.
    pub fn open(path: &Path) -> Result<Self> {
        let handle = walk(path)?;
        Ok(Self { owner: Owner::of(&fd_path(&handle))?, handle, path: path.to_owned() })
    }

    /// A user's `.ssh` as it is.
    pub fn open_for_user(path: &Path, owner: Owner) -> Result<Self> {
        let (parent, name) = parent_of(path)?;
        let place = fd_path(&parent).join(name);
        if place.is_symlink() {
            return Err(unsafe_path(path, "is a link"));
        }
        let handle = open(&place, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW).or_cannot("open", path)?;
        if ![0, owner.uid].contains(&Owner::of(&fd_path(&handle))?.uid) {
            return Err(unsafe_path(path, "belongs to another user"));
        }
        Ok(Self { handle, path: path.to_owned(), owner })
    }

    /// The same, but makes it if it is missing, and gives it the owner and mode that sshd requires.
    pub fn prepare_for_user(path: &Path, owner: Owner) -> Result<Self> {
        let (parent, name) = parent_of(path)?;
        match DirBuilder::new().mode(0o700).create(fd_path(&parent).join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            made => made.or_cannot("create", path)?,
        }
        let folder = Self::open_for_user(path, owner)?;
        let (handle, found) = (&folder.handle, folder.handle.metadata().or_cannot("open", path)?);
        // A folder of root's that the user can read is an administrator's choice, and sshd allows it.
        if found.uid() != owner.uid && found.mode() & 0o005 != 0o005 {
            // The user may have renamed any folder of root's to this name, so only an empty one is given away.
            if fs::read_dir(fd_path(handle)).or_cannot("list", path)?.next().is_some() {
                return Err(unsafe_path(path, ROOT_ONLY));
            }
            fchown(handle, Some(owner.uid), Some(owner.gid)).or_cannot("change the owner of", path)?;
        }
        if found.mode() & 0o022 != 0 {
            handle
                .set_permissions(Permissions::from_mode(found.mode() & 0o755))
                .or_cannot("protect", path)?;
        }
        Ok(folder)
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn read(&self, name: &str) -> Result<Option<Found>> {
        let (place, path) = (fd_path(&self.handle).join(name), self.path_of(name));
        if place.is_symlink() {
            return Err(unsafe_path(&path, "is a link"));
        }
        let Some(handle) = open(&place, OFlag::O_NOFOLLOW).if_present("open", &path)? else {
            return Ok(None);
        };
        let metadata = handle.metadata().or_cannot("read", &path)?;
        let fault = match () {
            () if !metadata.is_file() => "is not a plain file",
            () if metadata.nlink() > 1 => "is a hard link",
            () if ![0, self.owner.uid].contains(&metadata.uid()) => "belongs to another user",
            () if metadata.uid() != self.owner.uid && metadata.mode() & 0o004 == 0 => ROOT_ONLY,
            () if metadata.len() > MOST_BYTES => "is larger than 32 MiB",
            () => {
                let mut contents = Vec::new();
                (&handle).take(2 * MOST_BYTES).read_to_end(&mut contents).or_cannot("read", &path)?;
                return Ok(Some(Found { contents, metadata, handle }));
            }
        };
        Err(unsafe_path(&path, fault))
    }

    pub fn write(&self, name: &str, file: NewFile<'_>, contents: &[u8]) -> Result<()> {
        self.with_path(name, |place| file.owned_by(self.owner).write(place, contents))
    }

    /// Keeps the mode of the `old` file, and root as its owner, which sshd allows.
    pub fn replace(&self, name: &str, old: Option<&Found>, usual_mode: u32, contents: &[u8]) -> Result<()> {
        let file = NewFile::with_mode(old.map_or(usual_mode, |old| old.mode() | 0o400));
        let owner = if old.is_some_and(|old| old.metadata.uid() == 0) {
            Owner { uid: 0, gid: 0 }
        } else {
            self.owner
        };
        self.with_path(name, |place| file.owned_by(owner).write(place, contents))
    }

    pub fn remove(&self, name: &str) -> Result<bool> {
        self.with_path(name, durable::remove)
    }

    /// Takes away others' right to write a file that needs no rewriting.
    pub fn protect(&self, name: &str, found: &Found) -> Result<()> {
        if found.metadata.mode() & 0o022 == 0 {
            return Ok(());
        }
        found
            .handle
            .set_permissions(Permissions::from_mode(found.mode()))
            .or_cannot("protect", &self.path_of(name))
    }

    pub fn names(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(fd_path(&self.handle)).or_cannot("list", &self.path)?;
        Ok(entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    /// Runs `work` on the file's path under `/proc/self/fd`. Errors name the usual path instead.
    fn with_path<T>(&self, name: &str, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let inside = fd_path(&self.handle);
        let rename =
            |message: &str| message.replace(&*inside.to_string_lossy(), &self.path.to_string_lossy());
        work(&inside.join(name)).map_err(|failure| Failure { message: rename(&failure.message), ..failure })
    }
}

impl Found {
    /// Its mode, without the bits that sshd forbids.
    fn mode(&self) -> u32 {
        self.metadata.mode() & 0o644
    }
}
