//! The ids whose last machine's data has yet to go from the cache of this server's master.

use saltward_base::{Failure, Result};
use saltward_proto::MinionId;

use super::Registry;
use super::value::{Json, ToValue};
use crate::model::StaleCache;

impl Registry {
    fn stale_caches_where(&self, condition: &str, more: &[&dyn ToValue]) -> Result<Vec<StaleCache>> {
        let sql = format!("SELECT minion, owed, failure FROM stale_caches WHERE store = ?1 AND {condition}");
        self.rows(&sql, &[&[&self.store as &dyn ToValue], more].concat(), |row| {
            let (minion, owed, failure) = (row.take()?, row.take()?, row.take::<Option<Json<_>>>()?);
            Ok(StaleCache { minion, owed, failure: failure.map(|failure| failure.0) })
        })
    }

    pub fn stale_cache(&self, id: &MinionId) -> Result<Option<StaleCache>> {
        Ok(self.stale_caches_where("minion = ?2", &[id])?.pop())
    }

    pub fn untried_caches(&self) -> Result<Vec<StaleCache>> {
        self.stale_caches_where("failure IS NULL", &[])
    }

    pub fn failed_caches(&self) -> Result<Vec<StaleCache>> {
        self.stale_caches_where("failure IS NOT NULL ORDER BY minion", &[])
    }

    pub fn add_stale_cache(&self, id: &MinionId, failure: Option<&Failure>) -> Result<()> {
        self.run(
            "INSERT INTO stale_caches (store, minion, owed, failure) VALUES (?1, ?2, ?3, ?4) \
             ON CONFLICT (store, minion) DO UPDATE SET owed = ?3, failure = ?4",
            &[&self.store, id, &self.last_seq()?, &failure.map(Json)],
        )
    }

    /// Records how a try went, unless another machine of that id has gone since it began.
    pub fn note_cache_tried(&self, cache: &StaleCache) -> Result<()> {
        let (StaleCache { minion, owed, failure }, same) =
            (cache, "store = ?1 AND minion = ?2 AND owed = ?3");
        match failure {
            Some(failure) => self.run(
                &format!("UPDATE stale_caches SET failure = ?4 WHERE {same}"),
                &[&self.store, minion, owed, &Json(failure)],
            ),
            None => self.run(&format!("DELETE FROM stale_caches WHERE {same}"), &[&self.store, minion, owed]),
        }
    }
}
