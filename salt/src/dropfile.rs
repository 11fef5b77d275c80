//! The file that asks a master to rotate its AES key.

use std::path::{Path, PathBuf};

use saltward_base::Result;
use saltward_base::durable::{self, NewFile};

use crate::MasterConfig;

/// `cachedir/.dfn`. The master removes it when it rotates its AES key. A wrong one stays, and blocks every
/// later AES rotation.
#[derive(Debug)]
pub struct Dropfile<'a> {
    master: &'a MasterConfig,
    path: PathBuf,
}

impl<'a> Dropfile<'a> {
    pub fn of(master: &'a MasterConfig) -> Self {
        Self { master, path: master.cache_dir.join(".dfn") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_waiting(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    /// Salt takes it only with exactly this mode and, from 3007, exactly its own id.
    pub fn place(&self, master_id: &str) -> Result<()> {
        NewFile::with_mode(0o400).owned_by(self.master.owner()?).write(&self.path, master_id)
    }

    pub fn withdraw(&self) -> Result<()> {
        durable::remove(&self.path).map(drop)
    }
}
