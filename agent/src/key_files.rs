//! The files in the minion's `pki_dir`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use nix::unistd::Uid;
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{IoContext, Result, text};
use saltward_proto::KeyId;
use saltward_proto::messages::Terms;
use saltward_salt::{KeyPair, KeyText, MinionConfig};

use crate::private_pem::PrivatePem;

pub const PRIVATE: &str = "minion.pem";
pub const PUBLIC: &str = "minion.pub";
pub const PREVIOUS: &str = "minion.pem.previous";
pub const MASTER: &str = "minion_master.pub";
pub const SYNDIC_MASTER: &str = "syndic_master.pub";

/// The config folders of the minions whose agents use this key folder.
const CONFIG_DIRS_FILE: &str = "saltward-minions.json";

const GROUP_READS: u32 = 0o040;

pub struct KeyFiles<'a>(pub &'a MinionConfig);

/// What is in `minion.pem` and `minion.pub`.
pub enum Found {
    Nothing,
    /// A pem that holds no key, or several of which none is known to be the minion's.
    Damaged,
    /// A key that Salt cannot be relied on to sign in with: it may not load it from the pem, or the pub is
    /// missing or plainly another key's.
    Unusable(KeyPair),
    /// A key whose pub is not a plain key, such as one with a comment. Salt may well sign in with that text,
    /// but the server refuses it.
    OddPublic(KeyPair),
    Valid(KeyPair),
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

    /// With the line ends that Salt gives a public key before it compares or sends it.
    pub fn public_text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.contents(name)?.map(|text| text.replace("\r\n", "\n").replace('\r', "\n")))
    }

    pub fn inspect(&self) -> Result<Found> {
        let Some(pem) = text::read(&self.path(PRIVATE))? else { return Ok(Found::Nothing) };
        let public = self.contents(PUBLIC)?.unwrap_or_default();
        let Some(key) = PrivatePem::new(&pem).key(&public)? else { return Ok(Found::Damaged) };
        let key = key.written_as(&public);
        Ok(if !self.has_loadable_pem() {
            Found::Unusable(key)
        } else if key.public().as_str() == public {
            Found::Valid(key)
        } else if self.has_odd_public() {
            Found::OddPublic(key)
        } else {
            Found::Unusable(key)
        })
    }

    fn has_loadable_pem(&self) -> bool {
        fs::read_to_string(self.path(PRIVATE)).is_ok_and(|pem| PrivatePem::new(&pem).is_loadable())
    }

    fn has_odd_public(&self) -> bool {
        let public = self.contents(PUBLIC).ok().flatten();
        public.as_deref().and_then(KeyText::found).is_some_and(|text| !text.is_plain())
    }

    /// Rewrites the files that Salt cannot use, for a key that is [`Found::Unusable`] or [`Found::OddPublic`].
    pub fn rewrite(&self, key: &KeyPair) -> Result<()> {
        if self.has_loadable_pem() {
            self.write_public(key)?;
            tracing::warn!("made minion.pub again from minion.pem");
            return Ok(());
        }
        if self.contents(PRIVATE)?.is_some_and(|pem| !PrivatePem::new(&pem).is_clear()) {
            self.set_aside(PRIVATE, "ambiguous")?;
        }
        self.put(PRIVATE, key.private_pem()?.expose())?;
        tracing::warn!("wrote minion.pem again, in a form that Salt can load");
        // The master may accept exactly that text.
        if self.has_odd_public() { Ok(()) } else { self.write_public(key) }
    }

    /// The pem goes first: from it the pub can be made again.
    pub fn install(&self, key: &KeyPair) -> Result<()> {
        self.put(PRIVATE, key.private_pem()?.expose())?;
        self.write_public(key)
    }

    pub fn write_public(&self, key: &KeyPair) -> Result<()> {
        self.put(PUBLIC, key.public().as_str())
    }

    pub fn previous(&self) -> Option<KeyPair> {
        KeyPair::from_pem(&self.contents(PREVIOUS).ok()??).ok()?
    }

    /// Salt does not sync a pair that it makes. Some read-only file systems cannot sync, and have no need to.
    pub fn sync(&self) {
        for path in [self.path(PRIVATE), self.path(PUBLIC), self.0.pki_dir.clone()] {
            fs::File::open(path).and_then(|file| file.sync_all()).ok();
        }
    }

    pub fn set_aside(&self, name: &str, reason: &str) -> Result<()> {
        let kept = durable::set_aside(&self.path(name), reason)?;
        tracing::warn!("{name} was {reason}, and is kept as {}", kept.display());
        Ok(())
    }

    /// Lets another agent find this minion while it is stopped, wherever its config is.
    pub fn record_config_dir(&self) -> Result<()> {
        let mut config_dirs = self.recorded_config_dirs();
        if config_dirs.contains(&self.0.config_dir) {
            return Ok(());
        }
        config_dirs.push(self.0.config_dir.clone());
        serde_json::to_string(&config_dirs).map_or(Ok(()), |json| self.write(CONFIG_DIRS_FILE, &json))
    }

    /// Only a hint of where to look: each may have moved to another key folder since.
    pub fn recorded_config_dirs(&self) -> Vec<PathBuf> {
        let json = self.contents(CONFIG_DIRS_FILE).ok().flatten().unwrap_or_default();
        let config_dirs: Vec<PathBuf> = serde_json::from_str(&json).unwrap_or_default();
        config_dirs.into_iter().filter(|folder| folder.is_dir()).collect()
    }

    /// Whether Salt stored its master's key after this key was made, as it does at its first sign-in.
    pub fn has_signed_in(&self) -> bool {
        self.written(PRIVATE).is_some() && self.written(MASTER) >= self.written(PRIVATE)
    }

    /// The same, except for files that were written within one tick of the clock.
    pub fn has_surely_signed_in(&self) -> bool {
        self.written(PRIVATE).is_some() && self.written(MASTER) > self.written(PRIVATE)
    }

    pub fn written(&self, name: &str) -> Option<SystemTime> {
        self.path(name).metadata().and_then(|file| file.modified()).ok()
    }

    pub fn key_in(&self, name: &str) -> Option<KeyId> {
        KeyText::found(&self.contents(name).ok()??).map(|key| key.id())
    }

    pub fn minion_trusts(&self, terms: &Terms) -> bool {
        self.key_in(MASTER).is_some_and(|key| terms.keys.contains(&key))
    }

    pub fn syndic_trusts(&self, terms: &Terms) -> bool {
        self.key_in(SYNDIC_MASTER).is_some_and(|key| terms.keys.contains(&key))
    }

    /// Says whether another key was there, with which a running minion cannot have signed in.
    pub fn install_master_key(&self, key: &KeyText) -> Result<bool> {
        let old = self.public_text(MASTER)?.map(|text| KeyText::found(&text));
        if old.iter().flatten().any(|old| old.reads_the_same(key)) {
            return Ok(false);
        }
        if old.is_some() {
            self.set_aside(MASTER, "stale")?;
        }
        self.write(MASTER, key.as_str()).map(|()| old.is_some())
    }

    /// Whoever could read the old key can read the new, since a syndic may run as another user than its minion.
    pub fn write(&self, name: &str, contents: &str) -> Result<()> {
        let mode = if name.starts_with(PRIVATE) { 0o400 } else { 0o644 };
        let old = self.path(PRIVATE).metadata().ok().filter(|_| Uid::effective().is_root());
        let file = match &old {
            Some(old) if old.mode() & GROUP_READS != 0 => {
                NewFile::with_mode(mode | GROUP_READS).in_group(old.gid())
            }
            _ => NewFile::with_mode(mode),
        };
        let minions = self.0.owner.filter(|owner| owner.uid != 0);
        let owner = minions.or(old.map(|old| Owner { uid: old.uid(), gid: old.gid() }));
        owner.map_or(file, |owner| file.owned_by(owner)).write(&self.path(name), contents)
    }
}
