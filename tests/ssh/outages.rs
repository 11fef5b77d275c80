//! Nothing but news changes a block.

use std::fs;

use saltward_tests::{Site, files, wait_until};

use crate::host::{Host, POOLS, has_openssh, pool};

fn blocks(host: &Host) -> [String; 2] {
    [host.authorized_keys(), host.known_hosts()].map(|path| files::read(&path))
}

/// Leaves the server stopped, with its TLS key and no registry.
fn lose_the_registry(site: &mut Site) {
    site.server.stop();
    for name in ["registry.db", "registry.db-wal", "registry.db-shm"] {
        fs::remove_file(site.server.state_dir().join(name)).ok();
    }
}

#[test]
fn a_server_that_is_down_or_has_lost_its_registry_empties_no_block() {
    if !has_openssh() {
        return;
    }
    let mut site = Site::offline(POOLS);
    let [mut a, b, mut c] = pool(&site, ["a", "b", "c"]);
    let before = blocks(&a);

    lose_the_registry(&mut site);
    a.machine.kill_agent();
    let complaints =
        || files::count(&site.master.sandbox.log(&a.machine.root, "agent"), "SSH keys: cannot reach");
    let (earlier, log) = (complaints(), a.machine.agent_log());
    a.machine.start_agent();
    wait_until("the agent to miss the server", || files::count(&log, "SSH keys: cannot reach") > earlier);
    assert_eq!(blocks(&a), before);

    c.machine.kill_agent();
    site.server.start();
    ["a", "b"].iter().for_each(|id| site.server.wait_for_event(id, "ssh-published"));
    site.server.wait_for_heartbeats("a", 2);
    assert_eq!(blocks(&a), before);

    // Once its pool is set again it hears news, also of a machine that this registry never saw in it.
    site.server.run("pool set web a").succeeds();
    site.server.run("ban c").succeeds();
    a.wait_to_distrust(&c);
    assert_eq!(a.trust_in(&b), [true; 2]);
}

#[test]
fn an_older_registry_rolls_no_block_back() {
    if !has_openssh() {
        return;
    }
    let mut site = Site::offline(POOLS);
    let [a, mut old_b, moved] = pool(&site, ["a", "b", "moved"]);
    let backup = site.server.root.join("backup.db");
    site.server.run(&format!("backup {}", backup.display())).succeeds();
    old_b.machine.kill_agent();
    let [new_b, newcomer] = pool(&site, ["b", "newcomer"]);
    site.server.run("pool set db moved").succeeds();
    a.wait_to_distrust(&moved);
    assert_eq!(
        [&old_b, &new_b, &newcomer].map(|other| a.trust_in(other)),
        [[false; 2], [true; 2], [true; 2]]
    );

    lose_the_registry(&mut site);
    fs::copy(backup, site.server.state_dir().join("registry.db")).unwrap();
    site.server.start();
    site.server.wait_for_event("newcomer", "ssh-published");
    let latest = Host::new(&site, "latest").join(&site, "web");
    a.wait_to_trust(&latest);
    assert_eq!(
        [&old_b, &moved, &new_b, &newcomer].map(|other| a.trust_in(other)),
        [[false; 2], [false; 2], [true; 2], [true; 2]]
    );
}
