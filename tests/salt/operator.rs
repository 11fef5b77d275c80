//! Retiring, restoring and sorting keys by hand.

use saltward_tests::{Folder, Process, Site, files, strings, wait_until};

#[test]
fn a_retired_machine_stays_out_until_it_is_restored() {
    let site = Site::offline("");
    let [web1, _witness] = ["web1", "witness"].map(|id| site.heartbeating(id, "web"));
    assert_eq!(strings(&site.server.json("retire web1")["changed"], "id"), ["web1"]);
    site.server.run("retire web1").succeeds();

    site.server.wait_for_heartbeats("witness", 4);
    assert_eq!(site.master.ids(Folder::Accepted), ["witness"]);
    assert_eq!(site.server.ids("--state retired"), ["web1"]);
    assert!(!strings(&site.server.json("list"), "state").contains(&"retired".into()));

    site.server.run("restore web1").succeeds();
    site.assert_accepts("web1", &web1);
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.row("web1")["pool"], "web");
}

#[test]
fn a_late_retire_cannot_hit_a_successor() {
    let site = Site::offline("");
    let old = site.enrolled("web1", "default");
    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");

    site.server
        .run(&format!("retire web1 --fingerprint {}", old.fingerprint()))
        .succeeds()
        .says("retired already");
    old.run("leave").succeeds();
    site.assert_accepts("web1", &new);
}

#[test]
fn a_displaced_key_is_restored_over_its_successor_only_on_request() {
    let site = Site::offline("");
    let old = site.enrolled("web1", "default");
    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");
    let restore =
        |key: String, flag: &str| site.server.run(&format!("restore web1 --fingerprint {key} {flag}"));

    assert_ne!(restore(old.fingerprint(), "").says("--replace").code, Some(0));
    site.assert_accepts("web1", &new);
    restore(old.fingerprint(), "--replace --yes").succeeds();
    site.assert_accepts("web1", &old);
    restore(new.fingerprint(), "--replace --yes").succeeds();
    site.assert_accepts("web1", &new);
}

#[test]
fn leaving_is_final() {
    let site = Site::offline("");
    let (machine, token) = (site.machine().with_key(), site.server.token("--match web*"));
    machine.enroll(&token, "--id web1").outcome("accepted");
    let key = machine.minion.key();
    machine.run("leave").succeeds();
    machine.run("leave").succeeds();
    assert_eq!(site.server.logged("retired"), ["web1"]);

    let returning = site.machine();
    returning.minion.install_key(&key);
    returning.enroll(&token, "--id web1").fails(75);
    assert_eq!(site.master.accepted("web1"), None);
}

#[test]
fn an_operator_moves_machines_between_pools() {
    let site = Site::offline("[pools.web]\nretire-after = '30m'");
    for id in ["db1", "web1", "web2"] {
        site.enrolled(id, "default");
    }
    site.server.run("pool set web --match web*").succeeds();
    assert_eq!(site.server.ids("--pool web"), ["web1", "web2"]);
    site.server.run("pool set default web2").succeeds();
    assert_eq!(site.server.ids("--pool default"), ["db1", "web2"]);
    site.server.run("pool list").succeeds().says("web").says("30m");
}

#[test]
fn a_pause_outlasts_a_restart_and_stops_repairs() {
    let mut site = Site::offline("");
    let _machines = ["web1", "witness"].map(|id| site.heartbeating(id, "default"));
    site.server.run("pause").succeeds();
    site.server.kill();
    site.server.start();
    assert_eq!(site.server.status()["paused"], true);
    site.server.wait_for_heartbeats("web1", 2);

    let unused = site.key();
    site.master.place(Folder::Accepted, "web1", &unused.public);
    site.server.wait_for_heartbeats("witness", 8);
    assert_eq!(site.master.accepted("web1"), Some(unused.fingerprint()));
}

#[test]
fn list_shows_every_key_in_the_store() {
    let site = Site::offline("");
    let states = ["unmanaged", "pending", "denied", "rejected"];
    for (folder, state) in Folder::ALL.into_iter().zip(states) {
        site.master.place(folder, state, &site.key().public);
    }
    for (folder, state) in Folder::ALL.into_iter().zip(states) {
        site.server.wait_for_state(state, state);
        let listed = strings(&site.server.json(&format!("list --state {state}")), "fingerprint");
        assert_eq!(listed, [site.master.fingerprint(folder, state).unwrap()]);
    }
    assert_eq!(site.server.ids("--match *e[nc]*"), ["denied", "pending", "rejected"]);
}

#[test]
fn list_is_in_the_order_of_ids_and_then_of_states() {
    let site = Site::offline("");
    let keys = [
        ("a", Folder::Pending, "pending"),
        ("b", Folder::Accepted, "unmanaged"),
        ("b", Folder::Denied, "denied"),
        ("c", Folder::Rejected, "rejected"),
        ("d", Folder::Accepted, "unmanaged"),
        ("e", Folder::Pending, "pending"),
    ];
    for (id, folder, _) in keys.into_iter().rev() {
        site.master.place(folder, id, &site.key().public);
    }
    wait_until("all to be listed", || strings(&site.server.json("list"), "id").len() == keys.len());
    let listed = site.server.json("list");
    assert_eq!(strings(&listed, "id"), keys.map(|key| key.0));
    assert_eq!(strings(&listed, "state"), keys.map(|key| key.2));
}

#[test]
fn the_log_can_be_followed() {
    let site = Site::offline("");
    let followed = site.master.sandbox.log(&site.server.root, "follow");
    let _following = Process::daemon(&mut site.server.command("log --follow"), &followed);
    for id in ["web1", "web2"] {
        site.enrolled(id, "default");
        wait_until("the entry to be printed", || files::count(&followed, id) > 0);
    }
}

#[test]
fn show_says_since_when_a_key_has_not_been_seen() {
    let mut site = Site::offline("");
    let accept = |site: &Site, id| site.master.place(Folder::Accepted, id, &site.key().public);
    site.server.stop();
    accept(&site, "early");
    site.server.start();
    accept(&site, "late");
    site.server.run("show early").succeeds().says("not seen since saltward started, ");
    site.server.run("show late").succeeds().says("not seen since saltward noticed it, ");
}
