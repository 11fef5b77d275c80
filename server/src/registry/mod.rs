//! The registry: why each key is where it is. Each submodule keeps one or two tables.

mod backup;
mod consul;
mod holds;
mod incarnations;
mod log;
mod masters;
mod rules;
mod schema;
mod sqlite;
mod ssh;
mod tokens;
mod value;

use std::path::Path;

use saltward_base::Result;
use sqlite::Sqlite;
use value::{FromValue, Row, ToValue};

use crate::time::Watch;

pub struct Registry {
    engine: Sqlite,
    /// The master that this server stands beside.
    master: String,
}

/// A moment on the watch that is worth remembering.
#[derive(Clone, Copy, Debug)]
pub enum Mark {
    /// The watch's own last reading.
    Watch,
    Paused,
    Resumed,
    Pinged,
}

impl Mark {
    fn name(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::Pinged => "pinged",
        }
    }
}

impl Registry {
    /// Opens or makes the registry at `path`. A new one calls its master `host`.
    pub fn open(path: &Path, host: &str) -> Result<Self> {
        let mut registry = Self { engine: Sqlite::open(path)?, master: host.to_owned() };
        registry.atomically(Self::migrate)?;
        // A file serves one master, so a backup restored on another host is still that master's.
        match registry.value("SELECT name FROM masters", &[])? {
            Some(name) => registry.master = name,
            None => registry.run("INSERT INTO masters (name) VALUES (?1)", &[&host])?,
        }
        Ok(registry)
    }

    pub fn begin(&self) -> Result<()> {
        self.engine.batch("BEGIN IMMEDIATE")
    }

    /// Commits if `result` is good, and otherwise rolls back.
    pub fn end<T>(&self, result: Result<T>) -> Result<T> {
        let result = result.and_then(|value| self.engine.batch("COMMIT").map(|()| value));
        if result.is_err() {
            // This fails only where the engine has rolled back by itself.
            self.engine.batch("ROLLBACK").ok();
        }
        result
    }

    fn atomically<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.begin()?;
        self.end(work(self))
    }

    pub fn mark(&self, mark: Mark) -> Result<Option<Watch>> {
        self.value("SELECT watch FROM marks WHERE name = ?1", &[&mark.name()])
    }

    pub fn set_mark(&self, mark: Mark, watch: Option<Watch>) -> Result<()> {
        self.run("DELETE FROM marks WHERE name = ?1", &[&mark.name()])?;
        watch.map_or(Ok(()), |watch| self.run("INSERT INTO marks VALUES (?1, ?2)", &[&mark.name(), &watch]))
    }

    fn run(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<()> {
        self.engine.execute(sql, parameters).map(drop)
    }

    /// Runs a statement, and says whether it changed anything.
    fn changes(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<bool> {
        Ok(self.engine.execute(sql, parameters)? > 0)
    }

    fn rows<T>(
        &self,
        sql: &str,
        parameters: &[&dyn ToValue],
        read: impl Fn(&mut Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.engine.query(sql, parameters, &mut |mut row| read(&mut row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    fn values<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Vec<T>> {
        self.rows(sql, parameters, Row::take)
    }

    fn value<T: FromValue>(&self, sql: &str, parameters: &[&dyn ToValue]) -> Result<Option<T>> {
        Ok(self.values(sql, parameters)?.pop())
    }
}
