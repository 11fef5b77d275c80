//! A backup is a registry file with the deployment's TLS key added, since agents trust no other.

use std::path::Path;

use saltward_base::Result;
use saltward_proto::Secret;

use super::Registry;

impl Registry {
    /// Writes a consistent copy into the empty file at `path`.
    pub fn back_up(&self, path: &Path, identity_pem: &Secret) -> Result<()> {
        let copy = Self::in_file(path, self.master)?;
        copy.engine
            .batch("PRAGMA journal_mode = DELETE; CREATE TABLE backed_up_identity (pem TEXT NOT NULL)")?;
        self.copy_into(&copy)?;
        copy.run("INSERT INTO backed_up_identity VALUES (?1)", &[&identity_pem.expose()])
    }

    /// The TLS key, if this registry is a backup that has just been put in place.
    pub fn backed_up_identity(&self) -> Result<Option<Secret>> {
        let table = "SELECT name FROM sqlite_master WHERE name = 'backed_up_identity'";
        if self.is_shared() || self.value::<String>(table, &[])?.is_none() {
            return Ok(None);
        }
        Ok(self.value::<String>("SELECT pem FROM backed_up_identity", &[])?.map(Secret::from))
    }

    pub fn forget_backed_up_identity(&self) -> Result<()> {
        self.engine
            .batch("PRAGMA secure_delete = ON; DROP TABLE backed_up_identity; PRAGMA secure_delete = OFF")
    }
}
