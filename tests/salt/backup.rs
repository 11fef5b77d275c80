//! Backing up a running server.

use std::os::unix::fs::PermissionsExt;

use saltward_tests::{Site, files};

#[test]
fn one_file_brings_back_the_registry_the_tokens_and_the_pinned_key() {
    let mut site = Site::offline("");
    let _web1 = site.heartbeating("web1", "web");
    let grant = site.server.grant("web2");
    let backup = site.master.sandbox.path("backup.db");
    // A relative path is the operator's, not the server's.
    site.server.run("backup backup.db").succeeds();
    assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o077, 0, "it holds a private key");

    restore(&mut site);

    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.ids("--pool web"), ["web1"]);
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

    restore(&mut site);
    old.run("enroll").fails(75);
    site.assert_accepts("web1", &new);
}

fn restore(site: &mut Site) {
    site.server.kill();
    let state = site.server.state_dir();
    files::remove(&state);
    files::make_dir(&state);
    std::fs::copy(site.master.sandbox.path("backup.db"), state.join("registry.db")).unwrap();
    site.server.start();
}
