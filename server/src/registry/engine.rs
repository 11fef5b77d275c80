//! What the registry needs of a database. Its SQL is the same for each, with parameters written `?1`.

use saltward_base::Result;

use super::value::{Row, Value};

pub trait Engine: Send {
    /// Starts a transaction that has the registry to itself.
    fn begin(&self) -> Result<()>;

    fn commit(&self) -> Result<()>;

    fn roll_back(&self);

    /// Runs statements that have no parameters.
    fn batch(&self, sql: &str) -> Result<()>;

    /// Runs a statement once for each row of parameters, and returns how many rows changed.
    fn execute(&self, sql: &str, rows: &[Vec<Value>]) -> Result<usize>;

    fn query(&self, sql: &str, parameters: &[Value], each: &mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

    /// Keeps all that it holds in that `schema`, for going back to an earlier version. A database has its own backups.
    fn keep_copy(&self, _schema: u64) -> Result<()> {
        Ok(())
    }

    /// Leaves nothing in a journal, so that a stopped server's file can be copied alone.
    fn empty_journal(&self) -> Result<()> {
        Ok(())
    }

    /// `None` if only one server can use this database.
    fn sharing(&self) -> Option<&dyn Sharing> {
        None
    }
}

/// The coordination that a shared database does for its servers.
pub trait Sharing {
    /// The numbers of the masters whose servers are connected just now.
    fn connected(&self) -> Result<Vec<u64>>;

    /// Whether this is the one server that does the timed work. It becomes that if none is.
    fn leads(&self) -> Result<bool>;

    /// Keeps servers that know only an earlier schema from changing `table`.
    fn shut_out_older_servers(&self, table: &str) -> Result<()>;
}

pub fn insert(table: &str, columns: &str) -> String {
    let places: Vec<_> = (1..=columns.split(',').count()).map(|place| format!("?{place}")).collect();
    format!("INSERT INTO {table} ({columns}) VALUES ({})", places.join(", "))
}

/// The same, but a row that has this `key` already gets the new values of its other columns.
pub fn upsert(table: &str, key: &str, columns: &str) -> String {
    let others = columns.split(", ").filter(|column| key.split(", ").all(|part| part != *column));
    let changes: Vec<_> = others.map(|column| format!("{column} = excluded.{column}")).collect();
    format!("{} ON CONFLICT ({key}) DO UPDATE SET {}", insert(table, columns), changes.join(", "))
}

/// A pattern for `LIKE` that admits every text with `part` in it, and a few more. It needs no escapes.
pub fn containing(part: &str) -> String {
    format!("%{}%", String::from_iter(part.chars().take(255)).replace(['%', '\\'], "_"))
}
