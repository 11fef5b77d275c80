//! Dead machines' keys go by themselves.

use saltward_tests::{Folder, Salt, Site, files, strings, wait_until};

const POOL: &str = "[pools.web]\nretire-after = '4s'";

on_salt!(autoscaling_leaves_only_the_keys_of_machines_that_exist: V3006, V3008);
fn autoscaling_leaves_only_the_keys_of_machines_that_exist(salt: Salt) {
    let site = Site::live(salt, "[pools.web]\nretire-after = '8s'");
    drop(site.heartbeating("vm", "default"));
    site.agentless("unmanaged");
    let [leaves, mut killed, _lives] = ["leaves", "killed", "lives"].map(|id| site.heartbeating(id, "web"));

    leaves.run("leave").succeeds();
    assert_eq!(site.master.accepted("leaves"), None);
    killed.switch_off();
    site.server.wait_for_state("killed", "retired");
    wait_until("the key to go", || site.master.accepted("killed").is_none());
    assert_eq!(site.master.ids(Folder::Accepted), ["lives", "unmanaged", "vm"]);

    // It was only switched off after all.
    killed.start_agent();
    site.server.wait_for_state("killed", "alive");
    assert_eq!(site.server.logged("reinstated"), ["killed"]);
    assert_eq!(site.server.row("killed")["pool"], "web");
    killed.minion.sign_in();
    site.master.wait_for_ping("killed");
    assert_eq!(site.master.accepted("leaves"), None);
}

on_salt!(a_minion_that_answers_keeps_its_key_when_its_agent_has_crashed: V3006, V3008);
fn a_minion_that_answers_keeps_its_key_when_its_agent_has_crashed(salt: Salt) {
    let site = Site::live(salt, &format!("ping-timeout = '10s'\n{POOL}"));
    let mut machine = site.working("web1", "web");
    machine.kill_agent();
    let rival = site.machine().with_key();
    let claim = rival.start_enrolling(&site.server.token("--match web* --pool web"), "--id web1 --wait 15s");
    site.enrolled("control", "web");

    site.server.wait_for_state("control", "retired");
    claim.finish().fails(75);
    assert_eq!(site.server.wait_for_problem("agent-silent")["ids"][0], "web1");
    site.assert_accepts("web1", &machine);
    assert_eq!(site.server.logged("retired"), ["control"]);
}

on_salt!(two_hundred_expiries_cost_one_aes_rotation: V3006, V3008);
fn two_hundred_expiries_cost_one_aes_rotation(salt: Salt) {
    let site = Site::live(salt, "");
    let bus = site.master.bus();
    let token = site.server.token("--match web* --pool web");
    let ids: Vec<_> = (0..200).map(|number| format!("web{number:03}")).collect();
    for id in &ids {
        site.machine().with_key().start_enrolling(&token, &format!("--id {id}")).finish().outcome("accepted");
    }
    wait_until("all to be silent", || site.server.ids("--state silent") == ids);

    site.server.configure("[pools.web]\nretire-after = '2s'\nbrake = false");
    site.server.reload();
    wait_until("every key to go", || site.master.ids(Folder::Accepted).is_empty());
    wait_until("the rotation", || {
        bus.aes_rotations() > 0 && site.server.status()["aes_rotation_owed"] == false
    });

    let mut retired = site.server.logged("retired");
    retired.sort();
    assert_eq!(retired, ids);
    assert_eq!(bus.aes_rotations(), 1);
    assert!(!site.master.dfn().exists());
    assert_eq!(site.server.status()["paused"], false, "its own work is no mass disappearance");
}

#[test]
fn protection_and_a_pause_hold_retirement_back_until_they_are_lifted() {
    let site = Site::live(Salt::V3007, POOL);
    let _witness = site.heartbeating("witness", "default");
    site.server.run("pause").succeeds();
    site.enrolled("web1", "web");
    site.enrolled("web2", "web");
    site.server.run("protect web2").succeeds();
    assert!(site.server.has_flag("web2", "protected"));

    site.server.wait_for_heartbeats("witness", 14);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2", "witness"]);
    site.server.wait_for_problem("paused");

    site.server.run("resume").succeeds();
    site.server.wait_for_state("web1", "retired");
    site.server.wait_for_heartbeats("witness", 2);
    assert_eq!(site.master.ids(Folder::Accepted), ["web2", "witness"]);

    site.server.run("unprotect --match web*").succeeds();
    site.server.wait_for_state("web2", "retired");
    let log = site.server.json("log web2");
    let retirement = log.as_array().unwrap().iter().find(|entry| entry["event"] == "retired").unwrap();
    assert!(retirement["message"].as_str().unwrap().contains("silent"), "{retirement}");
    assert!(strings(&log, "id").iter().all(|id| id == "web2"));
}

#[test]
fn a_dry_run_reports_and_writes_nothing_of_salts() {
    let mut site = Site::live(Salt::V3008, "");
    let _witness = site.heartbeating("witness", "default");
    site.enrolled("web1", "web");
    let grant = site.server.grant("web2");
    site.server.stop();
    let before = files::snapshot(&site.master.pki_dir());

    site.server.configure(POOL);
    let mut serve = site.server.serve_command();
    site.server.start_as(serve.arg("--dry-run"));
    site.server.wait_for_event("web1", "dry-run");
    site.machine().with_key().enroll(&grant, "").fails(75).says("--dry-run");
    site.server.run("retire witness").fails(1).says("--dry-run");
    site.server.wait_for_heartbeats("witness", 8);

    assert_eq!(files::snapshot(&site.master.pki_dir()), before);
    assert!(!site.master.dfn().exists());
}
