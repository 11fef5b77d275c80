//! Who hears a machine, and who has to be asked before it loses its key.

use saltward_tests::{Salt, wait_until};

use crate::pair::Pair;

#[test]
fn a_heartbeat_at_any_server_counts_and_the_agent_fails_over() {
    let Some(mut pair) = Pair::offline("") else { return };
    let _web1 = pair.a.heartbeating("web1", "web");
    pair.b.server.wait_for_heartbeats("web1", 2);
    let rival = pair.b.machine().with_key();
    let claim = || rival.enroll(&pair.b.server.token("--match web* --pool web"), "--id web1");
    claim().fails(75).says("live machine");

    pair.a.server.kill();
    pair.b.server.wait_for_heartbeats("web1", 3);
    pair.a.server.start();
    pair.a.server.wait_for_heartbeats("web1", 2);
    assert!(!pair.a.server.has_flag("web1", "clone"));
}

#[test]
fn clones_that_heartbeat_at_different_servers_are_flagged() {
    let Some(pair) = Pair::offline("") else { return };
    let original = pair.a.heartbeating("web1", "default");
    let mut copy = pair.b.machine().copied_from(&original);
    copy.enroll(&pair.b.server.token("--public"), "").outcome("unchanged");
    copy.start_agent();
    pair.sites().iter().for_each(|site| drop(site.server.wait_for_problem("clone")));
}

#[test]
fn every_master_takes_part_in_the_last_ping_and_an_absent_one_blocks_it() {
    let settings = "ping-timeout = '10s'\nping-interval = 'never'\n[pools.web]\nretire-after = '4s'";
    let Some(mut pair) = Pair::live(Salt::V3008, settings) else { return };
    // The first server does the timed work, and cannot see this minion, whose agent is not running.
    let mut quiet = pair.machine(true, "b").with_key();
    quiet.enroll(&pair.a.server.grant("quiet"), "").outcome("accepted");
    quiet.minion.sign_in();
    pair.b.master.wait_for_ping("quiet");
    pair.a.server.run("pool set web quiet").succeeds();
    pair.a.enrolled("dead", "web");
    pair.wait_for_key("dead", None);
    pair.sites().iter().for_each(|site| site.assert_accepts("quiet", &quiet));
    assert_eq!(pair.b.server.logged("retired"), ["dead"]);

    pair.a.server.run("protect quiet").succeeds();
    let name = pair.name_of_b();
    pair.b.server.kill();
    let blocked = pair.a.enrolled("blocked", "web");
    wait_until("retirement to be blocked", || {
        pair.a
            .server
            .problem("cannot-retire")
            .is_some_and(|problem| problem["message"].as_str().unwrap().contains(&name))
    });
    pair.a.server.run("prune --unseen-for 1s --yes").fails(69).says(&name);
    pair.a.assert_accepts("blocked", &blocked);
    pair.a.server.run(&format!("master forget {name}")).succeeds();
    pair.a.server.wait_for_state("blocked", "retired");
}
