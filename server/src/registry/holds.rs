use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use super::Registry;
use super::value::{Row, ToValue};
use crate::model::{Hold, ListenTime};
use crate::policy::holds::HoldCounts;

const COLUMNS: &str =
    "minion, key_id, key_text, waiting, reason, source, token, first_asked, last_asked, origin";

fn read(row: &mut Row) -> Result<Hold> {
    Ok(Hold {
        minion: row.take()?,
        key: row.take_key()?,
        waiting: row.take()?,
        reason: row.take()?,
        source: row.take()?,
        token: row.take()?,
        first_asked: row.take()?,
        last_asked: row.take()?,
        origin: row.take()?,
    })
}

impl Registry {
    fn holds_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Hold>> {
        let sql = format!("SELECT {COLUMNS} FROM holds WHERE {condition} ORDER BY minion, first_asked");
        self.rows(&sql, parameters, read)
    }

    pub fn all_holds(&self) -> Result<Vec<Hold>> {
        self.holds_where("TRUE", &[])
    }

    pub fn holds(&self, id: &MinionId) -> Result<Vec<Hold>> {
        self.holds_where("minion = ?1", &[id])
    }

    pub fn hold(&self, id: &MinionId, key: KeyId) -> Result<Option<Hold>> {
        Ok(self.holds_where("minion = ?1 AND key_id = ?2", &[id, &key])?.pop())
    }

    /// How many holds there are that a new one of `origin` for `id` would join.
    pub fn crowd(&self, id: &MinionId, origin: &str) -> Result<HoldCounts> {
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

    pub fn save_hold(&self, hold: &Hold) -> Result<()> {
        let Hold { minion, key, waiting, reason, source, token, first_asked, last_asked, origin } = hold;
        let (key_id, text) = (&key.id(), &key.as_str());
        self.drop_hold(minion, *key_id)?;
        self.run(
            &format!("INSERT INTO holds ({COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)"),
            &[minion, key_id, text, waiting, reason, source, token, first_asked, last_asked, origin],
        )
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
