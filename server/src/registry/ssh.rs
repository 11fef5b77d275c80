//! What machines have published, and what each pool has been told.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{MinionId, PoolName};

use super::Registry;
use super::value::{Json, Row, ToValue};
use crate::model::{Publication, Share};

impl Registry {
    pub fn publication(&self, incarnation: &str) -> Result<Option<Publication>> {
        let sql = "SELECT keys, source, source_is_own FROM ssh_keys WHERE incarnation = ?1";
        let read = |row: &mut Row| {
            let Json(keys) = row.take()?;
            Ok(Publication { keys, source: row.take()?, source_is_own: row.take()? })
        };
        Ok(self.rows(sql, &[&incarnation], read)?.pop())
    }

    pub fn save_publication(&self, incarnation: &str, publication: &Publication) -> Result<()> {
        let Publication { keys, source, source_is_own } = publication;
        self.run(
            "INSERT INTO ssh_keys (incarnation, keys, source, source_is_own) VALUES (?1, ?2, ?3, ?4) \
             ON CONFLICT (incarnation) DO UPDATE SET keys = ?2, source = ?3, source_is_own = ?4",
            &[&incarnation, &Json(keys), source, source_is_own],
        )
    }

    /// The ids whose current incarnations have published.
    pub fn publishers(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM ssh_keys JOIN incarnations ON id = incarnation WHERE ending IS NULL ORDER BY minion", &[])
    }

    /// Up to two of those that published from `source`: enough to tell whether it is one machine's.
    pub fn publishers_at(&self, source: IpAddr) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM ssh_keys JOIN incarnations ON id = incarnation WHERE source = ?1 AND ssh_keys.ended_at IS NULL AND ending IS NULL LIMIT 2", &[&source])
    }

    /// Where the last two incarnations of `id` published from.
    pub fn sources_of(&self, id: &MinionId) -> Result<Vec<IpAddr>> {
        self.values(
            "SELECT DISTINCT source FROM ssh_keys WHERE source IS NOT NULL \
            AND incarnation IN (SELECT id FROM incarnations WHERE minion = ?1 ORDER BY began DESC LIMIT 2)",
            &[id],
        )
    }

    fn shares_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Share>> {
        let sql = format!("SELECT minion, key_id, pool, stamp, member FROM ssh_shares WHERE {condition}");
        self.rows(&sql, parameters, |row| {
            let (id, key, pool, stamp) = (row.take()?, row.take()?, row.take()?, row.take()?);
            let member = row.take::<Option<Json<_>>>()?.map(|member| Arc::new(member.0));
            Ok(Share { id, key, pool, stamp, member })
        })
    }

    pub fn shares_after(&self, stamp: u64) -> Result<Vec<Share>> {
        self.shares_where("stamp > ?1", &[&stamp])
    }

    pub fn trusted_shares(&self, id: &MinionId) -> Result<Vec<Share>> {
        self.shares_where("minion = ?1 AND member IS NOT NULL", &[id])
    }

    pub fn last_stamp(&self) -> Result<u64> {
        Ok(self.value("SELECT stamp FROM ssh_shares ORDER BY stamp DESC LIMIT 1", &[])?.unwrap_or(0))
    }

    /// Forgets some of what was published by machines that went before `cutoff`, and the news of their
    /// going. Says whether there may be more.
    pub fn forget_old_ssh_rows(&self, cutoff: Timestamp, most: usize) -> Result<bool> {
        let (most, stamp) = (most as u64, u64::try_from(cutoff.as_millisecond()).unwrap_or(0));
        // The last row stays, since the next stamp is worked out from it.
        let old = self.shares_where(
            "member IS NULL AND stamp < ?1 ORDER BY stamp LIMIT ?2",
            &[&stamp.min(self.last_stamp()?), &most],
        )?;
        for Share { pool, stamp, .. } in &old {
            self.run("DELETE FROM ssh_shares WHERE stamp = ?1", &[stamp])?;
            let sql = "INSERT INTO ssh_horizons (pool, stamp) VALUES (?1, ?2) \
                ON CONFLICT (pool) DO UPDATE SET stamp = ?2";
            self.run(sql, &[pool, stamp])?;
        }
        let sql = "DELETE FROM ssh_keys WHERE incarnation IN (SELECT incarnation FROM ssh_keys WHERE ended_at < ?1 LIMIT ?2)";
        Ok(self.changes(sql, &[&cutoff, &most])? || !old.is_empty())
    }

    /// The stamp of the last departure from each pool that has been forgotten.
    pub fn ssh_horizons(&self) -> Result<Vec<(PoolName, u64)>> {
        self.rows("SELECT pool, stamp FROM ssh_horizons", &[], |row| Ok((row.take()?, row.take()?)))
    }

    pub fn save_share(&self, share: &Share) -> Result<()> {
        let Share { pool, id, key, stamp, member } = share;
        self.run(
            "INSERT INTO ssh_shares (minion, key_id, pool, stamp, member) VALUES (?1, ?2, ?3, ?4, ?5) \
             ON CONFLICT (minion, key_id, pool) DO UPDATE SET stamp = ?4, member = ?5",
            &[id, key, pool, stamp, &member.as_ref().map(Json)],
        )
    }
}
