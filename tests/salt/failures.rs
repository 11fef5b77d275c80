//! A server that is absent or is not the one that the token names.

use saltward_tests::{Folder, Server, Site, files, wait_until};

#[test]
fn a_server_with_another_key_is_refused() {
    let mut site = Site::offline("");
    let grant = site.server.grant("web1");
    site.server.stop();
    let mut other = Server::new(&site.master, "");
    other.port = site.server.port;
    other.start();

    let machine = site.machine().with_key();
    let key = machine.minion.key();
    machine.enroll(&grant, "").fails(77).says("pin");
    assert_eq!(machine.minion.key(), key);
    assert!(!machine.minion.pki_dir().join("minion_master.pub").exists());
    assert_eq!(other.ids(""), [""; 0]);
}

#[test]
fn a_mangled_token_is_a_configuration_error_that_does_not_echo_it() {
    let site = Site::offline("");
    let grant = site.server.grant("web1");
    let machine = site.machine().with_key();
    let key = machine.minion.key();
    let middle = grant.len() / 2;
    let mut mistyped = grant.clone();
    mistyped.replace_range(middle..=middle, if grant[middle..].starts_with('A') { "B" } else { "A" });

    for token in [&grant[..grant.len() - 8], &grant[1..], &mistyped, "sw1.", "hunter2"] {
        let output = machine.enroll(token, "--id web1 --wait 2s").fails(78).says("token");
        assert!(!output.mentions(&grant[middle + 1..middle + 20]), "{output}");
    }
    assert_eq!(machine.minion.key(), key);
    machine.enroll(&grant, "").outcome("accepted");
}

#[test]
fn a_stopped_server_is_unreachable_and_costs_no_key() {
    let mut site = Site::offline("");
    let (machine, grant) = (site.machine().with_key(), site.server.grant("web1"));
    let key = machine.minion.key();
    site.server.stop();

    machine.enroll(&grant, "--wait 2s").fails(69).says(format!("127.0.0.1:{}", site.server.port));
    assert_eq!(machine.minion.key(), key);
    site.server.run("list").fails(69);
    site.server.run("status --json").fails(69);
}

#[test]
fn enroll_waits_for_a_server_that_is_not_up_yet() {
    let mut site = Site::offline("");
    let (machine, grant) = (site.machine(), site.server.grant("web1"));
    site.server.stop();

    let enrolling = machine.start_enrolling(&grant, "");
    // It saves its new key just before it asks.
    let saved = || files::snapshot(&machine.root).values().any(|text| text.contains("PRIVATE KEY"));
    wait_until("the agent to save a key", saved);
    site.server.start();
    enrolling.finish().outcome("accepted");
    site.assert_accepts("web1", &machine);
}

#[test]
fn the_boot_gate_opens_without_a_server_only_for_a_machine_that_has_enrolled() {
    let mut site = Site::offline("");
    let (machine, token) = (site.machine(), site.server.token("--match web*"));
    machine.enroll(&token, "--id web1").outcome("accepted");
    site.server.stop();

    machine.enroll(&token, "--if-needed --wait 2s").succeeds();
    assert_eq!(machine.minion.restarts(), 0);
    site.machine().enroll(&token, "--id web2 --if-needed --wait 2s").fails(69);
}

#[test]
fn a_killed_server_forgets_nothing_and_its_agents_come_back() {
    let mut site = Site::offline("");
    let _web1 = site.heartbeating("web1", "web");
    let grant = site.server.grant("web2");
    site.server.kill();
    site.server.start();

    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.row("web1")["pool"], "web");
    site.machine().enroll(&grant, "").outcome("accepted");
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2"]);
}
