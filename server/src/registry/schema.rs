//! Versions of the schema. A released migration is never edited; a change is a new one.

use saltward_base::{Kind, Result};

use super::Registry;

const MIGRATIONS: &[&str] = &[include_str!("001_initial.sql"), include_str!("002_flat_costs.sql")];

impl Registry {
    pub(super) fn migrate(&self) -> Result<()> {
        self.engine.batch("CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY)")?;
        let stored =
            self.values::<u64>("SELECT version FROM migrations", &[])?.into_iter().max().unwrap_or(0);
        let known = MIGRATIONS.len() as u64;
        if stored > known {
            let cause = format!("the registry has schema {stored}, and this saltward knows only {known}");
            let next = "Run the newer saltward that wrote it, or restore a backup made before the upgrade.";
            return Err(Kind::Config.because("registry-too-new", cause).next(next));
        }
        for (version, sql) in (1..).zip(MIGRATIONS).filter(|&(version, _): &(u64, _)| version > stored) {
            self.engine.batch(sql)?;
            self.run("INSERT INTO migrations (version) VALUES (?1)", &[&version])?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_no_database_is_named_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, rubbish) = (folder.path().join("registry.db"), "rubbish ".repeat(1000));
        std::fs::write(&path, &rubbish).unwrap();
        assert_eq!(Registry::in_file(&path, 1).err().unwrap().code, "registry-damaged");
        assert_eq!(std::fs::read_to_string(path).unwrap(), rubbish);
    }
}
