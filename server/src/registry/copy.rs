//! Copying a whole registry, between any two engines.

use saltward_base::Result;

use super::Registry;
use super::engine::insert;
use super::schema::tables;

/// How many rows are in memory at once.
const BATCH: usize = 1000;

impl Registry {
    /// Copies every row into `target`, which must be new, or none. Returns how many there were.
    pub fn copy_into(&self, target: &Self) -> Result<usize> {
        let tables = tables()?;
        self.atomically(|source| {
            target.atomically(|target| {
                target.run("DELETE FROM migrations", &[])?;
                tables.iter().map(|(table, columns)| source.copy_table(table, columns, target)).sum()
            })
        })
    }

    fn copy_table(&self, table: &str, columns: &str, target: &Self) -> Result<usize> {
        let (sql, mut rows, mut copied) = (insert(table, columns), Vec::new(), 0);
        let mut flush = |rows: Vec<Vec<_>>| target.engine.execute(&sql, &rows).map(|rows| copied += rows);
        self.engine.query(&format!("SELECT {columns} FROM {table}"), &[], &mut |row| {
            rows.push(row.collect());
            if rows.len() < BATCH { Ok(()) } else { flush(std::mem::take(&mut rows)) }
        })?;
        flush(rows).map(|()| copied)
    }
}
