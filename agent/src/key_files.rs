//! The files in the minion's `pki_dir`.

use std::fs;
use std::path::PathBuf;

use saltward_base::durable::{self, NewFile};
use saltward_base::{IoContext, Result, text};
use saltward_proto::KeyId;
use saltward_salt::{KeyPair, KeyText, MinionConfig};

pub const PRIVATE: &str = "minion.pem";
pub const PUBLIC: &str = "minion.pub";
pub const MASTER: &str = "minion_master.pub";

pub struct KeyFiles<'a>(pub &'a MinionConfig);

/// What is in `minion.pem` and `minion.pub`.
pub enum Found {
    Nothing,
    /// A pem that holds no key.
    Damaged,
    /// A key that Salt cannot sign in with, since its pub is missing, damaged or another key's.
    Unusable(KeyPair),
    Sound(KeyPair),
}

impl KeyFiles<'_> {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.pki_dir.join(name)
    }

    /// Exactly as Salt would read it.
    pub fn contents(&self, name: &str) -> Result<Option<String>> {
        let path = self.path(name);
        Ok(fs::read(&path)
            .if_present("read", &path)?
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn inspect(&self) -> Result<Found> {
        let Some(pem) = text::read(&self.path(PRIVATE))? else { return Ok(Found::Nothing) };
        let Some(key) = KeyPair::from_pem(&pem)? else { return Ok(Found::Damaged) };
        let public = self.contents(PUBLIC)?.unwrap_or_default();
        let key = key.written_as(&public);
        Ok(if key.public().as_str() == public { Found::Sound(key) } else { Found::Unusable(key) })
    }

    /// The pem goes first: from it the pub can be made again.
    pub fn install(&self, key: &KeyPair) -> Result<()> {
        self.write(PRIVATE, 0o400, key.private_pem()?.expose())?;
        self.write_public(key)
    }

    pub fn write_public(&self, key: &KeyPair) -> Result<()> {
        self.write(PUBLIC, 0o644, key.public().as_str())
    }

    /// Only one is kept: an old private key is a risk as well as a safeguard.
    pub fn keep_as_previous(&self, key: &KeyPair) -> Result<()> {
        self.write(&format!("{PRIVATE}.previous"), 0o400, key.private_pem()?.expose())
    }

    pub fn set_aside(&self, name: &str, reason: &str) -> Result<()> {
        let kept = durable::set_aside(&self.path(name), reason)?;
        tracing::warn!("{name} was {reason}, and is kept as {}", kept.display());
        Ok(())
    }

    /// Whether Salt stored its master's key after this key was made, as it does at its first sign-in.
    pub fn has_signed_in(&self) -> bool {
        let written = |name| self.path(name).metadata().and_then(|file| file.modified()).ok();
        written(PRIVATE).is_some() && written(MASTER) >= written(PRIVATE)
    }

    /// `None` if the minion has yet to learn the master's key. A damaged file is no master's.
    pub fn master_key(&self) -> Result<Option<Option<KeyId>>> {
        Ok(self.contents(MASTER)?.map(|text| KeyText::found(&text).map(|key| key.id())))
    }

    /// Says whether another key was there, with which a running minion cannot have signed in.
    pub fn install_master_key(&self, key: &KeyText) -> Result<bool> {
        let old = self.contents(MASTER)?.map(|text| KeyText::found(&text));
        if old.iter().flatten().any(|old| old.reads_the_same(key)) {
            return Ok(false);
        }
        if old.is_some() {
            self.set_aside(MASTER, "stale")?;
        }
        self.write(MASTER, 0o644, key.as_str()).map(|()| old.is_some())
    }

    fn write(&self, name: &str, mode: u32, contents: &str) -> Result<()> {
        let file = NewFile::with_mode(mode);
        self.0.owner.map_or(file, |owner| file.owned_by(owner)).write(&self.path(name), contents)
    }
}
