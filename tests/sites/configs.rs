//! Odd configs with which Salt works, through the programs.

use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files, run};

use crate::{still_signs_in, working_without_saltward};

#[test]
fn a_master_with_odd_options_and_a_broken_drop_in_is_served() {
    let master = Master::new(&Sandbox::default(), Salt::V3008);
    master.configure("hash_type: SHA3_256\nopen_mode: 0\nlimit: .inf");
    files::write(&master.config_dir().join("master.d/extra.conf"), "pki_dir: /skipped\na: 1\na: 2\n");
    let site = Site::around(master.started(), "");
    site.server.run("doctor").succeeds().says("extra.conf: line 3: a is set twice");
    assert_eq!(files::count(&site.server.log_file(), "extra.conf"), 1);

    let mut machine = site.machine();
    machine.minion.configure("hash_type: sha3_256\ngrains:\n  role: 'web'#x");
    let enrolled = machine.enroll(&site.server.grant("web1"), "").outcome("accepted").json();
    assert_eq!(enrolled["fingerprint"], machine.minion.call("--local key.finger"));
    assert_eq!(enrolled["fingerprint"], site.server.row("web1")["fingerprint"]);
    still_signs_in(&site, &mut machine, "web1");
}

on_salt!(a_minion_that_looks_its_id_up_is_adopted_under_that_id_and_no_other: V3006, V3008);
fn a_minion_that_looks_its_id_up_is_adopted_under_that_id_and_no_other(salt: Salt) {
    let site = Site::live(salt, "");
    let mut machine = site.agentless("web1");
    let names = machine.root.join("names.yaml");
    files::write(&names, "NODE_NAME: web1\n");
    machine
        .minion
        .overrule(&format!("id: sdb://vars/NODE_NAME\nvars: {{driver: yaml, files: [{}]}}", names.display()));
    machine.minion.sign_in();
    // Until it has noticed web1's key, the server cannot know that it is not db1's.
    site.server.wait_for_state("web1", "unmanaged");
    let (key, token) = (machine.minion.key(), site.server.token("--public"));

    machine.run("enroll --if-needed").succeeds();
    machine.enroll(&token, "").fails(78).says("--id");
    machine.enroll(&site.server.grant("db1"), "").fails(78).says("sdb");
    machine.enroll(&token, "--id web1").outcome("adopted");
    assert_eq!(machine.problems(), [""; 0]);
    still_signs_in(&site, &mut machine, "web1");
    assert_eq!((machine.minion.key(), site.master.ids(Folder::Accepted)), (key, vec!["web1".into()]));
}

#[test]
fn a_key_folder_for_each_id_is_followed() {
    let site = Site::live(Salt::V3007, "");
    let mut machine = site.machine();
    machine.minion.configure("append_minionid_config_dirs: [pki_dir]");
    machine.enroll(&site.server.grant("web1"), "").fails(78).says("append_minionid_config_dirs");
    machine.minion.configure("id: web1");
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    assert!(machine.minion.pki_dir().join("web1/minion.pem").exists());
    still_signs_in(&site, &mut machine, "web1");
}

#[test]
fn what_keeps_a_minion_from_signing_in_is_named_on_both_sides() {
    let site = Site::offline("");
    let mut machine = site.heartbeating("web1", "default");
    for (yaml, code, named) in [
        ("transport: tcp", "transport", "transport is tcp"),
        ("file_client: local", "masterless", "file_client"),
        ("master_type: disable", "masterless", "master_type"),
        ("verify_master_pubkey_sign: True", "master-signature", "master_sign_pubkey"),
        ("signing_algorithm: other", "bad-salt-config", "'other' is not valid"),
        ("a: 1\na: 2", "bad-salt-config", "test.conf"),
    ] {
        machine.minion.overrule(yaml);
        assert_eq!(machine.problems(), [code]);
        saltward_tests::wait_until("the agent to tell the server", || {
            site.server.json("show web1")["problems"].to_string().contains(named)
        });
        machine.run("enroll").fails(78).says(named);
        machine.run("rotate").fails(78).says(named);
    }
    machine.minion.overrule("");
    saltward_tests::wait_until("the server to hear that all is well", || {
        site.server.problem("cannot-sign-in").is_none()
    });
    machine.kill_agent();
    assert_eq!(machine.minion.restarts(), 0);
}

#[test]
fn salt_minion_does_not_start_with_a_drop_in_that_a_master_would_skip() {
    let site = Site::live(Salt::V3008, "");
    let mut machine = working_without_saltward(&site, "web1");
    machine.minion.overrule("a: 1\na: 2");
    machine.minion.start();
    saltward_tests::wait_until("the minion to exit", || machine.minion.has_exited());
}

#[test]
fn a_cluster_id_that_salt_3006_ignores_is_refused_by_name() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).with_folders();
    master.configure("cluster_id: one");
    run(&mut Server::new(&master, "").serve_command()).fails(78).says("cluster_id");
}

#[test]
fn a_setting_that_an_operator_added_to_saltwards_file_stays() {
    let site = Site::live(Salt::V3008, "");
    let mut machine = working_without_saltward(&site, "web1");
    machine.enroll(&site.server.token("--public"), "").outcome("adopted");
    files::append(&machine.minion.config_dir().join("minion.d/saltward.conf"), "grains:\n  role: db\n");
    machine.run("rotate").succeeds();
    still_signs_in(&site, &mut machine, "web1");
    assert_eq!(machine.minion.call("grains.get role"), "db");
}
