use saltward_base::Result;
use saltward_proto::MinionId;

use super::Registry;
use super::value::{Row, ToValue};
use crate::model::{Entry, Seq};

/// Entries that any stranger can cause. Only this many are kept; all others are kept for good.
const MOST_FROM_STRANGERS: u64 = 10_000;

const COLUMNS: &str = "seq, time, minion, event, fingerprint, actor, message";

fn read(row: &mut Row) -> Result<Entry> {
    Ok(Entry {
        seq: row.take()?,
        time: row.take()?,
        id: row.take()?,
        event: row.take()?,
        fingerprint: row.take()?,
        actor: row.take()?,
        message: row.take()?,
    })
}

impl Registry {
    fn entries_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Entry>> {
        self.rows(&format!("SELECT {COLUMNS} FROM log WHERE {condition}"), parameters, read)
    }

    pub fn last_seq(&self) -> Result<Seq> {
        Ok(self.value("SELECT seq FROM log ORDER BY seq DESC LIMIT 1", &[])?.unwrap_or(0))
    }

    /// Whether this registry began as a copy of all of `earlier`.
    pub fn continues(&self, earlier: &Self) -> Result<bool> {
        let last = earlier.last_seq()?;
        let entry = |registry: &Self| {
            let entry = registry.log_after(None, last.saturating_sub(1), last.min(1))?.pop();
            Ok::<_, saltward_base::Failure>(entry.map(|entry| (entry.seq, entry.time, entry.message)))
        };
        Ok(self.masters()?.iter().any(|master| master.number == earlier.master)
            && entry(self)? == entry(earlier)?)
    }

    pub fn append(&self, entry: &Entry) -> Result<()> {
        let Entry { seq, time, id, event, fingerprint, actor, message } = entry;
        self.run(
            &format!("INSERT INTO log ({COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"),
            &[seq, time, id, event, fingerprint, actor, message],
        )
    }

    /// The first `most` entries after `after`, of one id or of all.
    pub fn log_after(&self, id: Option<&MinionId>, after: Seq, most: u64) -> Result<Vec<Entry>> {
        match id {
            Some(id) => {
                self.entries_where("minion = ?3 AND seq > ?1 ORDER BY seq LIMIT ?2", &[&after, &most, id])
            }
            None => self.entries_where("seq > ?1 ORDER BY seq LIMIT ?2", &[&after, &most]),
        }
    }

    /// The last `most` entries of `id`, the newest first.
    pub fn recent_log(&self, id: &MinionId, most: u64) -> Result<Vec<Entry>> {
        self.entries_where("minion = ?1 ORDER BY seq DESC LIMIT ?2", &[id, &most])
    }

    pub fn trim_log(&self) -> Result<()> {
        let of_strangers = "event IN ('waiting', 'held', 'refused')";
        self.run(
            &format!(
                "DELETE FROM log WHERE {of_strangers} \
                 AND seq <= (SELECT seq FROM log WHERE {of_strangers} ORDER BY seq DESC LIMIT 1 OFFSET ?1)"
            ),
            &[&MOST_FROM_STRANGERS],
        )
    }
}
