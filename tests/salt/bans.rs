//! Bans, and the AES rotation that makes them take effect.

use saltward_tests::{Folder, Salt, Site, wait_until};

on_salt!(a_banned_minion_is_cut_off_at_once: V3006, V3008);
fn a_banned_minion_is_cut_off_at_once(salt: Salt) {
    let site = Site::live(salt, "");
    let bus = site.master.bus();
    let rotated = |count| bus.aes_rotations() == count && site.server.status()["aes_rotation_owed"] == false;
    // This uses up the hour's one ordinary AES rotation.
    site.enrolled("web0", "default");
    site.server.run("retire web0").succeeds();
    wait_until("the first rotation", || rotated(1));
    let (banned, other) = (site.working("web1", "default"), site.working("web2", "default"));

    site.server.run("ban web1").succeeds();
    assert_eq!(site.master.accepted("web1"), None);
    // In this order: `aes_rotation_owed` may be cleared only after Salt has taken the request.
    let owed = site.server.status()["aes_rotation_owed"] == true;
    assert!(owed || !site.master.dfn().exists());
    wait_until("the ban's rotation", || rotated(2));
    assert!(!site.master.dfn().exists());

    site.master.run("salt --async * cmd.run 'touch $MACHINE_ROOT/ran'").succeeds();
    wait_until("the other minion to run the job", || other.root.join("ran").exists());
    bus.wait_for("salt/auth", |event| event["id"] == "web1" && event["act"] != "accept");
    assert!(!banned.root.join("ran").exists());
}

#[test]
fn an_aes_rotation_stays_owed_until_a_master_takes_it() {
    let mut site = Site::live(Salt::V3008, "");
    site.enrolled("web1", "default");
    site.master.stop();
    site.server.run("ban web1").succeeds();
    assert_eq!(site.server.status()["aes_rotation_owed"], true);
    site.server.kill();
    site.server.start();
    assert_eq!(site.server.status()["aes_rotation_owed"], true);

    site.master.start();
    site.server.wait_for_no_rotation_owed();
    assert!(!site.master.dfn().exists());
}

#[test]
fn a_ban_beats_a_grant_until_it_is_lifted() {
    let site = Site::offline("");
    site.enrolled("web1", "default");
    site.server.run("ban web1").succeeds();
    assert_eq!(site.server.ids("--state banned"), ["web1"]);

    let (successor, token) = (site.machine().with_key(), site.server.token("--match web*"));
    successor.enroll(&token, "--id web1").fails(77).says("banned");
    successor.enroll(&site.server.grant("web1"), "").fails(77).says("banned");
    site.server.run("unban web1").succeeds();
    successor.enroll(&token, "--id web1").outcome("accepted");
}

#[test]
fn a_banned_key_is_removed_wherever_it_appears() {
    let site = Site::offline("");
    let banned = site.enrolled("web1", "default");
    site.enrolled("web2", "default");
    site.server.run("ban web1").succeeds();

    for id in ["web1", "alias"] {
        site.master.place(Folder::Accepted, id, &banned.minion.key().public);
        wait_until("the banned key to go", || site.master.ids(Folder::Accepted) == ["web2"]);
    }
}

#[test]
fn a_glob_is_not_taken_for_an_id_to_ban() {
    let site = Site::offline("");
    site.server.run("ban web*").fails(2).says("glob");
    assert_eq!(site.master.ids(Folder::Rejected), [""; 0]);
}
