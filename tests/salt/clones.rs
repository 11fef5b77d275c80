//! One key on several machines, or under several ids.

use saltward_tests::{Folder, Salt, Site, UNHURRIED, files, wait_until};

on_salt!(a_clone_is_flagged_never_evicted_and_rekeyed_under_a_new_id: V3006, V3008);
fn a_clone_is_flagged_never_evicted_and_rekeyed_under_a_new_id(salt: Salt) {
    let site = Site::live(salt, "");
    let original = site.working("web1", "default");
    let key = original.minion.key();
    let mut copy = site.machine().copied_from(&original);
    copy.minion.sign_in();
    copy.start_agent();

    assert_eq!(site.server.wait_for_problem("clone")["ids"][0], "web1");
    assert!(site.server.has_flag("web1", "clone"));
    // Neither twin may lock the other out.
    copy.run("rotate").fails(75);
    site.server.wait_for_heartbeats("web1", 3);
    assert_eq!(site.master.accepted("web1"), Some(key.fingerprint()));

    copy.kill_agent();
    copy.enroll(&site.server.grant("web2"), "").outcome("accepted");
    assert_ne!(copy.fingerprint(), key.fingerprint());
    site.assert_accepts("web2", &copy);
    assert_eq!(original.minion.key(), key);
    site.assert_accepts("web1", &original);
    ["web1", "web2"].iter().for_each(|id| site.master.wait_for_ping(id));
}

#[test]
fn an_agent_that_restarts_is_no_clone() {
    let site = Site::offline("");
    let mut machine = site.heartbeating("web1", "default");
    for _ in 0..3 {
        machine.kill_agent();
        machine.start_agent();
        site.server.wait_for_heartbeats("web1", 2);
    }
    assert!(!site.server.has_flag("web1", "clone"));
}

#[test]
fn one_key_under_two_ids_is_flagged_on_both() {
    let site = Site::offline("");
    let web1 = site.heartbeating("web1", "default");
    site.master.place(Folder::Accepted, "web2", &web1.minion.key().public);

    wait_until("both to be flagged", || {
        ["web1", "web2"].iter().all(|id| site.server.has_flag(id, "shared-key"))
    });
    site.server.wait_for_problem("shared-key");
    web1.run("rotate").fails(75);
    site.assert_accepts("web1", &web1);
    site.assert_accepts("web2", &web1);
}

#[test]
fn a_copy_that_is_not_yet_flagged_cannot_evict_the_original() {
    let site = Site::offline(UNHURRIED);
    let original = site.heartbeating("web1", "default");
    let mut copy = site.machine().copied_from(&original);
    copy.run("leave --wait 3s").fails(75).says("another run");
    copy.run("rotate --wait 3s").fails(75).says("another run");

    // Making a fresh key is what people do on a copy, and its agent then asks by itself.
    copy.minion.install_key(&site.key());
    copy.start_agent();
    site.server.wait_for_problem("clone");
    site.assert_accepts("web1", &original);
}

#[test]
fn a_machine_rotates_and_leaves_beside_its_own_agent_and_keeps_its_previous_key() {
    let site = Site::offline("");
    let mut machine = site.heartbeating("web1", "default");
    let old = machine.minion.key();
    machine.run("rotate --wait 0s").succeeds();
    assert_eq!(files::read(&machine.minion.pki_dir().join("minion.pem.previous")), old.private);
    site.server.wait_for_heartbeats("web1", 2);
    machine.kill_agent();
    machine.run("leave --wait 0s").succeeds();
}

#[test]
fn a_minions_public_key_shown_under_another_id_does_not_get_it_banned() {
    let site = Site::offline("");
    let web1 = site.enrolled("web1", "default");
    site.master.place(Folder::Pending, "stray", &web1.minion.key().public);
    site.server.run(&format!("ban stray --fingerprint {}", web1.fingerprint())).fails(77).says("web1");
    site.assert_accepts("web1", &web1);
}

#[test]
fn a_machine_cannot_give_up_or_rotate_another_id_that_has_its_key() {
    let site = Site::offline("");
    let web1 = site.enrolled("web1", "default");
    let (key, public) = (web1.minion.key(), site.server.token("--public"));
    let impostors = ["db1", "db2"].map(|id| {
        site.master.place(Folder::Accepted, id, &key.public);
        let impostor = site.machine();
        impostor.minion.install_key(&key);
        impostor.enroll(&public, &format!("--id {id}")).outcome("adopted");
        impostor
    });
    site.server.run("protect db1").succeeds();
    impostors[0].run("leave").fails(77).says("saltward retire db1");
    impostors[1].run("leave").fails(77).says("saltward retire db2");

    // A protected id is kept from it even when the key is no longer any other's.
    for id in ["web1", "db2"] {
        site.server.run(&format!("retire {id}")).succeeds();
    }
    impostors[0].run("leave").fails(77).says("error[shared-key]");
    impostors[0].run("rotate").fails(75).says("shares its key");
    assert_eq!(site.master.accepted("db1"), Some(key.fingerprint()));
}
