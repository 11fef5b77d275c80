//! The machines that have been asked for a new key.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::engine::upsert;
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{KeyRotation, ListenTime};

impl Registry {
    pub fn key_rotations(&self) -> Result<Vec<KeyRotation>> {
        self.select("key_rotations ORDER BY minion", &[])
    }

    pub fn has_key_rotations(&self) -> Result<bool> {
        Ok(self.value::<MinionId>("SELECT minion FROM key_rotations LIMIT 1", &[])?.is_some())
    }

    pub fn key_rotation(&self, id: &MinionId) -> Result<Option<KeyRotation>> {
        Ok(self.select("key_rotations WHERE minion = ?1", &[id])?.pop())
    }
}

impl Transaction<'_> {
    pub fn save_key_rotation(&self, rotation: &KeyRotation) -> Result<()> {
        self.run(once!(upsert("key_rotations", "minion", KeyRotation::columns())), &[rotation])
    }

    pub fn drop_key_rotation(&self, id: &MinionId) -> Result<()> {
        self.run("DELETE FROM key_rotations WHERE minion = ?1", &[id])
    }

    /// Drops those whose key has gone and cannot come back by itself. Says whether there may be more.
    pub fn forget_key_rotations(&self, asked_before: ListenTime, most: usize) -> Result<bool> {
        let sql = "DELETE FROM key_rotations WHERE minion IN (SELECT asked.minion FROM key_rotations AS asked \
            JOIN incarnations ON id = incarnation WHERE asked_at < ?1 \
            AND ending NOT IN ('silent', 'pruned', 'gone') LIMIT ?2)";
        self.changes(sql, &[&asked_before, &(most as u64)])
    }
}
