//! The masters' own keys, and their changes.

use saltward_base::Result;
use saltward_proto::KeyId;

use super::engine::{insert, upsert};
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{Master, MasterKeyChange, MasterKeyRecord, Seq};

impl Registry {
    /// A master that has been forgotten keeps its row until a server has compared that key with those that remain.
    pub fn master_keys(&self) -> Result<Vec<MasterKeyRecord>> {
        self.select("master_keys ORDER BY master", &[])
    }

    /// The key that `master` was last known to use. It is not known to use any for a moment after each of its starts.
    pub fn last_key_of(&self, master: &Master) -> Result<Option<KeyId>> {
        match master.presence.master_key {
            Some(key) => Ok(Some(key)),
            None => self.value("SELECT key_id FROM master_keys WHERE master = ?1", &[&master.number]),
        }
    }

    pub fn last_master_key_change(&self) -> Result<Option<MasterKeyChange>> {
        Ok(self.select("master_key_changes ORDER BY seq DESC LIMIT 1", &[])?.pop())
    }

    /// The place in the log of the last change, or zero if there has been none.
    pub fn last_master_key_change_seq(&self) -> Result<Seq> {
        Ok(self.value("SELECT seq FROM master_key_changes ORDER BY seq DESC LIMIT 1", &[])?.unwrap_or(0))
    }
}

impl Transaction<'_> {
    pub fn save_master_key(&self, record: &MasterKeyRecord) -> Result<()> {
        self.run(&upsert("master_keys", "master", MasterKeyRecord::columns()), &[record])
    }

    pub fn forget_master_key(&self, master: u64) -> Result<()> {
        self.run("DELETE FROM master_keys WHERE master = ?1", &[&master])
    }

    pub fn save_master_key_change(&self, change: &MasterKeyChange) -> Result<()> {
        self.run(&insert("master_key_changes", MasterKeyChange::columns()), &[change])
    }
}
