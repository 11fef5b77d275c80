//! Agents make new keys at the server's word.

use saltward_tests::{
    Folder, Machine, Process, Salt, Site, UNHURRIED, Wire, files, public_key, strings, wait_until,
};
use serde_json::json;

fn agents(site: &Site, count: usize, pool: &str) -> Vec<(String, Machine)> {
    let start = |number| {
        let (id, mut machine) =
            (format!("{pool}{number:02}"), site.enrolled(&format!("{pool}{number:02}"), pool));
        machine.start_agent();
        (id, machine)
    };
    let agents: Vec<_> = (0..count).map(start).collect();
    wait_until("the agents", || {
        agents.iter().all(|(_, it)| files::count(&it.agent_log(), "heartbeating as") > 0)
    });
    agents
}

#[track_caller]
fn wait_for_new_key(site: &Site, id: &str, machine: &Machine, old: &str) {
    wait_until("a new key on both sides", || {
        machine.fingerprint() != old && site.master.accepted(id) == Some(machine.fingerprint())
    });
}

/// Four of them have a running minion. With `SALTWARD_MINIONS=20`, all do.
#[test]
fn twenty_agents_rotate_by_one_command_with_no_denial_and_one_aes_rotation() {
    let minions = std::env::var("SALTWARD_MINIONS").map_or(4, |count| count.parse().unwrap());
    let site = Site::live(Salt::V3008, "heartbeat = '5s'\nminion-grace = '1h'");
    let (bus, mut fleet) = (site.master.bus(), agents(&site, 20, "web"));
    fleet.iter_mut().take(minions).for_each(|(_, machine)| machine.minion.sign_in());
    // The batch does not wait for the interval that this one starts.
    site.enrolled("gone", "default");
    site.server.run("retire gone").succeeds();
    site.server.wait_for_no_rotation_owed();
    wait_until("that AES rotation", || bus.aes_rotations() == 1);
    let old: Vec<_> = fleet.iter().map(|(_, machine)| machine.fingerprint()).collect();

    let rotated = site
        .server
        .run("rotate --match web* --yes --json --reason 'key leak'")
        .succeeds()
        .says("of 20 have rotated");
    assert_eq!(strings(&rotated.json()["changed"], "id").len(), 20);
    site.server.wait_for_no_rotation_owed();
    for ((id, machine), old) in fleet.iter().zip(old) {
        wait_for_new_key(&site, id, machine, &old);
        wait_until("its minion's restart", || machine.minion.restarts() == 1);
    }
    fleet.iter().take(minions).for_each(|(id, _)| site.master.wait_for_ping(id));
    assert!(fleet.iter().all(|(_, machine)| machine.minion.restarts() == 1));
    assert!(bus.events("salt/auth").iter().all(|event| event["act"] == "accept"));
    assert_eq!((site.master.ids(Folder::Denied).len(), bus.aes_rotations()), (0, 2));
    assert_eq!(strings(&site.server.json("log --event rotation-asked"), "reason"), ["key leak"; 20]);
    let status = site.server.run("status --json").succeeds().json();
    assert_eq!((&status["key_rotations_owed"], &status["aes_rotation_owed"]), (&json!(0), &json!(false)));
}

#[test]
fn a_rotation_keeps_its_pace_and_goes_on_after_the_command_and_the_server_are_killed() {
    let mut site = Site::offline(&format!("{UNHURRIED}\nkey-rotations-per-minute = 1"));
    let fleet = agents(&site, 3, "web");
    site.server.run("rotate --match web* --dry-run").says("It would change 3 ids");
    site.server.on_terminal("rotate --match web*", "n").exits(1).says("Change 3 ids?");
    assert_eq!(site.server.status()["key_rotations_owed"], 0);

    let command = Process::start(&mut site.server.command("rotate --match web*"));
    wait_until("the first", || !site.server.logged("rotated").is_empty());
    fleet.iter().for_each(|(id, _)| site.server.wait_for_heartbeats(id, 1));
    assert_eq!(
        (site.server.logged("rotated").len(), &site.server.status()["key_rotations_owed"]),
        (1, &json!(2))
    );
    drop(command);
    site.server.kill();
    site.server.configure(UNHURRIED);
    site.server.start();

    let resumed =
        site.server.run("rotate --match web* --json").succeeds().says("the run that this one resumes").json();
    assert_eq!(strings(&resumed["changed"], "id").len() + strings(&resumed["skipped"], "id").len(), 3);
    let mut rotated = site.server.logged("rotated");
    rotated.sort();
    assert_eq!(rotated, ["web00", "web01", "web02"]);
    // That command has ended, so the same words now ask afresh.
    site.server.run("rotate --match web* --dry-run").says("It would change 3 ids");
}

#[test]
fn machines_that_are_off_rotate_when_they_return_and_those_that_cannot_are_named() {
    let site = Site::offline(UNHURRIED);
    let (mut off, mut spared) = (site.enrolled("off", "default"), site.enrolled("spared", "default"));
    site.master.place(Folder::Accepted, "agentless", &public_key(1));
    let mut stuck = site.enrolled("stuck", "default");
    files::write(&stuck.config_file(), "restart-minion = []\n");
    stuck.minion.start();
    stuck.start_agent();
    let old = site.enrolled("old", "default");
    let wire = Wire::to(&site.server, Some(&old.minion.key()));
    let old_heartbeat = || wire.post("/v1/heartbeat", &json!({ "id": "old", "run": 1 })).1;
    wait_until("the others to be silent", || {
        old_heartbeat()["enrolled"] == true && site.server.ids("--state silent").len() == 2
    });
    let before = [&off, &spared, &stuck].map(Machine::fingerprint);

    site.server.run("rotate agentless").fails(77).says("it has no agent");
    let mut command = Process::start(&mut site.server.command("rotate --older-than 0s"));
    wait_until("the command to end", || old_heartbeat()["rotate"] != true && !command.is_running());
    let report = command.finish().fails(1).says("agentless: left alone: it cannot rotate: it has no agent");
    let report = report.says("off: left alone: its agent is silent, so it rotates when it returns");
    report
        .says("stuck: NOT DONE: its agent has no way to restart")
        .says("old: NOT DONE: its agent is too old");
    site.server.run("status").exits(1).says("cannot-rotate: stuck cannot make a new key");
    assert!(site.server.has_flag("off", "rotation-owed"));

    site.server.run("rotate --match s* --cancel").succeeds().says("spared: no longer asked");
    spared.start_agent();
    off.start_agent();
    wait_for_new_key(&site, "off", &off, &before[0]);
    site.server.wait_for_heartbeats("spared", 1);
    assert_eq!([&spared, &stuck].map(Machine::fingerprint), before[1..]);
    assert_eq!(site.server.problem("cannot-rotate").unwrap()["ids"], json!(["old"]));
    site.server.run("rotate --older-than 0s --dry-run").says("off: preview: asked");
}

#[test]
fn a_pool_rotates_its_old_keys_by_itself_unless_saltward_is_paused() {
    let site = Site::offline("");
    let machines =
        [("old", "web", 100), ("young", "web", 80), ("other", "db", 100)].map(|(id, pool, days)| {
            let mut machine = site.machine().with_key();
            site.master.place_old(Folder::Accepted, id, &machine.minion.key().public, days);
            machine.enroll(&site.server.token(&format!("--id {id} --pool {pool}")), "").outcome("adopted");
            machine.start_agent();
            machine
        });
    wait_until("their ages", || site.server.ids("--older-than 79d").len() == 3);
    let before = machines.each_ref().map(Machine::fingerprint);
    site.server.run("pause").succeeds();
    site.server.configure("[pools.web]\nrotate-after = '90d'");
    site.server.reload();
    site.server.wait_for_heartbeats("old", 4);
    assert_eq!(site.server.logged("rotation-asked"), [""; 0]);

    site.server.run("resume").succeeds();
    wait_for_new_key(&site, "old", &machines[0], &before[0]);
    site.server.wait_for_heartbeats("old", 4);
    assert_eq!(
        (site.server.logged("rotation-asked"), site.server.logged("rotated")),
        (vec!["old".into()], vec!["old".into()])
    );
    assert_eq!(site.server.ids("--older-than 79d"), ["other", "young"]);
}

#[test]
fn failed_restarts_are_named_and_stop_the_rotation_of_the_others() {
    let site = Site::offline(UNHURRIED);
    let mut broken = [0, 1, 2].map(|number| site.enrolled(&format!("broken{number}"), "default"));
    for (number, machine) in broken.iter_mut().enumerate() {
        files::write(&machine.config_file(), "restart-minion = ['false']\n");
        machine.start_agent();
        site.server.wait_for_heartbeats(&format!("broken{number}"), 1);
    }
    let (sound, rotated) = (site.heartbeating("sound", "default"), site.server.run("rotate --match broken*"));
    rotated
        .fails(1)
        .says("broken2: NOT DONE: it has a new key, but its minion is cut off")
        .says("`false` failed");
    site.server.run("status").exits(1).says("restart-failed: the minion broken0 needs a restart");

    let old = sound.fingerprint();
    site.server.run("rotate sound").says("several minions could not be restarted");
    site.server.wait_for_heartbeats("sound", 2);
    site.assert_accepts("sound", &sound);
    assert_eq!(sound.fingerprint(), old);

    broken[0].kill_agent();
    files::write(&broken[0].config_file(), "restart-minion = ['true']\n");
    broken[0].start_agent();
    wait_for_new_key(&site, "sound", &sound, &old);
}
