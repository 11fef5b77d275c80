use saltward_tests::{Postgres, Sandbox};

use super::*;
use crate::model::tests::{id, key};
use crate::model::{Incarnation, ListenTime, Origin, Way};
use crate::registry::engine::Engine;
use crate::registry::postgres;
use crate::settings::Database;

/// A registry as an earlier version left it, with a key that it found and one that is pending.
fn earlier(engine: impl Engine + 'static, schema: u64) -> Registry {
    let registry = Registry::unchecked(Box::new(engine), 1);
    registry.stored_schema().and_then(|_| registry.migrate_between(0, 1)).unwrap();
    let rows = format!(
        "INSERT INTO marks VALUES ('watch', 5000);
         INSERT INTO log VALUES (7, 1700000000, 'web1', 'noticed', NULL, 'saltward', 'accepted in Salt');
         INSERT INTO incarnations VALUES ('i1', 'web1', '{}', 'text', 'default', 'g1', 0, 0, 7, 1, NULL, NULL, NULL);
         INSERT INTO tokens VALUES ('g1', 'hash', 'grant', 'web1', NULL, 'default', NULL, 6, NULL, NULL, 1, 1, 0);
         INSERT INTO rules VALUES ('banned', 'ban', ''), ('web1', 'ban', '{}'), ('web2', 'protect', '');
         INSERT INTO liveness VALUES ('i1', NULL, 0, 1, NULL, NULL, NULL, NULL, NULL, NULL, 0);
         INSERT INTO masters VALUES (9, 'salt2', 9, NULL, 0, 0, 0, '{{}}', 0, 0, 0, NULL);
         INSERT INTO seen VALUES (1, 'web2', 'pending', NULL, NULL)",
        key(1).id(), key(2).id());
    registry.engine.batch(&rows).and_then(|()| registry.migrate_between(1, schema)).unwrap();
    registry
}

/// The last statement of the last migration fails while this table has its name.
fn assert_migrates_whole_or_not_at_all(old: &Registry, schema: u64, open: impl Fn() -> Result<Registry>) {
    old.engine.batch("CREATE TABLE master_key_changes (other BIGINT)").unwrap();
    assert!(open().err().unwrap().message.contains("master_key_changes"));
    assert_eq!(old.stored_schema(), Ok(schema));
    assert_eq!(old.engine.batch("SELECT way FROM incarnations").is_ok(), schema >= 5);
    old.engine.batch("DROP TABLE master_key_changes").unwrap();

    let new = open().unwrap();
    let Incarnation { machine, origin, grant, .. } = new.stored_holder(&id("web1")).unwrap().unwrap();
    assert_eq!(origin, Origin { way: Some(Way::Salt), ..Origin::default() });
    assert_eq!((machine.accepted_at.as_second(), machine.was_found), (1_700_000_000, true));
    assert!(grant.as_deref() == Some("g1") && new.tokens().unwrap()[0].operator.is_none());
    assert_eq!(new.seen_unaccepted().unwrap()[0].seen_at, ListenTime(5000));
    assert!(new.masters()[0].server_schema < SCHEMA);
    let ban_files =
        ["banned", "web1", "web2"].map(|name| new.work_in(9, &id(name)).unwrap().map(|it| it.ban_file));
    assert_eq!(ban_files, [Some(Some(true)), None, None]);
    assert_eq!(new.stored_schema(), Ok(SCHEMA));
}

#[test]
fn a_file_of_each_earlier_schema_is_copied_and_then_migrated_atomically() {
    for schema in 1..SCHEMA {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("registry.db");
        // It stays open, so its rows are only in the journal, as after a crash.
        let old = earlier(Sqlite::open(&path).unwrap(), schema);
        assert_migrates_whole_or_not_at_all(&old, schema, || Registry::in_file(&path, 1));

        let copy = Sqlite::reader(&folder.path().join(format!("registry.db.schema-{schema}"))).unwrap();
        let copy = Registry::unchecked(Box::new(copy), 1);
        assert_eq!((copy.stored_schema(), copy.count_rows("incarnations")), (Ok(schema), 1));
    }
}

#[test]
fn a_file_is_not_migrated_unless_its_copy_can_be_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("registry.db");
    let old = earlier(Sqlite::open(&path).unwrap(), 1);
    std::fs::create_dir(folder.path().join("registry.db.schema-1")).unwrap();
    assert!(Registry::in_file(&path, 1).err().unwrap().message.contains("registry.db.schema-1"));
    assert_eq!(old.stored_schema(), Ok(1));
}

#[test]
fn a_database_is_migrated_atomically_and_then_refuses_a_server_that_was_running() {
    let Some(server) = Postgres::start(&Sandbox::default()) else { return };
    for schema in 1..SCHEMA {
        let database: Database = server.create(&format!("schema{schema}")).parse().unwrap();
        let connect = || postgres::Postgres::open(&database, None).unwrap();
        let old = earlier(connect(), schema);
        assert_migrates_whole_or_not_at_all(&old, schema, || Registry::in_postgres(&database, 2));

        for (table, _) in tables().unwrap() {
            let refused = connect().batch(&format!("SET saltward.schema = {schema}; DELETE FROM {table}"));
            let refusal = refused.unwrap_err();
            assert!(refusal.kind == Kind::Unreachable && refusal.message.contains("upgrade"), "{refusal}");
        }
        // Servers before schema 3 name none.
        let unnamed = "SET application_name = 'saltward old'; DELETE FROM log";
        assert!(!server.allows(&format!("schema{schema}"), unnamed));
        assert_eq!(server.sql(&format!("schema{schema}"), "DELETE FROM log"), "DELETE 1");
    }
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, rubbish) = (folder.path().join("registry.db"), "rubbish ".repeat(1000));
    std::fs::write(&path, &rubbish).unwrap();
    assert_eq!(Registry::in_file(&path, 1).err().unwrap().code, "registry-damaged");
    assert_eq!(std::fs::read_to_string(path).unwrap(), rubbish);
}
