//! What machines have published, and what each pool has been told.

use std::net::IpAddr;
use std::sync::Arc;

use saltward_base::Result;
use saltward_proto::MinionId;

use super::Registry;
use super::value::{Json, Row, ToValue};
use crate::ledger::Share;
use crate::model::Publication;

impl Registry {
    pub fn publication(&self, incarnation: &str) -> Result<Option<Publication>> {
        let read = |row: &mut Row| {
            Ok(Publication {
                keys: row.take::<Json<_>>()?.0,
                source: row.take()?,
                source_is_own: row.take()?,
            })
        };
        Ok(self
            .rows(
                "SELECT keys, source, source_is_own FROM ssh_keys WHERE incarnation = ?1",
                &[&incarnation],
                read,
            )?
            .pop())
    }

    pub fn save_publication(&self, incarnation: &str, publication: &Publication) -> Result<()> {
        let Publication { keys, source, source_is_own } = publication;
        self.run(
            "INSERT INTO ssh_keys VALUES (?1, ?2, ?3, ?4) ON CONFLICT (incarnation) DO UPDATE SET keys = ?2, source = ?3, source_is_own = ?4",
            &[&incarnation, &Json(keys), source, source_is_own],
        )
    }

    /// The ids whose current incarnations have published.
    pub fn publishers(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM ssh_keys JOIN incarnations ON id = incarnation WHERE ending IS NULL ORDER BY minion", &[])
    }

    /// Up to two of those that published from `source`: enough to tell whether it is one machine's.
    pub fn publishers_at(&self, source: IpAddr) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM ssh_keys JOIN incarnations ON id = incarnation WHERE source = ?1 AND ending IS NULL LIMIT 2", &[&source])
    }

    /// Where the incarnations of `id`, past and present, published from.
    pub fn sources_of(&self, id: &MinionId) -> Result<Vec<IpAddr>> {
        self.values("SELECT DISTINCT source FROM ssh_keys JOIN incarnations ON id = incarnation WHERE minion = ?1 AND source IS NOT NULL", &[id])
    }

    fn shares_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Share>> {
        self.rows(&format!("SELECT * FROM ssh_shares WHERE {condition}"), parameters, |row| {
            let (id, key, pool, stamp) = (row.take()?, row.take()?, row.take()?, row.take()?);
            Ok(Share {
                id,
                key,
                pool,
                stamp,
                member: row.take::<Option<Json<_>>>()?.map(|member| Arc::new(member.0)),
            })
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

    pub fn save_share(&self, share: &Share) -> Result<()> {
        let Share { pool, id, key, stamp, member } = share;
        self.run(
            "INSERT INTO ssh_shares VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (minion, key_id, pool) DO UPDATE SET stamp = ?4, member = ?5",
            &[id, key, pool, stamp, &member.as_ref().map(Json)],
        )
    }
}
