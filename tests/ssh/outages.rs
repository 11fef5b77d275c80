//! Nothing but news changes a block.

use std::fs;

use saltward_tests::{Disk, Site, files, wait_until};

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

/// Returns once the agent has done all that it does by itself.
fn restart_without_a_server(host: &mut Host) {
    host.machine.kill_agent();
    let log = host.machine.agent_log();
    let complaints = || files::count(&log, "SSH keys: cannot reach");
    let earlier = complaints();
    host.machine.start_agent();
    wait_until("the agent to miss the server", || complaints() > earlier);
}

#[test]
fn an_agent_that_dies_at_any_step_brings_no_key_back() {
    if !has_openssh() {
        return;
    }
    let mut site = Site::offline(POOLS);
    let [mut a, b] = pool(&site, ["a", "b"]);
    for step in 1.. {
        a.machine.die_at_step(step);
        site.server.run("retire b").succeeds();
        wait_until("a death, or the end of b", || a.machine.agent_has_died() || a.trust_in(&b) == [false; 2]);
        a.machine.kill_agent();
        a.machine.disarm();
        let at_death = a.trust_in(&b);

        site.server.stop();
        restart_without_a_server(&mut a);
        assert_eq!(a.trust_in(&b), at_death, "step {step}");
        if at_death == [false; 2] {
            assert!(step > 2, "there are no failpoints; is this a release build?");
            break;
        }
        site.server.start();
        a.machine.kill_agent();
        a.machine.start_agent();
        a.wait_to_distrust(&b);
        site.server.run("restore b").succeeds();
        a.wait_to_trust(&b);
    }
}

#[test]
fn changes_that_could_not_be_stored_are_not_rolled_back_and_later_ones_arrive() {
    if !has_openssh() {
        return;
    }
    let mut site = Site::offline(POOLS);
    let a = Host::new(&site, "a");
    files::make_dir(&a.machine.state_dir().join("ssh"));
    let Some(disk) = Disk::under(&a.machine.state_dir().join("ssh")) else { return };
    let (mut a, [b, c]) = (a.join(&site, "web"), pool(&site, ["b", "c"]));
    [&b, &c].iter().for_each(|other| a.wait_to_trust(other));
    disk.make_read_only();
    site.server.run("ban b").succeeds();
    a.wait_to_distrust(&b);

    site.server.stop();
    restart_without_a_server(&mut a);
    assert_eq!([a.trust_in(&b), a.trust_in(&c)], [[false; 2], [true; 2]]);
    site.server.start();
    site.server.run("ban c").succeeds();
    a.wait_to_distrust(&c);
    assert_eq!(a.trust_in(&b), [false; 2]);
}

#[test]
fn an_agent_that_has_lost_what_it_stored_still_hears_that_it_has_left_the_pool() {
    if !has_openssh() {
        return;
    }
    let site = Site::offline(POOLS);
    let [b, moved, banned] = pool(&site, ["b", "moved", "banned"]);
    for (mut host, order) in [(moved, "pool set default moved"), (banned, "ban banned")] {
        host.machine.kill_agent();
        files::remove(&host.machine.state_dir().join("ssh/trust.json"));
        site.server.run(order).succeeds();
        host.machine.start_agent();
        host.wait_to_distrust(&b);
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
    restart_without_a_server(&mut a);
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
    // A restored registry orders its news by the second, so one must have passed.
    site.server.wait_for_heartbeats("a", 2);
    let latest = Host::new(&site, "latest").join(&site, "web");
    a.wait_to_trust(&latest);
    assert_eq!(
        [&old_b, &moved, &new_b, &newcomer].map(|other| a.trust_in(other)),
        [[false; 2], [false; 2], [true; 2], [true; 2]]
    );
}
