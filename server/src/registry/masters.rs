//! The masters that share this registry, their AES rotations, and the pings that they ask of each other.

use saltward_base::Result;

use super::engine::{insert, upsert};
use super::migrations::SCHEMA;
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{AesRotations, ListenTime, Master, PingOutcome, PingRequest};

impl Registry {
    /// As they were last loaded, so this needs no database.
    pub fn masters(&self) -> &[Master] {
        &self.masters
    }

    pub fn own_master(&self) -> Option<&Master> {
        self.masters.iter().find(|master| master.number == self.master)
    }

    pub fn other_masters(&self) -> impl Iterator<Item = &Master> {
        self.masters.iter().filter(|master| master.number != self.master)
    }

    /// The masters whose servers are not connected, or are shut out until they are upgraded. Whatever only they can hear goes unheard.
    pub fn absent_masters(&self) -> Result<Vec<&Master>> {
        let connected =
            self.other_masters().next().map(|_| self.connected()).transpose()?.unwrap_or_default();
        Ok(self
            .other_masters()
            .filter(|it| !connected.contains(&it.number) || it.server_schema < SCHEMA)
            .collect())
    }

    pub fn load_masters(&mut self) -> Result<()> {
        self.masters = self.select("masters ORDER BY name", &[])?;
        self.store = self.own_master().map_or(self.store, |own| own.store);
        Ok(())
    }

    /// The numbers of the masters whose servers can be reached through this registry just now.
    pub fn connected(&self) -> Result<Vec<u64>> {
        self.engine.sharing().map_or(Ok(vec![self.master]), |sharing| sharing.connected())
    }

    /// Whether this is the one server that does the timed work.
    pub fn leads(&self) -> Result<bool> {
        self.engine.sharing().map_or(Ok(true), |sharing| sharing.leads())
    }

    pub fn aes_rotations(&self) -> Result<AesRotations> {
        Ok(self.select("masters WHERE number = ?1", &[&self.master])?.pop().unwrap_or_default())
    }

    /// What this server's master has been asked, and has yet to answer.
    pub fn open_pings(&self) -> Result<Vec<PingRequest>> {
        self.values("SELECT request FROM pings WHERE master = ?1 AND outcome IS NULL", &[&self.master])
    }

    pub fn ping_outcome(&self, ping: &str, master: u64) -> Result<Option<PingOutcome>> {
        let sql = "SELECT outcome FROM pings WHERE id = ?1 AND master = ?2 AND outcome IS NOT NULL";
        self.value(sql, &[&ping, &master])
    }
}

impl Transaction<'_> {
    pub fn save_own_master(&mut self, master: &Master) -> Result<()> {
        let sql = upsert("masters", "number", &[Master::columns(), AesRotations::columns()].join(", "));
        self.run(&sql, &[master, &self.aes_rotations()?])?;
        self.load_masters()
    }

    pub fn forget_master(&mut self, number: u64) -> Result<()> {
        self.run("DELETE FROM pings WHERE master = ?1", &[&number])?;
        self.run("DELETE FROM masters WHERE number = ?1", &[&number])?;
        self.load_masters()
    }

    pub fn save_aes_rotations(&self, rotations: &AesRotations) -> Result<()> {
        let sql =
            format!("UPDATE masters SET ({}) = (?2, ?3, ?4, ?5) WHERE number = ?1", AesRotations::columns());
        self.run(&sql, &[&self.master, rotations])
    }

    pub fn ask_for_ping(&self, master: u64, request: &PingRequest) -> Result<()> {
        let sql = insert("pings", "id, master, asked_at, request");
        self.run(&sql, &[&request.id, &master, &self.now.listened, request])
    }

    pub fn answer_ping(&self, ping: &str, outcome: &PingOutcome) -> Result<()> {
        self.run(
            "UPDATE pings SET outcome = ?3 WHERE id = ?1 AND master = ?2",
            &[&ping, &self.master, outcome],
        )
    }

    /// Forgets one ping, and any that a server left behind when it stopped.
    pub fn forget_ping(&self, ping: &str, asked_before: ListenTime) -> Result<()> {
        self.run("DELETE FROM pings WHERE id = ?1 OR asked_at < ?2", &[&ping, &asked_before])
    }
}
