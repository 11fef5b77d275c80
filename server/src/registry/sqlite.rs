//! The SQLite engine.

use std::cell::Cell;
use std::fs::{self, File};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{Failure, IoContext, Kind, Result, failpoint};
use tempfile::NamedTempFile;

use super::engine::Engine;
use super::value::{Row, Value};

const DAMAGED: (&str, &str) = (
    "registry-damaged",
    "Stop the server, and restore a backup. Or move the file away: a new registry adopts every key, but has no bans.",
);

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
    begin: &'static str,
    changes_before: Cell<u64>,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        match fs::metadata(path).if_present("open", path)? {
            None => create(path)?,
            // SQLite would take it for a new database, which has no bans.
            Some(file) if file.len() == 0 => {
                let cause = format!("cannot use the registry {}: the file is empty", path.display());
                return Err(Kind::Failed.because(DAMAGED.0, cause).next(DAMAGED.1));
            }
            Some(_) => drop(File::options().append(true).open(path).or_cannot("open", path)?),
        }
        let engine = Self::connect(path, "BEGIN IMMEDIATE")?;
        // FULL, because an enrolment that was acknowledged must survive a power cut.
        engine.batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").map(|()| engine)
    }

    /// Beside the connection that has the file open. Each of its transactions is a snapshot.
    pub fn reader(path: &Path) -> Result<Self> {
        Self::connect(path, "BEGIN")
    }

    fn connect(path: &Path, begin: &'static str) -> Result<Self> {
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE;
        let connection = Connection::open_with_flags(path, flags).map_err(|error| explain(path, &error))?;
        connection.set_prepared_statement_cache_capacity(128);
        let engine = Self { connection, path: path.to_owned(), begin, changes_before: Cell::default() };
        engine.batch("PRAGMA temp_store = MEMORY").map(|()| engine)
    }
}

/// The file appears with its header, so that no crash leaves an empty one.
fn create(path: &Path) -> Result<()> {
    let blank = staged_beside(path)?;
    Sqlite::reader(blank.path())?.batch("PRAGMA synchronous = OFF; PRAGMA user_version = 0")?;
    // The journal of a file that was moved away is not this one's.
    let mut journal = path.as_os_str().to_owned();
    journal.push("-wal");
    durable::remove(journal.as_ref())?;
    NewFile::with_mode(0o600).write(path, fs::read(blank.path()).or_cannot("create", path)?)
}

fn staged_beside(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::with_prefix_in(".saltward-", folder_of(path)).or_cannot("create", path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

impl Engine for Sqlite {
    fn begin(&self) -> Result<()> {
        self.batch(self.begin)?;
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
            each((0..columns).map(value).collect::<Vec<_>>().into_iter())?;
        }
        Ok(())
    }

    fn keep_copy(&self, schema: u64) -> Result<()> {
        let (copy, folder) =
            (self.path.with_added_extension(format!("schema-{schema}")), folder_of(&self.path));
        let staged = staged_beside(&copy)?;
        let name = Value::Text(staged.path().to_string_lossy().into_owned());
        self.connection.execute("VACUUM INTO ?1", [name]).map_err(|error| explain(&copy, &error))?;
        let owner = Owner::of(&self.path)?;
        fchown(&staged, Some(owner.uid), None)
            .and_then(|()| staged.as_file().sync_all())
            .or_cannot("write", &copy)?;
        staged.persist(&copy).map_err(|failed| failed.error).or_cannot("write", &copy)?;
        durable::sync_folder(folder)
    }

    fn empty_journal(&self) -> Result<()> {
        self.batch("PRAGMA wal_checkpoint(TRUNCATE)")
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
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => DAMAGED,
        _ => ("registry", "Check that its disk is writable and has room, and try again."),
    };
    Kind::Failed.because(code, format_args!("cannot use the registry {}: {error}", path.display())).next(next)
}
