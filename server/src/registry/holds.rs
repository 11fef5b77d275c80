use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use super::engine::upsert;
use super::value::{Record, ToValue};
use super::{Registry, Transaction};
use crate::model::{Hold, ListenTime};
use crate::policy::holds::HoldCounts;

impl Registry {
    pub fn all_holds(&self) -> Result<Vec<Hold>> {
        self.select("holds ORDER BY minion, first_asked", &[])
    }

    pub fn holds(&self, id: &MinionId) -> Result<Vec<Hold>> {
        self.select("holds WHERE minion = ?1 ORDER BY first_asked", &[id])
    }

    pub fn hold(&self, id: &MinionId, key: KeyId) -> Result<Option<Hold>> {
        Ok(self.select("holds WHERE minion = ?1 AND key_id = ?2", &[id, &key])?.pop())
    }

    /// How many holds there are that a new one of `origin` for `id` would join.
    pub fn count_holds(&self, id: &MinionId, origin: &str) -> Result<HoldCounts> {
        let count = |condition: &str, parameters: &[&dyn ToValue]| {
            let count = self.value(&format!("SELECT count(*) FROM holds {condition}"), parameters)?;
            Ok::<u64, saltward_base::Failure>(count.unwrap_or(0))
        };
        Ok(HoldCounts {
            own_for_id: count("WHERE minion = ?1 AND origin = ?2", &[id, &origin])?,
            for_id: count("WHERE minion = ?1", &[id])?,
            own: count("WHERE origin = ?1", &[&origin])?,
            all: count("", &[])?,
        })
    }
}

impl Transaction<'_> {
    pub fn save_hold(&self, hold: &Hold) -> Result<()> {
        self.run(once!(upsert("holds", "minion, key_id", Hold::columns())), &[hold])
    }

    pub fn drop_hold(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        self.changes("DELETE FROM holds WHERE minion = ?1 AND key_id = ?2", &[id, &key])
    }

    pub fn drop_holds(&self, id: &MinionId) -> Result<bool> {
        self.changes("DELETE FROM holds WHERE minion = ?1", &[id])
    }

    pub fn expire_holds(&self, last_asked_before: ListenTime) -> Result<()> {
        self.run("DELETE FROM holds WHERE last_asked < ?1", &[&last_asked_before])
    }
}
