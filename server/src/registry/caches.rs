//! The ids whose last machine's data has yet to go from the cache of this server's master.

use saltward_base::{Failure, Result};
use saltward_proto::MinionId;

use super::engine::upsert;
use super::{Registry, Transaction};
use crate::model::StaleCache;

impl Registry {
    pub fn stale_cache(&self, id: &MinionId) -> Result<Option<StaleCache>> {
        Ok(self.select("stale_caches WHERE store = ?1 AND minion = ?2", &[&self.store, id])?.pop())
    }

    pub fn untried_caches(&self) -> Result<Vec<StaleCache>> {
        self.select("stale_caches WHERE store = ?1 AND failure IS NULL", &[&self.store])
    }

    pub fn failed_caches(&self) -> Result<Vec<StaleCache>> {
        self.select("stale_caches WHERE store = ?1 AND failure IS NOT NULL ORDER BY minion", &[&self.store])
    }
}

impl Transaction<'_> {
    pub fn add_stale_cache(&self, id: &MinionId, failure: Option<Failure>) -> Result<()> {
        let sql = once!(upsert("stale_caches", "store, minion", "store, minion, owed, failure"));
        self.run(sql, &[&self.store, id, &self.last_seq()?, &failure])
    }

    /// Records how a try went, unless another machine of that id has gone since it began.
    pub fn note_cache_tried(&self, cache: &StaleCache) -> Result<()> {
        let (same, store) = ("store = ?1 AND minion = ?2 AND owed = ?3", &self.store);
        match cache.failure {
            Some(_) => {
                self.run(&format!("UPDATE stale_caches SET failure = ?4 WHERE {same}"), &[store, cache])
            }
            None => self
                .run(&format!("DELETE FROM stale_caches WHERE {same}"), &[store, &cache.minion, &cache.owed]),
        }
    }
}
