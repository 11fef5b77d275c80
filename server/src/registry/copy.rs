//! Copying a whole registry, between any two engines.

use saltward_base::Result;

use super::Registry;

const TABLES: [&str; 20] = [
    "archive",
    "changes",
    "consul_claims",
    "disagreements",
    "holds",
    "incarnations",
    "liveness",
    "log",
    "marks",
    "masters",
    "pings",
    "rules",
    "seen",
    "ssh_horizons",
    "ssh_keys",
    "ssh_shares",
    "stale_caches",
    "tokens",
    "work",
    "migrations",
];

/// How many rows are in memory at once.
const BATCH: usize = 1000;

impl Registry {
    /// Copies every row into `target`, which must be new, or none. Returns how many there were.
    pub fn copy_into(&self, target: &Self) -> Result<usize> {
        self.atomically(|source| {
            target.atomically(|target| {
                target.run("DELETE FROM migrations", &[])?;
                TABLES.iter().map(|table| source.copy_table(table, target)).sum()
            })
        })
    }

    fn copy_table(&self, table: &str, target: &Self) -> Result<usize> {
        let (mut rows, mut copied) = (Vec::new(), 0);
        let mut flush = |rows: Vec<Vec<_>>| {
            let Some(first) = rows.first() else { return Ok(()) };
            let places: Vec<_> = (1..=first.len()).map(|place| format!("?{place}")).collect();
            let sql = format!("INSERT INTO {table} VALUES ({})", places.join(", "));
            target.engine.execute(&sql, &rows).map(|rows| copied += rows)
        };
        self.engine.query(&format!("SELECT * FROM {table}"), &[], &mut |row| {
            rows.push(row.0.collect());
            if rows.len() < BATCH { Ok(()) } else { flush(std::mem::take(&mut rows)) }
        })?;
        flush(rows).map(|()| copied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_table_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        let registry = Registry::in_file(&folder.path().join("registry.db"), 1).unwrap();
        let tables: Vec<String> =
            registry.values("SELECT name FROM sqlite_master WHERE type = 'table'", &[]).unwrap();
        assert!(tables.iter().all(|table| TABLES.contains(&table.as_str())), "{tables:?}");
    }
}
