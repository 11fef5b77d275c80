//! The minion's key files: made, kept, damaged and swapped.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use saltward_tests::{Folder, Salt, Site, files, wait_until};

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_new_key_is_written_as_salt_would_and_stays_on_its_machine() {
    let site = Site::offline("");
    let machine = site.machine();
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");

    assert!(machine.minion.has_a_matching_pair());
    assert_eq!(mode(&machine.minion.pem_file()), 0o400);
    assert_eq!(mode(&machine.minion.pki_dir()), 0o700);
    let key = machine.minion.key();
    let secret_line = key.private.lines().nth(15).unwrap();
    for dir in [&site.master.root, &site.server.root, &site.master.sandbox.path("logs")] {
        for (path, text) in files::snapshot(dir) {
            assert!(!text.contains(secret_line), "the private key is in {}", path.display());
        }
    }
}

#[test]
fn enrolling_again_changes_nothing() {
    let site = Site::offline("");
    let (machine, grant) = (site.machine(), site.server.grant("web1"));
    machine.enroll(&grant, "").outcome("accepted");
    let before = (files::snapshot(&machine.minion.config_dir()), files::snapshot(&site.master.pki_dir()));

    machine.enroll(&grant, "").outcome("unchanged");
    assert_eq!(
        (files::snapshot(&machine.minion.config_dir()), files::snapshot(&site.master.pki_dir())),
        before
    );
    assert_eq!(machine.minion.restarts(), 0);
}

#[test]
fn line_ends_do_not_make_another_key() {
    let site = Site::offline("");
    let token = site.server.token("--match *");
    let forms: [fn(&str) -> String; 3] =
        [|text| text.replace('\n', "\r\n"), |text| text.trim_end().to_owned(), |text| format!("{text}\n")];

    for (number, form) in forms.iter().enumerate() {
        let (id, machine) = (format!("web{number}"), site.machine().with_key());
        let public = machine.minion.key().public;
        site.master.place(Folder::Accepted, &id, &form(&public));
        machine.enroll(&token, &format!("--id {id}")).outcome("adopted");

        site.master.place(Folder::Accepted, &id, &public);
        files::write(&machine.minion.pub_file(), &form(&public));
        machine.enroll(&token, "").outcome("unchanged");
        site.assert_accepts(&id, &machine);
    }
    assert_eq!(site.server.logged("replaced"), [""; 0]);
    assert_eq!(site.server.status()["aes_rotation_owed"], false);
    assert!(!site.master.dfn().exists());
}

#[test]
fn a_bad_public_key_is_rebuilt_from_the_private_one() {
    let site = Site::offline("");
    let stranger = site.key().public;
    for (id, damage) in [("empty", Some("")), ("mismatched", Some(&stranger)), ("missing", None)] {
        let machine = site.machine().with_key();
        let key = machine.minion.key();
        match damage {
            Some(text) => files::write(&machine.minion.pub_file(), text),
            None => files::remove(&machine.minion.pub_file()),
        }
        machine.enroll(&site.server.grant(id), "").outcome("accepted");
        assert_eq!(machine.minion.key().private, key.private, "{id}");
        assert_eq!(machine.fingerprint(), key.fingerprint(), "{id}");
        site.assert_accepts(id, &machine);
    }
}

#[test]
fn a_bad_private_key_is_set_aside_and_not_deleted() {
    let site = Site::offline("");
    let truncated = &site.key().private[..500];
    for (id, damage) in [("empty", ""), ("truncated", truncated)] {
        let machine = site.machine().with_key();
        files::write(&machine.minion.pem_file(), damage);
        machine.enroll(&site.server.grant(id), "").outcome("accepted");
        assert!(machine.minion.has_a_matching_pair());
        site.assert_accepts(id, &machine);

        let kept = files::snapshot(&machine.minion.pki_dir());
        let set_aside = kept.iter().find(|(path, _)| path.to_string_lossy().contains("minion.pem."));
        assert_eq!(set_aside.map(|(_, text)| text.as_str()), Some(damage), "{:?}", kept.keys());
    }
}

#[test]
fn a_bad_file_on_the_master_stops_nothing() {
    let mut site = Site::offline("");
    site.server.stop();
    site.master.place(Folder::Accepted, "web1", "");
    site.master.place(Folder::Accepted, "web2", "not a key\n");
    files::make_dir(&site.master.folder(Folder::Accepted).join("a-folder"));
    site.server.start();

    site.enrolled("web3", "default");
    let web1 = site.machine();
    web1.enroll(&site.server.grant("web1"), "").succeeds();
    site.assert_accepts("web1", &web1);
    assert_eq!(site.server.ids("--match web*"), ["web1", "web2", "web3"]);
}

on_salt!(keys_swapped_under_a_running_minion_are_mended: V3007);
fn keys_swapped_under_a_running_minion_are_mended(salt: Salt) {
    let site = Site::live(salt, "");
    let machine = site.working("web1", "default");
    let wait_until_fixed = |restarts| {
        wait_until("the agent to restart the minion", || machine.minion.restarts() > restarts);
        site.master.wait_for_ping("web1");
        assert!(machine.minion.has_a_matching_pair());
        site.assert_accepts("web1", &machine);
    };

    machine.minion.install_key(&site.key());
    wait_until_fixed(0);

    let restarts = machine.minion.restarts();
    files::remove(&machine.minion.pem_file());
    files::remove(&machine.minion.pub_file());
    wait_until_fixed(restarts);
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.ids("--state held"), [""; 0]);
}

#[test]
fn a_key_rotation_that_cannot_reach_the_server_keeps_the_working_key() {
    let mut site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let (key, restarts) = (machine.minion.key(), machine.minion.restarts());
    site.server.stop();

    machine.run("rotate --wait 2s").fails(69);
    assert_eq!((machine.minion.key(), machine.minion.restarts()), (key.clone(), restarts));

    site.server.start();
    machine.run("rotate").succeeds();
    assert_ne!(machine.minion.key(), key);
    site.assert_accepts("web1", &machine);
}

#[test]
fn the_gate_lets_an_enrolled_minion_start_offline_with_a_swapped_key_or_a_damaged_state() {
    let mut site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    site.server.stop();
    machine.minion.install_key(&site.key());
    machine.run("enroll --if-needed").succeeds();
    site.assert_accepts("web1", &machine);

    files::write(&machine.state_dir().join("state.json"), "{");
    for _ in 0..2 {
        machine.run("enroll --if-needed").succeeds();
    }
    machine.run("seal").succeeds();
    machine.run("enroll --if-needed").fails(78);
}

#[test]
fn the_gate_lets_a_working_minion_start_with_no_token_or_after_an_adoption_that_failed() {
    let mut site = Site::offline("");
    let (machine, token) = (site.agentless("web1"), site.server.token("--public"));
    site.server.stop();
    machine.run("enroll --if-needed").fails(78);

    files::write(&machine.minion.pki_dir().join("minion_master.pub"), &site.key().public);
    machine.run("enroll --if-needed").succeeds();
    machine.enroll(&token, "--wait 0s").fails(69);
    machine.run("enroll --if-needed").succeeds();
    machine.run("enroll --if-needed --id web2 --wait 0s").fails(78);
}
