//! The SQLite engine.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, params_from_iter};
use saltward_base::{Failure, IoContext, Kind, Result, failpoint};

use super::engine::Engine;
use super::value::{Row, Value};

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    changes_before: Cell<u64>,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        File::options().append(true).create(true).mode(0o600).open(path).or_cannot("open", path)?;
        let connection = Connection::open(path).map_err(|error| explain(path, &error))?;
        connection.set_prepared_statement_cache_capacity(128);
        let engine = Self { connection, path: path.to_owned(), changes_before: Cell::default() };
        // FULL, because an enrolment that was acknowledged must survive a power cut.
        engine.batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY")?;
        Ok(engine)
    }
}

impl Engine for Sqlite {
    fn begin(&self) -> Result<()> {
        self.batch("BEGIN IMMEDIATE")?;
        self.changes_before.set(self.connection.total_changes());
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        let has_written = self.connection.total_changes() != self.changes_before.get();
        has_written.then(failpoint::pass);
        self.batch("COMMIT")?;
        has_written.then(failpoint::pass);
        Ok(())
    }

    fn roll_back(&self) {
        // This fails only where SQLite has rolled back by itself.
        self.batch("ROLLBACK").ok();
    }

    fn batch(&self, sql: &str) -> Result<()> {
        self.connection.execute_batch(sql).map_err(|error| explain(&self.path, &error))
    }

    fn execute(&self, sql: &str, rows: &[Vec<Value>]) -> Result<usize> {
        let run = || {
            let mut statement = self.connection.prepare_cached(sql)?;
            rows.iter().map(|row| statement.execute(params_from_iter(row))).sum::<rusqlite::Result<_>>()
        };
        run().map_err(|error| explain(&self.path, &error))
    }

    fn query(&self, sql: &str, parameters: &[Value], each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()> {
        let failed = |error| explain(&self.path, &error);
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        let columns = statement.column_count();
        let mut rows = statement.query(params_from_iter(parameters)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let value = |column| match row.get_ref(column) {
                Ok(ValueRef::Integer(number)) => Value::Integer(number),
                Ok(ValueRef::Text(bytes)) => Value::Text(String::from_utf8_lossy(bytes).into_owned()),
                _ => Value::Null,
            };
            each(Row((0..columns).map(value).collect::<Vec<_>>().into_iter()))?;
        }
        Ok(())
    }
}

impl ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => place.assign_null(),
            Self::Integer(number) => place.assign_int(*number),
            Self::Text(text) => place.assign_transient_text(text),
        }
    }
}

fn explain(path: &Path, error: &rusqlite::Error) -> Failure {
    let (code, next) = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => ("disk-full", "Free some space there, and try again."),
        Some(ErrorCode::ReadOnly) => ("read-only", "Make that file and its folder writable, and try again."),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => (
            "registry-damaged",
            "Stop the server, and restore a backup or move the file away: an empty registry adopts every key.",
        ),
        _ => ("registry", "Check that its disk is writable and has room, and try again."),
    };
    Kind::Failed.because(code, format_args!("cannot use the registry {}: {error}", path.display())).next(next)
}
