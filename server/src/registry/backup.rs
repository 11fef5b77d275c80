//! A backup is the registry's file with the deployment's TLS key added, since agents trust no other.

use std::path::Path;

use saltward_base::Result;
use saltward_proto::Secret;

use super::Registry;
use super::sqlite::Sqlite;

impl Registry {
    /// Writes a consistent copy into the empty file at `path`.
    pub fn back_up(&self, path: &Path, identity_pem: &Secret) -> Result<()> {
        self.run("VACUUM INTO ?1", &[&path.to_string_lossy().as_ref()])?;
        let copy = Sqlite::open(path)?;
        copy.batch(
            "PRAGMA journal_mode = DELETE; CREATE TABLE IF NOT EXISTS backed_up_identity (pem TEXT NOT NULL)",
        )?;
        copy.execute("INSERT INTO backed_up_identity VALUES (?1)", &[&identity_pem.expose()]).map(drop)
    }

    /// The TLS key, if this registry is a backup that has just been put in place.
    pub fn backed_up_identity(&self) -> Result<Option<Secret>> {
        if self
            .value::<String>("SELECT name FROM sqlite_master WHERE name = 'backed_up_identity'", &[])?
            .is_none()
        {
            return Ok(None);
        }
        Ok(self.value::<String>("SELECT pem FROM backed_up_identity", &[])?.map(Secret::from))
    }

    pub fn forget_backed_up_identity(&self) -> Result<()> {
        self.engine.batch(
            "PRAGMA secure_delete = ON; DROP TABLE IF EXISTS backed_up_identity; PRAGMA secure_delete = OFF",
        )
    }
}
