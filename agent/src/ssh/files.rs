//! This machine's SSH files: the keys that it publishes, and the blocks that it keeps.

use std::path::{Path, PathBuf};

use nix::unistd::User;
use saltward_base::durable::{NewFile, Owner};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::ssh::{Keys, Member, SshKey, UserName};
use ssh_key::{Algorithm, LineEnding, PrivateKey};

use super::block;
use super::folder::Folder;
use crate::settings::{SshSettings, SshUser};

const PRIVATE: &str = "id_ed25519";
const PUBLIC: &str = "id_ed25519.pub";
const AUTHORIZED: &str = "authorized_keys";

/// The comment of the keys that the agent makes, by which `seal` knows them.
const OWN_COMMENT: &str = "made by saltward-agent";

/// Each file is handled separately, so that one user's fault does not block the others.
pub struct Files<'a> {
    settings: &'a SshSettings,
    pub faults: Vec<Failure>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Write,
    /// Remove the block, and make no folder for that.
    Clear,
    /// Only check that the block could be changed.
    Check,
}

impl<'a> Files<'a> {
    pub fn new(settings: &'a SshSettings) -> Self {
        Self { settings, faults: Vec::new() }
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let users = self.settings.users.iter().filter_map(|(name, user)| Some(locate(name, user).ok()?.0));
        let known_hosts = self.settings.known_hosts.as_deref().and_then(Path::parent).map(Path::to_owned);
        users.chain(self.settings.host_keys.clone()).chain(known_hosts).collect()
    }

    /// Makes the user keys that are missing. What cannot be read stays as it was in `last`.
    pub fn keys(&mut self, last: &Keys) -> Keys {
        let host = self.settings.host_keys.as_deref().map(host_keys).transpose();
        let mut keys = Keys {
            host: self.record_fault(host).map_or_else(|| last.host.clone(), Option::unwrap_or_default),
            ..Keys::default()
        };
        for (name, user) in &self.settings.users {
            let key = self.record_fault(user_folder(name, user).and_then(|folder| user_key(&folder)));
            keys.users.extend(key.or_else(|| last.users.get(name).cloned()).map(|key| (name.clone(), key)));
        }
        keys
    }

    pub fn write_blocks(&mut self, members: &[&Member]) {
        self.each_block(members, Mode::Write);
    }

    pub fn clear_blocks(&mut self) {
        self.each_block(&[], Mode::Clear);
    }

    /// Looks for faults, and makes no key.
    pub fn check(&mut self) {
        for (name, user) in &self.settings.users {
            let Some(Some(folder)) = self.record_fault(existing_user_folder(name, user)) else { continue };
            if self.record_fault(folder.read(PRIVATE)).flatten().is_some() {
                self.record_fault(user_key(&folder));
            }
        }
        self.each_block(&[], Mode::Check);
    }

    fn each_block(&mut self, members: &[&Member], mode: Mode) {
        for (name, user) in &self.settings.users {
            let lines: Vec<_> =
                members.iter().filter_map(|member| member.authorized_keys_line(name)).collect();
            let folder = match mode {
                Mode::Write => user_folder(name, user).map(Some),
                Mode::Clear | Mode::Check => existing_user_folder(name, user),
            };
            self.record_fault(folder.and_then(|folder| {
                folder.map_or(Ok(()), |folder| update_block(&folder, AUTHORIZED, 0o600, &lines, mode))
            }));
        }
        if let Some(path) = &self.settings.known_hosts {
            let lines: Vec<_> = members.iter().flat_map(|member| member.known_hosts_lines()).collect();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            self.record_fault(
                Folder::open(path.parent().unwrap_or(path))
                    .and_then(|folder| update_block(&folder, &name, 0o644, &lines, mode)),
            );
        }
    }

    /// Removes the keys that the agent made, which every copy of an image would otherwise share.
    pub fn remove_own_keys(&self) -> Result<Vec<PathBuf>> {
        let mut removed = Vec::new();
        for (name, user) in &self.settings.users {
            let Some(folder) = existing_user_folder(name, user)? else { continue };
            let key = folder.read(PRIVATE)?.and_then(|found| PrivateKey::from_openssh(found.contents).ok());
            if key.is_some_and(|key| key.comment().as_bytes() == OWN_COMMENT.as_bytes()) {
                for name in [PUBLIC, PRIVATE] {
                    removed.extend(folder.remove(name)?.then(|| folder.path_of(name)));
                }
            }
        }
        Ok(removed)
    }

    fn record_fault<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .map_err(|failure| self.faults.extend((!self.faults.contains(&failure)).then_some(failure)))
            .ok()
    }
}

fn locate(name: &UserName, settings: &SshUser) -> Result<(PathBuf, Owner)> {
    let user = User::from_name(&name.to_string()).ok().flatten().ok_or_else(|| {
        Kind::Config
            .because("ssh-no-user", format_args!("agent.toml lists the user {name}, who does not exist"))
            .next("Create that user.")
    })?;
    Ok((
        settings.dir.clone().unwrap_or_else(|| user.dir.join(".ssh")),
        Owner { uid: user.uid.into(), gid: user.gid.into() },
    ))
}

fn user_folder(name: &UserName, settings: &SshUser) -> Result<Folder> {
    locate(name, settings).and_then(|(path, owner)| Folder::prepare_for_user(&path, owner))
}

fn existing_user_folder(name: &UserName, settings: &SshUser) -> Result<Option<Folder>> {
    let (path, owner) = locate(name, settings)?;
    path.symlink_metadata().ok().map(|_| Folder::open_for_user(&path, owner)).transpose()
}

/// Keys of a kind that is no longer safe, such as DSA, are skipped.
fn host_keys(path: &Path) -> Result<std::collections::BTreeSet<SshKey>> {
    let names = Folder::open(path)?
        .names()?
        .into_iter()
        .filter(|name| name.starts_with("ssh_host_") && name.ends_with("_key.pub"));
    // These are root's own files, and often links into a volume that outlives the machine.
    let texts: Vec<_> =
        names.map(|name| saltward_base::text::read(&path.join(name))).collect::<Result<_>>()?;
    Ok(texts.into_iter().flatten().filter_map(|text| text.parse().ok()).collect())
}

/// The private file comes first, since a `.pub` may be stale. Even an encrypted one shows its public key.
fn user_key(folder: &Folder) -> Result<SshKey> {
    let unusable = |name, cause: &dyn std::fmt::Display| {
        Kind::Failed
            .because(
                "ssh-bad-key",
                format_args!("{} cannot be used: {cause}", folder.path_of(name).display()),
            )
            .next("saltward never replaces a key. Fix it, or move it away to have a new one made.")
    };
    let text = |name| {
        Ok::<_, Failure>(
            folder
                .read(name)?
                .and_then(|found| saltward_base::text::read_from(found.contents.as_slice()).ok()),
        )
    };
    let (private, mut public) = (text(PRIVATE)?, text(PUBLIC)?);
    // A user who deletes a key that the agent made gets a new one. Any other `.pub` without a private file
    // may belong to a hardware key.
    if private.is_none() && public.take_if(|public| public.trim_end().ends_with(OWN_COMMENT)).is_some() {
        folder.remove(PUBLIC)?;
    }
    let key = match (private.map(|text| PrivateKey::from_openssh(text.trim())), &public) {
        (Some(Ok(key)), _) => key,
        (_, Some(public)) => return public.parse().map_err(|cause| unusable(PUBLIC, &cause)),
        (Some(Err(error)), None) => return Err(unusable(PRIVATE, &error)),
        (None, None) => {
            let mut key = PrivateKey::random(&mut rand::rng(), Algorithm::Ed25519)
                .map_err(|error| unusable(PRIVATE, &error))?;
            key.set_comment(OWN_COMMENT);
            let pem = key.to_openssh(LineEnding::LF).map_err(|error| unusable(PRIVATE, &error))?;
            folder.write(PRIVATE, NewFile::with_mode(0o600).only_if_absent(), pem.as_bytes())?;
            tracing::info!("made {}", folder.path_of(PRIVATE).display());
            key
        }
    };
    let bare = SshKey::new(key.public_key()).map_err(|cause| unusable(PRIVATE, &cause))?;
    if public.is_none() && key.comment().as_bytes() == OWN_COMMENT.as_bytes() {
        folder.write(
            PUBLIC,
            NewFile::with_mode(0o644).only_if_absent(),
            format!("{bare} {OWN_COMMENT}\n").as_bytes(),
        )?;
    }
    Ok(bare)
}

fn update_block(folder: &Folder, name: &str, usual_mode: u32, lines: &[String], mode: Mode) -> Result<()> {
    let found = folder.read(name)?;
    let old = found.as_ref().map_or(&[][..], |found| &found.contents);
    let new = block::replace(old, lines).map_err(|fault| {
        Kind::Failed
            .because(
                "ssh-damaged-block",
                format_args!("{} is not kept up to date: {fault}", folder.path_of(name).display()),
            )
            .next("Delete saltward's block there, with both of its markers, and the agent writes it again.")
    })?;
    match &found {
        _ if mode == Mode::Check => Ok(()),
        Some(found) if new == old => folder.protect(name, found),
        None if new.is_empty() => Ok(()),
        _ => folder.replace(name, found.as_ref(), usual_mode, &new),
    }
}
