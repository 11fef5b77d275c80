//! Taking the id of a live or protected machine needs a yes, even with no terminal to ask on.

use saltward_tests::{Folder, Key, Machine, Salt, Sandbox, Site, UNHURRIED, Wire, strings};
use serde_json::{Value, json};

use crate::fleet::{claimant, gets_pillar, master_with_pillar};

/// Has another machine's key denied for `id`.
fn deny_rival(site: &Site, id: &str) -> Key {
    let rival = site.key();
    site.master.place(Folder::Denied, id, &rival.public);
    site.server.wait_for_state(id, "denied");
    rival
}

/// A machine that heartbeats, and the key that it has replaced.
fn rebuilt(site: &Site, id: &str) -> (Machine, Key) {
    let old = site.enrolled(id, "default").minion.key();
    let mut machine = site.machine().with_key();
    machine.enroll(&site.server.grant(id), "").outcome("replaced");
    machine.start_agent();
    site.server.wait_for_state(id, "alive");
    (machine, old)
}

fn protected(site: &Site, id: &str) -> Machine {
    let machine = site.enrolled(id, "default");
    site.server.run(&format!("protect {id}")).succeeds();
    machine
}

/// Requires that an order changes nothing without `--yes`, and leaves `id` with `after` with it.
#[track_caller]
fn assert_command_needs_yes(site: &Site, id: &str, line: &str, after: Option<String>) {
    let before = site.master.accepted(id);
    site.server.run(line).fails(77).says("error[needs-yes]").says("--yes");
    assert_eq!(site.master.accepted(id), before);
    site.server.run(&format!("{line} --yes")).succeeds();
    assert_eq!(site.master.accepted(id), after);
}

/// Requires that a request changes nothing without `yes`, and leaves its id with `after` with it.
#[track_caller]
fn assert_request_needs_yes(site: &Site, route: &str, mut body: Value, after: Option<String>) {
    let api = Wire::to(&site.server, None).bearing(&site.server.operator("alice", "admin"));
    let path = format!("/v1/operator/{route}");
    let id = body["id"].as_str().unwrap().to_owned();
    let before = site.master.accepted(&id);
    assert_eq!(api.refusal(&path, &body), (403, "needs-yes".into()));
    assert_eq!(site.master.accepted(&id), before);

    body["yes"] = true.into();
    let (status, reply) = api.post(&path, &body);
    assert_eq!(status, 200, "{reply}");
    assert_eq!(site.master.accepted(&id), after);
}

#[test]
fn with_no_terminal_a_live_or_protected_machine_loses_its_id_only_with_yes() {
    let site = Site::offline(UNHURRIED);
    let _db1 = site.heartbeating("db1", "default");
    site.server.run("protect db1").succeeds();
    let rival = deny_rival(&site, "db1");
    site.server.run("retire db1").fails(77).says("error[needs-yes]");
    assert_command_needs_yes(&site, "db1", "approve db1", Some(rival.fingerprint()));

    let (_live, _) = rebuilt(&site, "live");
    let rival = deny_rival(&site, "live");
    assert_command_needs_yes(&site, "live", "approve live", Some(rival.fingerprint()));

    let (_restored, old) = rebuilt(&site, "restored");
    assert_command_needs_yes(&site, "restored", "restore restored --replace", Some(old.fingerprint()));

    protected(&site, "off");
    let rival = deny_rival(&site, "off");
    assert_command_needs_yes(&site, "off", "approve off", Some(rival.fingerprint()));

    protected(&site, "retired");
    assert_command_needs_yes(&site, "retired", "retire retired", None);
}

#[test]
fn in_the_api_a_live_or_protected_machine_loses_its_id_only_with_yes() {
    let site = Site::offline(UNHURRIED);
    let (_live, _) = rebuilt(&site, "live");
    let rival = deny_rival(&site, "live").fingerprint();
    assert_request_needs_yes(&site, "approve", json!({ "id": "live", "fingerprint": rival }), Some(rival));

    let (_restored, old) = rebuilt(&site, "restored");
    let restore = json!({ "id": "restored", "replace": true });
    assert_request_needs_yes(&site, "restore", restore, Some(old.fingerprint()));

    protected(&site, "retired");
    assert_request_needs_yes(&site, "retire", json!({ "id": "retired" }), None);
}

#[test]
fn a_ban_needs_no_yes_and_nor_does_retiring_a_key_that_is_not_protected() {
    let site = Site::offline(UNHURRIED);
    let _machines = ["by-command", "by-api", "unprotected"].map(|id| site.heartbeating(id, "default"));
    site.server.run("protect --match by-*").succeeds();

    site.server.run("ban by-command").succeeds();
    let api = Wire::to(&site.server, None).bearing(&site.server.operator("alice", "admin"));
    assert_eq!(api.post("/v1/operator/ban", &json!({ "id": "by-api" })).0, 200);
    site.server.run("retire unprotected").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn a_holder_with_no_agent_is_pinged_and_needs_a_yes_only_if_it_answers() {
    // The minion signs in before the server starts, so only a ping can show that it lives.
    let master = master_with_pillar(&Sandbox::default(), Salt::V3008).started();
    let mut holder = Machine::new(&master).with_key();
    holder.minion.configure("id: live");
    master.place(Folder::Accepted, "live", &holder.minion.key().public);
    master.place(Folder::Accepted, "dead", &master.sandbox.key().public);
    holder.minion.sign_in();
    master.wait_for_ping("live");
    let site = Site::around(master, "ping-interval = 'never'\nping-timeout = '10s'");
    site.server.wait_for_master_up();
    let [live_rival, dead_rival] = ["live", "dead"].map(|id| {
        let rival = claimant(&site, id);
        site.master.place(Folder::Denied, id, &rival.minion.key().public);
        site.server.wait_for_state(id, "denied");
        rival
    });
    assert_eq!(site.server.last_seen("live"), None);
    let bus = site.master.bus();

    site.server.run("approve live").fails(77).says("error[needs-yes]");
    site.assert_accepts("live", &holder);
    assert!(!gets_pillar(&live_rival, "live"));
    assert_eq!(strings(&site.server.json("approve live --dry-run")["warnings"], "id"), ["live"]);

    site.server.run("approve dead").succeeds();
    assert!(bus.jobs().iter().any(|job| job["fun"] == "test.ping" && job["minions"] == json!(["dead"])));
    site.assert_accepts("dead", &dead_rival);

    site.server.run("approve live --yes").succeeds();
    site.server.wait_for_no_rotation_owed();
    assert!(gets_pillar(&live_rival, "live"));
}

#[test]
fn a_holder_whose_agent_has_stopped_is_pinged_too() {
    let site = Site::live(Salt::V3006, "ping-interval = 'never'\nping-timeout = '10s'");
    let mut holder = site.working("db1", "default");
    site.master.wait_for_ping("db1");
    site.server.wait_for_master_up();
    holder.kill_agent();
    site.server.wait_for_state("db1", "silent");
    deny_rival(&site, "db1");

    site.server.run("approve db1").fails(77).says("it answers Salt's ping");
    site.assert_accepts("db1", &holder);
}
