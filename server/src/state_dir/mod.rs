//! The server's state folder, and the registry and the socket that it leads to.

mod identity;
pub mod last_master;
mod socket;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use identity::IdentityFile;
use saltward_base::durable::{self, Lock, NewFile, Owner};
use saltward_base::{IoContext, Kind, Result, text};
use saltward_proto::Secret;
pub use socket::Socket;

use crate::registry::{self, Mark, Registry};
use crate::settings::{Database, Settings};

pub const REGISTRY: &str = "registry.db";

/// Holds this master's number, by which a shared registry knows it.
const MASTER_ID: &str = "master-id";

/// No other process uses the folder while this exists.
pub struct StateDir {
    path: PathBuf,
    _lock: Lock,
}

impl StateDir {
    pub async fn lock(path: &Path) -> Result<Self> {
        durable::make_folder(path, 0o700)?;
        // A command that a killed server was just starting holds its lock for a moment longer.
        let lock = tokio::time::timeout(Duration::from_secs(2), Lock::wait_for(path)).await;
        let _lock = lock.map_err(|_| {
            Kind::Failed
                .because("already-running", format_args!("another server is using {}", path.display()))
                .next("Stop it first.")
        })??;
        durable::sweep_staged(path);
        Ok(Self { path: path.to_owned(), _lock })
    }

    pub fn identity_file(&self, settings: &Settings) -> PathBuf {
        settings.identity_file.clone().unwrap_or_else(|| self.path.join("identity.pem"))
    }

    /// Refuses whichever registry would leave the real one behind unnoticed.
    pub fn registry(&self, database: Option<&Database>) -> Result<Registry> {
        let Some(database) = database else {
            let file = self.file()?;
            return match file.mark(Mark::Migrated)? {
                None => Ok(file),
                Some(_) => Err(Kind::Config
                    .because("registry-migrated", "this registry was moved to PostgreSQL")
                    .next("Set database in server.toml.")),
            };
        };
        let file = self.path.join(REGISTRY).exists().then(|| self.file()).transpose()?;
        let shared = Registry::in_postgres(database, self.master_number(file.as_ref())?)?;
        if let Some(file) = file
            && shared.masters().is_empty()
            && file.last_seq()? > 0
        {
            return Err(Kind::Config
                .because(
                    "not-migrated",
                    format_args!("the database is empty, but {} is not", self.path.join(REGISTRY).display()),
                )
                .next("Run saltward migrate, or move that file away to start afresh."));
        }
        Ok(shared)
    }

    /// Copies the registry's file to `database`. Returns how many rows that was, or `None` if it was done before.
    pub fn migrate(&self, database: &Database, settings: &Settings) -> Result<Option<usize>> {
        let path = self.path.join(REGISTRY);
        if !path.exists() {
            return Err(Kind::Config
                .because("no-registry", format_args!("{} does not exist", path.display()))
                .next("Check --state-dir. A new deployment needs only the database setting."));
        }
        let file = self.file()?;
        // The file may be a backup, whose TLS key stays on this host.
        if file.backed_up_identity()?.is_some() {
            let (path, owner) = (self.identity_file(settings), Owner::of(&self.path)?);
            IdentityFile::load_or_make(&path, &file)?;
            std::os::unix::fs::chown(&path, Some(owner.uid), None).or_cannot("change the owner of", &path)?;
        }
        let shared = Registry::in_postgres(database, self.master_number(Some(&file))?)?;
        let copied = if shared.masters().is_empty() {
            file.set_migrated(false)?;
            Some(file.copy_into(&shared)?)
        } else if shared.continues(&file)? {
            None
        } else {
            return Err(Kind::Refused
                .because("database-in-use", "that database holds another registry, and two cannot be merged")
                .next("Name an empty database. To join that one instead, set database in server.toml."));
        };
        file.set_migrated(true).map(|()| copied)
    }

    /// The bytes of a backup of the registry that a server has open in `folder`.
    pub fn back_up(folder: &Path, database: Option<&Database>, identity_pem: &Secret) -> Result<Vec<u8>> {
        let staging =
            tempfile::Builder::new().prefix(".saltward-").tempdir_in(folder).or_cannot("write to", folder)?;
        let copy = staging.path().join(REGISTRY);
        registry::back_up(&folder.join(REGISTRY), database, &copy, identity_pem)?;
        std::fs::read(&copy).or_cannot("read", &copy)
    }

    fn file(&self) -> Result<Registry> {
        let registry =
            Registry::in_file(&self.path.join(REGISTRY), self.stored_number()?.unwrap_or_else(new_number))?;
        // Where a backup of several masters is restored, the next start must be the same one of them.
        if registry.masters().len() > 1 {
            self.master_number(Some(&registry))?;
        }
        Ok(registry)
    }

    fn master_number(&self, file: Option<&Registry>) -> Result<u64> {
        let stored = self.stored_number()?;
        let number = file.map(|file| file.master).or(stored).unwrap_or_else(new_number);
        if stored != Some(number) {
            let file = NewFile::with_mode(0o644).owned_by(Owner::of(&self.path)?);
            file.write(&self.path.join(MASTER_ID), format!("{number}\n"))?;
        }
        Ok(number)
    }

    fn stored_number(&self) -> Result<Option<u64>> {
        let number = text::read(&self.path.join(MASTER_ID))?.and_then(|text| text.trim().parse::<i64>().ok());
        Ok(number.and_then(|number| number.try_into().ok()))
    }
}

fn new_number() -> u64 {
    rand::random::<u64>() >> 2
}
