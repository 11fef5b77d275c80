//! What machines have published, and what each pool has been told.

use std::net::IpAddr;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{MinionId, PoolName};

use super::engine::upsert;
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{Publication, Share};

impl Registry {
    pub fn publication(&self, incarnation: &str) -> Result<Option<Publication>> {
        Ok(self.select("ssh_keys WHERE incarnation = ?1", &[&incarnation])?.pop())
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

    pub fn shares_after(&self, stamp: u64) -> Result<Vec<Share>> {
        self.select("ssh_shares WHERE stamp > ?1", &[&stamp])
    }

    pub fn trusted_shares(&self, id: &MinionId) -> Result<Vec<Share>> {
        self.select("ssh_shares WHERE minion = ?1 AND member IS NOT NULL", &[id])
    }

    pub fn last_stamp(&self) -> Result<u64> {
        Ok(self.value("SELECT stamp FROM ssh_shares ORDER BY stamp DESC LIMIT 1", &[])?.unwrap_or(0))
    }

    /// The stamp of the last departure from each pool that has been forgotten.
    pub fn ssh_horizons(&self) -> Result<Vec<(PoolName, u64)>> {
        self.values("SELECT pool, stamp FROM ssh_horizons", &[])
    }
}

impl Transaction<'_> {
    pub fn save_publication(&self, incarnation: &str, publication: &Publication) -> Result<()> {
        let sql = upsert("ssh_keys", "incarnation", &format!("incarnation, {}", Publication::columns()));
        self.run(&sql, &[&incarnation, publication])
    }

    /// Forgets some of what was published by machines that went before `cutoff`, and the news of their
    /// going. Says whether there may be more.
    pub fn forget_old_ssh_rows(&self, cutoff: Timestamp, most: usize) -> Result<bool> {
        let (most, stamp) = (most as u64, u64::try_from(cutoff.as_millisecond()).unwrap_or(0));
        // The last row stays, since the next stamp is worked out from it.
        let source = "ssh_shares WHERE member IS NULL AND stamp < ?1 ORDER BY stamp LIMIT ?2";
        let old: Vec<Share> = self.select(source, &[&stamp.min(self.last_stamp()?), &most])?;
        for Share { pool, stamp, .. } in &old {
            self.run("DELETE FROM ssh_shares WHERE stamp = ?1", &[stamp])?;
            self.run(&upsert("ssh_horizons", "pool", "pool, stamp"), &[pool, stamp])?;
        }
        let sql = "DELETE FROM ssh_keys WHERE incarnation IN (SELECT incarnation FROM ssh_keys WHERE ended_at < ?1 LIMIT ?2)";
        Ok(self.changes(sql, &[&cutoff, &most])? || !old.is_empty())
    }

    pub fn save_share(&self, share: &Share) -> Result<()> {
        self.run(once!(upsert("ssh_shares", "minion, key_id, pool", Share::columns())), &[share])
    }
}
