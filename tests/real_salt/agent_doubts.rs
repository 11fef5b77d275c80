//! Where the agent cannot be sure, it leaves a minion that works as it is.

use saltward_salt::KeyKind;
use saltward_tests::{Folder, Machine, Master, Salt, Sandbox, Site, files, run, wait_until};

use crate::key_kinds::{kind_of, options};

/// Runs the agent as on a machine where Salt is not installed yet.
fn without_salt(machine: &Machine, line: &str, token: &str) -> saltward_tests::Output {
    run(machine.command(line).env("PATH", "/usr/bin:/bin").env("SALTWARD_TOKEN", token))
}

/// Puts a token of the `other` deployment into the machine's token file.
fn leave_token_for(other: &Site, machine: &Machine) {
    let token_file = machine.root.join("token");
    files::append(&machine.config_file(), &format!("token-file = '{}'\n", token_file.display()));
    files::write(&token_file, &other.server.token("--match *"));
}

#[test]
fn an_outage_does_not_move_a_machine_that_has_a_token_for_another_deployment() {
    let mut site = Site::offline("");
    let other = Site::offline("");
    let mut machine = site.enrolled("web1", "default");
    leave_token_for(&other, &machine);
    let before = files::snapshot(&machine.minion.config_dir());

    site.server.stop();
    machine.start_agent();
    wait_until("the agent to act on the outage", || {
        files::count(&machine.agent_log(), "cannot reach") > 0 || other.master.accepted("web1").is_some()
    });
    assert_eq!(other.master.accepted("web1"), None);
    site.server.start();
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(other.server.ids(""), [""; 0]);
    assert_eq!(files::snapshot(&machine.minion.config_dir()), before);
    assert_eq!(machine.minion.restarts(), 0);

    // The token is still good for the move that it was meant for.
    machine.minion.overrule(&format!("master_port: {}", other.master.ret_port));
    machine.run("--json enroll").outcome("accepted");
    other.assert_accepts("web1", &machine);
}

#[test]
fn a_repair_at_the_gate_does_not_try_a_token_for_another_deployment_again() {
    let site = Site::offline("");
    let mut other = Site::offline("");
    let machine = site.enrolled("web1", "default");
    leave_token_for(&other, &machine);
    other.server.stop();
    machine.run("enroll --if-needed --wait 0s").succeeds();
    other.server.start();

    machine.minion.install_key(&site.key());
    machine.pass_gate("");
    assert_eq!(other.server.ids(""), [""; 0]);
    site.assert_accepts("web1", &machine);

    // The token is still good for the move that it was meant for.
    machine.minion.overrule(&format!("master_port: {}", other.master.ret_port));
    machine.run("--json enroll").outcome("accepted");
    other.assert_accepts("web1", &machine);
}

on_salt!(a_mistyped_master_type_is_named_and_blocks_a_rotation_and_a_restart: V3006_0, V3007_1, V3008_7);
fn a_mistyped_master_type_is_named_and_blocks_a_rotation_and_a_restart(salt: Salt) {
    let site = Site::around(Master::new(&Sandbox::default(), salt).with_folders(), "");
    let machine = site.enrolled("web1", "default");
    let key = machine.minion.key();
    machine.minion.overrule("master_type: failovr");
    machine.run("rotate").fails(78).says("does not start with the master_type");
    without_salt(&machine, "rotate", "").fails(78).says("cannot ask");
    without_salt(&machine, "status", "").exits(1).says("bad-salt-config");
    files::remove(&machine.minion.pem_file());
    machine.run("enroll").says("does not start with the master_type");
    assert_eq!(machine.minion.key(), key);
    assert_eq!(machine.minion.restarts(), 0);

    machine.minion.overrule("master_type: failover");
    machine.run("rotate").succeeds();
}

#[test]
fn salt_alone_exits_with_a_mistyped_master_type() {
    let master = Master::new(&Sandbox::default(), Salt::V3008_7);
    let mut machine = Machine::new(&master);
    machine.minion.configure("id: web1\nmaster_type: failovr");
    machine.minion.start();
    wait_until("the minion to exit", || machine.minion.has_exited());
    assert!(files::count(&master.sandbox.log(&machine.root, "salt-minion"), "Invalid keyword 'failovr'") > 0);
}

#[test]
fn a_machine_that_enrols_before_an_old_salt_is_installed_gets_a_key_that_it_can_use() {
    let master = Master::new(&Sandbox::default(), Salt::V3006_0).started();
    let alone = Machine::new(&master).with_key();
    alone.minion.configure(&format!("id: alone\n{}", options(KeyKind::Ed25519)));
    master.place(Folder::Accepted, "alone", &alone.minion.key().public);
    assert!(alone.minion.pillar().is_some());

    let site = Site::around(master, "");
    site.server.wait_for_master_up();
    // The server refuses a key of the wrong kind only while its master is up.
    let enrols = |site: &Site, id: &str, line: &str| {
        let machine = site.machine();
        machine.minion.configure(&options(KeyKind::Ed25519));
        let enrolled = without_salt(&machine, line, &site.server.grant(id));
        // A later Salt would follow those options, and could not use this key.
        let report = enrolled.outcome("accepted").says("its config calls for Ed25519").json();
        assert_eq!(kind_of(&machine), Some(KeyKind::Rsa));
        assert_eq!(report["fingerprint"], machine.fingerprint());
        site.assert_accepts(id, &machine);
        assert_eq!(machine.problems(), [""; 0]);
        machine
    };
    let offline = Site::around(Master::new(&Sandbox::default(), Salt::V3006_0).with_folders(), "");
    for (id, line) in
        [("by-hand", "--json enroll --wait 30s"), ("by-gate", "--json enroll --if-needed --wait 30s")]
    {
        assert!(enrols(&site, id, line).minion.pillar().is_some());
        enrols(&offline, id, line);
    }
}

#[test]
fn a_rename_in_the_middle_of_a_repair_stands() {
    let site = Site::offline("");
    let machine = site.heartbeating("web1", "default");
    // The agent reads this at its next write, and then waits until the pipe is closed.
    let failpoint = machine.root.join("failpoint");
    run(site.master.sandbox.command("mkfifo").arg(&failpoint)).succeeds();
    files::remove(&machine.minion.pub_file());
    let pipe = std::fs::File::options().write(true).open(&failpoint).unwrap();
    files::remove(&failpoint);
    files::write(&machine.minion.id_file(), "shop1\n");
    drop(pipe);

    wait_until("the repair", || files::count(&machine.agent_log(), "enrolled again") > 0);
    assert_eq!(files::read(&machine.minion.id_file()), "shop1\n");
    assert!(machine.minion.has_a_matching_pair());
}
