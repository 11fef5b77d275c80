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

    site.server.kill();
    let state = site.server.state_dir();
    files::remove(&state);
    files::make_dir(&state);
    std::fs::copy(&backup, state.join("registry.db")).unwrap();
    site.server.start();

    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.ids("--pool web"), ["web1"]);
    site.machine().with_key().enroll(&grant, "").outcome("accepted");
    assert_eq!(site.server.logged("accepted"), ["web1", "web2"]);
}
