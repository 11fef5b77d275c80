//! The registry: why each key is where it is. Each submodule keeps one or two tables.

mod backup;
mod caches;
mod changes;
mod consul;
mod copy;
mod engine;
mod holds;
mod incarnations;
mod liveness;
mod log;
mod masters;
mod postgres;
mod rules;
mod schema;
mod sqlite;
mod ssh;
mod stores;
mod tokens;
mod value;

#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::path::Path;

pub use backup::back_up;
pub use changes::REVISIONS_KEPT;
use engine::{Engine, values};
use postgres::Postgres;
pub use postgres::{DOWN, listen_for_commits};
use saltward_base::Result;
use sqlite::Sqlite;
use value::{FromValue, Row, ToValue};

use crate::model::{ListenTime, Store};
use crate::settings::Database;

pub struct Registry {
    engine: Box<dyn Engine>,
    /// The number of the master that this server stands beside.
    pub master: u64,
    /// That master's key store, once it has joined.
    pub store: Store,
    revision: Cell<Option<u64>>,
}

/// A moment on the watch that is worth remembering.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// The watch's own last reading.
    ListenTime,
    Paused,
    Resumed,
    /// The last routine ping by this server's master.
    Pinged,
    /// When this server last saved its signs of life.
    Saved,
    /// Many keys vanished from this server's store, and that is not settled yet.
    Vanished,
    /// This registry is a backup, and this server has yet to find it in step with its store.
    Restored,
    /// A minion last gave cause for an urgent AES rotation.
    MinionCausedAesRotation,
    /// A machine showed a Consul token that could not be looked up.
    FailedClaim,
    /// This file's contents were copied to PostgreSQL.
    Migrated,
    /// Not a moment, but a count: see [`changes`].
    Revision,
}

impl Mark {
    fn name(self, master: u64) -> String {
        match self {
            Self::ListenTime => "watch".into(),
            Self::Paused => "paused".into(),
            Self::Resumed => "resumed".into(),
            Self::Pinged => format!("pinged by {master}"),
            Self::Saved => format!("saved by {master}"),
            Self::Vanished => format!("vanished from {master}"),
            Self::Restored => format!("restored by {master}"),
            Self::MinionCausedAesRotation => "rotation for a minion".into(),
            Self::FailedClaim => "failed claim".into(),
            Self::Migrated => "migrated".into(),
            Self::Revision => "revision".into(),
        }
    }
}

impl Registry {
    /// Opens or makes the registry at `path`, for the master with that number.
    pub fn in_file(path: &Path, master: u64) -> Result<Self> {
        let mut registry = Self::on(Box::new(Sqlite::open(path)?), master)?;
        // A backup of one master's registry is that master's, on whatever host it is restored.
        if let [only] = registry.masters()?.as_slice() {
            registry.master = only.number;
        }
        Ok(registry)
    }

    pub fn in_postgres(database: &Database, master: u64) -> Result<Self> {
        Self::on(Box::new(Postgres::open(database, Some(master))?), master)
    }

    fn on(engine: Box<dyn Engine>, master: u64) -> Result<Self> {
        let registry = Self::unchecked(engine, master);
        registry.atomically(Self::migrate).map(|()| registry)
    }

    fn unchecked(engine: Box<dyn Engine>, master: u64) -> Self {
        Self { engine, master, store: 0, revision: Cell::default() }
    }

    /// Whether other servers can change it.
    pub fn is_shared(&self) -> bool {
        self.engine.sharing().is_some()
    }

    pub fn begin(&self) -> Result<()> {
        self.revision.set(None);
        self.engine.begin()
    }

    /// Commits if `result` is good, and otherwise rolls back.
    pub fn end<T>(&self, result: Result<T>) -> Result<T> {
        result.and_then(|value| self.engine.commit().map(|()| value)).inspect_err(|_| self.engine.roll_back())
    }

    pub fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.begin()?;
        self.end(work(self))
    }

    pub fn mark(&self, mark: Mark) -> Result<Option<ListenTime>> {
        self.value("SELECT watch FROM marks WHERE name = ?1", &[&mark.name(self.master)])
    }

    pub fn set_mark(&self, mark: Mark, watch: Option<ListenTime>) -> Result<()> {
        let name = mark.name(self.master);
        match watch {
            Some(watch) => self.run(
                "INSERT INTO marks (name, watch) VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET watch = ?2",
                &[&name, &watch],
            ),
            None => self.run("DELETE FROM marks WHERE name = ?1", &[&name]),
        }
    }

    fn run(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<()> {
        self.changes(sql, parameters).map(drop)
    }

    /// Runs a statement, and says whether it changed anything.
    fn changes(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<bool> {
        Ok(self.engine.execute(sql, &[values(parameters)])? > 0)
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: &[&dyn ToValue],
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.engine
            .query(sql, &values(parameters), &mut |mut row| read(&mut row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    fn values<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Vec<T>> {
        self.rows(sql, parameters, Row::take)
    }

    fn value<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }
}
