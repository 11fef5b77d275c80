//! The masters that share this registry, their AES rotations, and the pings that they ask of each other.

use saltward_base::Result;

use super::Registry;
use super::value::{Json, Row};
use crate::model::{AesRotations, ListenTime, Master, PingOutcome, PingRequest};

impl Registry {
    pub fn masters(&self) -> Result<Vec<Master>> {
        let sql = "SELECT number, name, store, cluster, listening_since, gained_key_at, gained_key, presence \
            FROM masters ORDER BY name";
        self.rows(sql, &[], |row| {
            Ok(Master {
                number: row.take()?,
                name: row.take()?,
                store: row.take()?,
                cluster: row.take()?,
                listening_since: row.take()?,
                gained_key: (row.take()?, row.take()?),
                presence: row.take::<Json<_>>()?.0,
            })
        })
    }

    pub fn save_master(&self, master: &Master) -> Result<()> {
        let Master { number, name, store, cluster, listening_since, gained_key: (at, seq), presence } =
            master;
        self.run(
            "INSERT INTO masters (number, name, store, cluster, listening_since, gained_key_at, gained_key, presence, \
             rotations_owed, rotations_urgent, rotations_done) \
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, 0, 0) ON CONFLICT (number) DO UPDATE \
             SET cluster = ?4, listening_since = ?5, gained_key_at = ?6, gained_key = ?7, presence = ?8",
            &[number, name, store, cluster, listening_since, at, seq, &Json(presence)],
        )
    }

    pub fn forget_master(&self, number: u64) -> Result<()> {
        self.run("DELETE FROM pings WHERE master = ?1", &[&number])?;
        self.run("DELETE FROM masters WHERE number = ?1", &[&number])
    }

    /// The numbers of the masters whose servers can be reached through this registry just now.
    pub fn connected(&self) -> Result<Vec<u64>> {
        self.engine.sharing().map_or(Ok(vec![self.master]), |sharing| sharing.connected())
    }

    /// Whether this is the one server that does the timed work.
    pub fn leads(&self) -> Result<bool> {
        self.engine.sharing().map_or(Ok(true), |sharing| sharing.leads())
    }

    pub fn rotations(&self) -> Result<AesRotations> {
        let sql = "SELECT rotations_owed, rotations_urgent, rotations_done, rotated_at FROM masters WHERE number = ?1";
        let read = |row: &mut Row| {
            Ok(AesRotations {
                owed: row.take()?,
                urgent: row.take()?,
                done: row.take()?,
                done_at: row.take()?,
            })
        };
        Ok(self.rows(sql, &[&self.master], read)?.pop().unwrap_or_default())
    }

    pub fn save_rotations(&self, rotations: &AesRotations) -> Result<()> {
        let AesRotations { owed, urgent, done, done_at } = rotations;
        self.run(
            "UPDATE masters SET rotations_owed = ?2, rotations_urgent = ?3, rotations_done = ?4, rotated_at = ?5 WHERE number = ?1",
            &[&self.master, owed, urgent, done, done_at],
        )
    }

    pub fn ask_for_ping(&self, master: u64, request: &PingRequest, now: ListenTime) -> Result<()> {
        self.run(
            "INSERT INTO pings (id, master, asked_at, request) VALUES (?1, ?2, ?3, ?4)",
            &[&request.id, &master, &now, &Json(request)],
        )
    }

    /// What this server's master has been asked, and has yet to answer.
    pub fn open_pings(&self) -> Result<Vec<PingRequest>> {
        let sql = "SELECT request FROM pings WHERE master = ?1 AND outcome IS NULL";
        self.rows(sql, &[&self.master], |row| Ok(row.take::<Json<_>>()?.0))
    }

    pub fn answer_ping(&self, ping: &str, outcome: &PingOutcome) -> Result<()> {
        self.run(
            "UPDATE pings SET outcome = ?3 WHERE id = ?1 AND master = ?2",
            &[&ping, &self.master, &Json(outcome)],
        )
    }

    pub fn ping_outcome(&self, ping: &str, master: u64) -> Result<Option<PingOutcome>> {
        let sql = "SELECT outcome FROM pings WHERE id = ?1 AND master = ?2 AND outcome IS NOT NULL";
        Ok(self.value::<Json<_>>(sql, &[&ping, &master])?.map(|outcome| outcome.0))
    }

    /// Forgets one ping, and any that a server left behind when it stopped.
    pub fn forget_ping(&self, ping: &str, asked_before: ListenTime) -> Result<()> {
        self.run("DELETE FROM pings WHERE id = ?1 OR asked_at < ?2", &[&ping, &asked_before])
    }
}
