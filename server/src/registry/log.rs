use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{IdGlob, MinionId};
use saltward_salt::KeyText;

use super::engine::{containing, insert};
use super::value::{Record, ToValue};
use super::{Registry, Transaction};
use crate::api::ReadLog;
use crate::model::{Announcement, Entry, Event, Incarnation, Now, OUTSIDE, Reach, SALTWARD, Seq};

/// Entries that any stranger can cause. Only this many are kept; all others are kept for good.
const MOST_FROM_STRANGERS: u64 = 10_000;

impl Registry {
    pub fn last_seq(&self) -> Result<Seq> {
        Ok(self.value("SELECT seq FROM log ORDER BY seq DESC LIMIT 1", &[])?.unwrap_or(0))
    }

    /// Whether this registry began as a copy of all of `earlier`.
    pub fn continues(&self, earlier: &Self) -> Result<bool> {
        let last = earlier.last_seq()?;
        let entry = |registry: &Self| {
            let entry = registry.entry_after(last.saturating_sub(1))?.filter(|_| last > 0);
            Ok::<_, saltward_base::Failure>(entry.map(|entry| (entry.seq, entry.time, entry.message)))
        };
        Ok(self.masters().iter().any(|master| master.number == earlier.master)
            && entry(self)? == entry(earlier)?)
    }

    /// The first `most` entries that `filter` admits. With a `glob`, some may be of ids that only nearly match it.
    pub fn search_log(
        &self,
        filter: &ReadLog,
        glob: Option<&IdGlob>,
        now: Now,
        most: u64,
    ) -> Result<Vec<Entry>> {
        let since = filter.since.map(|since| now.before(since.0).wall);
        let (actor, like) = (filter.actor.as_ref().map(|actor| format!(" {actor} ")), glob.map(IdGlob::like));
        let near_actor = filter.actor.as_deref().map(containing);
        let (mut source, mut parameters) =
            ("log WHERE seq > ?2".to_owned(), vec![&most as &dyn ToValue, &filter.after]);
        for (condition, value) in [
            ("seq < ?", filter.before.as_ref().map(|it| it as &dyn ToValue)),
            ("minion = ?", filter.id.as_ref().map(|it| it as _)),
            ("minion LIKE ?", like.as_ref().map(|it| it as _)),
            // Not by the index of events, which would have all of them sorted for each page.
            ("event || '' = ?", filter.event.as_ref().map(|it| it as _)),
            ("time >= ?", since.as_ref().map(|it| it as _)),
            // It has those whole words. LIKE differs between the engines, and only rules most entries out quickly.
            ("actor LIKE ?", near_actor.as_ref().map(|it| it as _)),
            ("replace(' ' || actor || ' ', ?, '') <> ' ' || actor || ' '", actor.as_ref().map(|it| it as _)),
        ] {
            let Some(value) = value else { continue };
            parameters.push(value);
            source += &format!(" AND {}", condition.replace('?', &format!("?{}", parameters.len())));
        }
        let direction = if filter.newest_first { "DESC" } else { "ASC" };
        self.select(&format!("{source} ORDER BY seq {direction} LIMIT ?1"), &parameters)
    }

    /// The entry that follows `seq`.
    pub fn entry_after(&self, seq: Seq) -> Result<Option<Entry>> {
        Ok(self.select("log WHERE seq > ?1 ORDER BY seq LIMIT 1", &[&seq])?.pop())
    }

    /// When `event` has befallen ids in `reach` since a time, each with how often.
    pub fn times_of(&self, event: Event, since: Timestamp, reach: &Reach) -> Result<Vec<(Timestamp, u64)>> {
        let source = "FROM log WHERE event = ?1 AND time >= ?2";
        let count = |condition| format!("SELECT time, count(*) {source} {condition} GROUP BY time");
        let Some(glob) = reach.glob() else { return self.values(&count(""), &[&event, &since]) };
        if let Some(prefix) = glob.prefix() {
            return self.values(&count("AND substr(minion, 1, length(?3)) = ?3"), &[&event, &since, &prefix]);
        }
        let sql = format!("SELECT time, minion {source} AND minion LIKE ?3");
        let all: Vec<(Timestamp, MinionId)> = self.values(&sql, &[&event, &since, &glob.like()])?;
        Ok(all.into_iter().filter(|(_, id)| reach.has(id)).map(|(time, _)| (time, 1)).collect())
    }

    /// The last `most` entries of `id`, the newest first.
    pub fn recent_log(&self, id: &MinionId, most: u64) -> Result<Vec<Entry>> {
        self.select("log WHERE minion = ?1 ORDER BY seq DESC LIMIT ?2", &[id, &most])
    }
}

impl Transaction<'_> {
    pub fn log(
        &self,
        event: Event,
        id: Option<&MinionId>,
        key: Option<&KeyText>,
        message: impl Into<String>,
    ) -> Result<Seq> {
        let (seq, fingerprint) = (self.last_seq()? + 1, key.map(|key| self.fingerprint(key)));
        let actor = if self.actor == SALTWARD && event.is_found_done() { OUTSIDE } else { &self.actor };
        let (time, id, actor, message) = (self.now.wall, id.cloned(), actor.to_owned(), message.into());
        let entry = Entry { seq, time, id, event, fingerprint, actor, message, reason: self.reason.clone() };
        self.run(once!(insert("log", Entry::columns())), &[&entry])?;
        self.announce(Announcement::Logged(entry));
        Ok(seq)
    }

    pub fn log_for(&self, incarnation: &Incarnation, event: Event, message: &str) -> Result<Seq> {
        self.log(event, Some(&incarnation.minion), Some(&incarnation.key), message)
    }

    /// Logs what is worked out again and again, unless it is already the last entry of this id.
    pub fn log_once(&self, event: Event, id: &MinionId, key: &KeyText, message: &str) -> Result<()> {
        let last =
            self.recent_log(id, 1)?.pop().filter(|last| last.event == event && last.message == message);
        if last.is_none_or(|last| last.fingerprint != Some(self.fingerprint(key))) {
            self.log(event, Some(id), Some(key), message)?;
        }
        Ok(())
    }

    pub fn trim_log(&self) -> Result<()> {
        let of_strangers = "FROM log WHERE event IN ('waiting', 'held', 'refused', 'denied')";
        let newest_to_go = format!("SELECT seq {of_strangers} ORDER BY seq DESC LIMIT 1 OFFSET ?1");
        self.run(&format!("DELETE {of_strangers} AND seq <= ({newest_to_go})"), &[&MOST_FROM_STRANGERS])
    }
}
