use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};

use super::Registry;
use super::value::{Row, ToValue};
use crate::model::Hold;
use crate::time::Watch;

/// Anyone who can reach the server can make a hold, so past these the oldest expires.
const MOST_FOR_ONE_ID: u64 = 5;
const MOST_IN_ALL: u64 = 1000;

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
    })
}

impl Registry {
    fn holds_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Hold>> {
        self.rows(
            &format!("SELECT * FROM holds WHERE {condition} ORDER BY minion, first_asked"),
            parameters,
            read,
        )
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

    pub fn save_hold(&self, hold: &Hold) -> Result<()> {
        let Hold { minion, key, waiting, reason, source, token, first_asked, last_asked } = hold;
        if !self.drop_hold(minion, key.id())? {
            let all_but_newest = |scope: &str| {
                format!(
                    "DELETE FROM holds WHERE (minion, key_id) IN \
                     (SELECT minion, key_id FROM holds {scope} ORDER BY first_asked DESC LIMIT 1000000 OFFSET ?1)"
                )
            };
            self.run(&all_but_newest("WHERE minion = ?2"), &[&(MOST_FOR_ONE_ID - 1), minion])?;
            self.run(&all_but_newest(""), &[&(MOST_IN_ALL - 1)])?;
        }
        self.run(
            "INSERT INTO holds VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            &[minion, &key.id(), &key.as_str(), waiting, reason, source, token, first_asked, last_asked],
        )
    }

    pub fn drop_hold(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        self.changes("DELETE FROM holds WHERE minion = ?1 AND key_id = ?2", &[id, &key])
    }

    pub fn drop_holds(&self, id: &MinionId) -> Result<bool> {
        self.changes("DELETE FROM holds WHERE minion = ?1", &[id])
    }

    pub fn expire_holds(&self, last_asked_before: Watch) -> Result<()> {
        self.run("DELETE FROM holds WHERE last_asked < ?1", &[&last_asked_before])
    }
}
