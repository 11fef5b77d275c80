//! The registry: why each key is where it is. Most submodules keep one or two tables.
//!
//! Queries are methods of [`Registry`], and writes are methods of [`Transaction`].

/// SQL that is put together only once, since bulk work runs it for each id.
macro_rules! once {
    ($make:expr) => {{
        static SQL: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| $make);
        SQL.as_str()
    }};
}

mod backup;
mod caches;
mod changes;
mod consul;
mod context;
mod copy;
mod engine;
mod facts;
mod holds;
mod incarnations;
mod inventories;
mod key_rotations;
mod liveness;
mod log;
mod marks;
mod master_keys;
mod masters;
mod migrations;
mod postgres;
mod rules;
mod schema;
mod sqlite;
mod ssh;
mod stores;
mod tokens;
mod tpms;
mod transaction;
mod value;

#[cfg(test)]
mod tests;

use std::path::Path;

pub use backup::back_up;
pub use changes::REVISIONS_KEPT;
pub use context::Context;
use engine::Engine;
pub use marks::Mark;
pub use migrations::SCHEMA;
use postgres::Postgres;
pub use postgres::{DOWN, listen_for_commits};
use saltward_base::Result;
use sqlite::Sqlite;
pub use transaction::{Change, Touched, Transaction};
use value::{FromValue, Record, ToValue, values};

use crate::model::{Master, Store};
use crate::settings::Database;

pub struct Registry {
    engine: Box<dyn Engine>,
    /// The number of the master that this server stands beside.
    pub master: u64,
    /// That master's key store, once it has joined.
    pub store: Store,
    masters: Vec<Master>,
}

impl Registry {
    /// Opens or makes the registry at `path`, for the master with that number.
    pub fn in_file(path: &Path, master: u64) -> Result<Self> {
        let mut registry = Self::on(Box::new(Sqlite::open(path)?), master)?;
        // A backup of one master's registry is that master's, on whatever host it is restored.
        if let [only] = registry.masters() {
            (registry.master, registry.store) = (only.number, only.store);
        }
        Ok(registry)
    }

    pub fn in_postgres(database: &Database, master: u64) -> Result<Self> {
        Self::on(Box::new(Postgres::open(database, Some(master))?), master)
    }

    /// A connection of its own to the registry that a server has open. Each of its transactions is a snapshot.
    fn reader(file: &Path, database: Option<&Database>, master: u64) -> Result<Self> {
        Ok(match database {
            Some(database) => Self::unchecked(Box::new(Postgres::open(database, None)?), master),
            None => Self::unchecked(Box::new(Sqlite::reader(file)?), master),
        })
    }

    fn on(engine: Box<dyn Engine>, master: u64) -> Result<Self> {
        let mut registry = Self::unchecked(engine, master);
        registry.bring_up_to_date()?;
        registry.load_masters().map(|()| registry)
    }

    fn unchecked(engine: Box<dyn Engine>, master: u64) -> Self {
        Self { engine, master, store: 0, masters: Vec::new() }
    }

    /// Whether other servers can change it.
    pub fn is_shared(&self) -> bool {
        self.engine.sharing().is_some()
    }

    pub fn empty_journal(&self) -> Result<()> {
        self.engine.empty_journal()
    }

    /// Commits if `result` is good, and otherwise rolls back.
    fn end<T>(&self, result: Result<T>) -> Result<T> {
        result.and_then(|value| self.engine.commit().map(|()| value)).inspect_err(|_| self.engine.roll_back())
    }

    fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.engine.begin()?;
        self.end(work(self))
    }

    fn run(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<()> {
        self.changes(sql, parameters).map(drop)
    }

    /// Runs a statement, and says whether it changed anything.
    fn changes(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<bool> {
        Ok(self.engine.execute(sql, &[values(parameters)])? > 0)
    }

    /// `source` is a table, with any condition.
    fn select<T: Record>(&self, source: &str, parameters: &[&dyn ToValue]) -> Result<Vec<T>> {
        self.values(&format!("SELECT {} FROM {source}", T::columns()), parameters)
    }

    fn values<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.engine
            .query(sql, &values(parameters), &mut |mut row| T::take(&mut row).map(|it| rows.push(it)))?;
        Ok(rows)
    }

    fn value<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }
}
