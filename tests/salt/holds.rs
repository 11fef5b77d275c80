//! Enrolments that wait for an operator.

use saltward_tests::{Folder, Site, wait_until};

#[test]
fn a_second_host_cannot_take_a_live_machines_name_with_a_pool_token() {
    let site = Site::offline("");
    let first = site.heartbeating("web1", "web");
    let second = site.machine().with_key();
    second
        .enroll(&site.server.token("--match web* --pool web"), "--id web1")
        .fails(75)
        .says("saltward approve web1");

    site.assert_accepts("web1", &first);
    assert_eq!(site.server.json("list --state held")[0]["fingerprint"], second.fingerprint());
    assert_eq!(site.server.wait_for_problem("held")["ids"][0], "web1");
    site.server.run("status").exits(1);
    site.server.run("show web1").says(first.fingerprint()).says(second.fingerprint()).says("live");
}

#[test]
fn a_waiting_enrolment_finishes_once_it_is_approved() {
    let site = Site::offline("");
    let machine = site.machine().with_key();
    let enrolling = machine.start_enrolling(&site.server.token("--public"), "--id web1 --wait 100s");
    site.server.wait_for_state("web1", "held");
    assert_eq!(site.master.accepted("web1"), None);

    site.server.run("approve web1").succeeds();
    enrolling.finish().succeeds();
    site.assert_accepts("web1", &machine);
    assert_eq!(site.server.problem("held"), None);
}

#[test]
fn approve_never_picks_between_two_keys() {
    let site = Site::offline("");
    let token = site.server.token("--public");
    let [first, second] = [(); 2].map(|()| site.machine().with_key());
    first.enroll(&token, "--id web1").fails(75);
    second.enroll(&token, "--id web1").fails(75);

    assert_ne!(site.server.run("approve web1").says("--fingerprint").code, Some(0));
    assert_eq!(site.master.accepted("web1"), None);
    site.server.run(&format!("approve web1 --fingerprint {}", &first.fingerprint()[..23])).succeeds();
    site.assert_accepts("web1", &first);
}

#[test]
fn a_declined_key_stays_refused_even_with_a_grant() {
    let site = Site::offline("");
    let machine = site.machine().with_key();
    machine.enroll(&site.server.token("--public"), "--id web1").fails(75);
    site.server.run("decline web1").succeeds();

    machine.enroll(&site.server.grant("web1"), "").fails(77).says("declined");
    assert_eq!(site.server.ids("--state held"), [""; 0]);
    assert_eq!(site.master.accepted("web1"), None);
}

#[test]
fn approve_takes_the_fingerprint_that_salt_key_prints() {
    let site = Site::offline("");
    let key = site.key();
    site.master.place(Folder::Pending, "web1", &key.public);
    site.server.wait_for_state("web1", "pending");

    // Salt 3008 hashes the whole file here, unlike `key.finger`.
    let printed = site.master.run("salt-key --out=json -f web1").succeeds().json();
    let fingerprint = printed["minions_pre"]["web1"].as_str().unwrap();
    site.server.run(&format!("approve web1 --fingerprint {fingerprint}")).succeeds();
    assert_eq!(site.master.accepted("web1"), Some(key.fingerprint()));
    assert_eq!(site.master.ids(Folder::Pending), [""; 0]);
}

#[test]
fn approve_by_glob_leaves_other_ids_waiting() {
    let site = Site::offline("");
    for id in ["db1", "web1", "web2"] {
        site.master.place(Folder::Pending, id, &site.key().public);
    }
    wait_until("three pending keys", || site.server.ids("--state pending").len() == 3);
    site.server.run("approve --match web*").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2"]);
    assert_eq!(site.master.ids(Folder::Pending), ["db1"]);
}
