//! A backup is a registry file with the deployment's TLS key added, since agents trust no other.

use std::path::Path;

use saltward_base::Result;
use saltward_proto::Secret;

use super::{Mark, Registry};
use crate::model::ListenTime;
use crate::settings::Database;

/// Writes a consistent copy to the new file `path`. It reads over a connection of its own, so no writer waits.
pub fn back_up(file: &Path, database: Option<&Database>, path: &Path, identity_pem: &Secret) -> Result<()> {
    let (source, copy) = (Registry::reader(file, database, 0)?, Registry::in_file(path, 0)?);
    // Whoever keeps the copy syncs it.
    copy.engine.batch(
        "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; CREATE TABLE backed_up_identity (pem TEXT NOT NULL)",
    )?;
    source.copy_into(&copy)?;
    copy.run("INSERT INTO backed_up_identity (pem) VALUES (?1)", &[&identity_pem.expose()])
}

impl Registry {
    /// The TLS key, if this registry is a backup that has just been put in place.
    pub fn backed_up_identity(&self) -> Result<Option<Secret>> {
        let table = "SELECT name FROM sqlite_master WHERE name = 'backed_up_identity'";
        if self.is_shared() || self.value::<String>(table, &[])?.is_none() {
            return Ok(None);
        }
        Ok(self.value::<String>("SELECT pem FROM backed_up_identity", &[])?.map(Secret::from))
    }

    /// Makes a backup the registry in use.
    pub fn forget_backed_up_identity(&self) -> Result<()> {
        self.write_mark(Mark::Restored, Some(ListenTime(0)))?;
        self.write_mark(Mark::EndOfBackup, Some(ListenTime(self.last_seq()?)))?;
        self.engine
            .batch("PRAGMA secure_delete = ON; DROP TABLE backed_up_identity; PRAGMA secure_delete = OFF")
    }
}
