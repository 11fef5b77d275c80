//! Backing up a running server.

use std::os::unix::fs::PermissionsExt;

use saltward_tests::{Folder, Site, files, run};

#[test]
fn one_file_brings_back_the_registry_the_tokens_and_the_pinned_key() {
    let mut site = Site::offline("");
    let _web1 = site.heartbeating("web1", "web");
    let grant = site.server.grant("web2");
    let backup = site.master.sandbox.path("backup.db");
    // A relative path is the operator's, not the server's.
    site.server.run("backup backup.db").succeeds();
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o077, 0, "it holds a private key");

    site.restore_backup();

    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.ids("--pool web"), ["web1"]);
    site.server.run("resume").succeeds();
    site.machine().with_key().enroll(&grant, "").outcome("accepted");
    assert_eq!(site.server.logged("accepted"), ["web1", "web2"]);
}

#[test]
fn a_grant_that_a_backup_has_as_unspent_does_not_let_its_old_machine_evict_the_successor() {
    let mut site = Site::offline("");
    let (old, new, grant) = (site.machine().with_key(), site.machine().with_key(), site.server.grant("web1"));
    site.server.run("backup backup.db").succeeds();
    old.enroll(&grant, "").outcome("accepted");
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");

    site.restore_backup();
    site.server.run("resume").succeeds();
    old.run("enroll").fails(75);
    site.assert_accepts("web1", &new);
}

#[test]
fn a_backup_beside_an_empty_key_folder_is_called_that_and_its_advice_revives_no_retired_key() {
    let mut site = Site::offline("");
    let (web1, _web2) = (site.enrolled("web1", "default"), site.heartbeating("web2", "default"));
    site.server.run("backup backup.db").succeeds();
    site.server.run("retire web2").succeeds();
    site.server.kill();
    files::remove(&site.master.folder(Folder::Accepted).join("web1"));
    site.restore_backup();

    site.server.run("status").exits(1).says("the registry is a backup").says("lacks 2 accepted keys");
    let advice = site.server.problem("keys-vanished").unwrap()["fix"].to_string();
    assert!(advice.contains("saltward restore ID") && !advice.contains("--since"), "{advice}");
    site.server.run("restore web1").succeeds();
    site.server.run("resume").succeeds();
    site.assert_accepts("web1", &web1);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    assert_eq!(site.server.problem("keys-vanished"), None);
}

#[test]
fn a_registry_of_zero_bytes_is_refused_as_damaged_and_one_that_was_moved_away_is_made_anew() {
    let mut site = Site::offline("");
    site.server.run("ban web1").succeeds();
    site.server.kill();
    let registry = site.server.state_dir().join("registry.db");
    files::write(&registry, "");
    run(&mut site.server.serve_command()).fails(1).says("error[registry-damaged]").says("empty");
    assert_eq!(files::read(&registry), "");

    files::remove(&registry);
    site.server.start();
    assert_eq!(site.server.ids("--state banned"), [""; 0]);
    assert_eq!(site.server.ids("--state rejected"), ["web1"], "the ban's file keeps the id out");
}

#[test]
fn a_stopped_servers_registry_is_whole_without_its_journal() {
    let mut site = Site::offline("");
    site.server.run("ban web1").succeeds();
    site.server.stop();
    files::remove(&site.server.state_dir().join("registry.db-wal"));
    site.server.start();
    assert_eq!(site.server.ids("--state banned"), ["web1"]);
}
