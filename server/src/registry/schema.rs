//! Bringing a registry to the schema of this version.

use saltward_base::{Kind, Result};

use super::Registry;
use super::migrations::{MIGRATIONS, SCHEMA};
use super::sqlite::Sqlite;

impl Registry {
    /// Makes every migration that is missing, or none. What it was before is kept first, where the engine can.
    pub(super) fn bring_up_to_date(&self) -> Result<()> {
        let stored = self.atomically(Self::stored_schema)?;
        if (1..SCHEMA).contains(&stored) {
            tracing::info!("migrating the registry from schema {stored} to {SCHEMA}");
            self.engine.keep_copy(stored)?;
        }
        self.atomically(Self::migrate)
    }

    fn stored_schema(&self) -> Result<u64> {
        self.engine.batch("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
        Ok(self.values::<u64>("SELECT version FROM migrations", &[])?.into_iter().max().unwrap_or(0))
    }

    pub(super) fn migrate(&self) -> Result<()> {
        let stored = self.stored_schema()?;
        if stored > SCHEMA {
            let cause = format!("the registry has schema {stored}, and this saltward knows only {SCHEMA}");
            let next = "Run the newer saltward that wrote it, or restore a backup made before the upgrade.";
            return Err(Kind::Config.because("registry-too-new", cause).next(next));
        }
        self.migrate_between(stored, SCHEMA)?;
        match self.engine.sharing().filter(|_| stored < SCHEMA) {
            Some(sharing) => {
                tables()?.iter().try_for_each(|(table, _)| sharing.shut_out_older_servers(table))
            }
            None => Ok(()),
        }
    }

    fn migrate_between(&self, from: u64, to: u64) -> Result<()> {
        for (version, sql) in (1..=to).zip(MIGRATIONS).filter(|&(version, _)| version > from) {
            self.engine.batch(sql)?;
            self.run("INSERT INTO migrations (version) VALUES (?1)", &[&version])?;
        }
        Ok(())
    }
}

/// Each table with its columns. They are taken from a new registry, so that no migration can be left out.
pub(super) fn tables() -> Result<Vec<(String, String)>> {
    let blank = Registry::unchecked(Box::new(Sqlite::reader(":memory:".as_ref())?), 0);
    blank.migrate()?;
    let sql = "SELECT own.name, group_concat(columns.name, ', ') FROM sqlite_master AS own, \
        pragma_table_info(own.name) AS columns WHERE own.type = 'table' GROUP BY own.name";
    blank.values(sql, &[])
}

#[cfg(test)]
mod tests;
