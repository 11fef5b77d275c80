//! `enroll --if-needed`, and the file that keeps a minion down. The units themselves are tested in containers.

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use saltward_tests::{Machine, Process, Salt, Site, files, wait_until};

fn is_closed(machine: &Machine) -> bool {
    !files::names(&machine.state_dir().join("closed")).is_empty()
}

#[track_caller]
fn passes(machine: &Machine) {
    machine.run("--json enroll --if-needed").outcome("unchanged");
    assert!(!is_closed(machine));
}

fn give_token(machine: &Machine, token: &str) {
    let file = machine.root.join("token");
    files::write(&file, token);
    if files::count(&machine.config_file(), "token-file") == 0 {
        files::append(&machine.config_file(), &format!("token-file = '{}'\n", file.display()));
    }
}

#[test]
fn an_enrolled_minion_passes_whatever_its_config_holds() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    for yaml in [
        "hash_type: SHA256",
        "grains:\n  role: 'web'#x",
        "hash_type: nonsense",
        "pki_dir: [",
        "include: '../minion.d/*'",
    ] {
        machine.minion.overrule(yaml);
        passes(&machine);
    }
    machine.minion.overrule("");
    files::write(&machine.config_file(), "nonsense");
    passes(&machine);
    files::write(&machine.state_dir().join("state.json"), r#"{"version": 99}"#);
    passes(&machine);
}

#[test]
fn an_enrolled_minion_passes_while_a_suspended_key_rotation_holds_the_lock() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    site.server.signal(Signal::SIGSTOP);
    let rotation = Process::start(&mut machine.command("rotate"));
    let lock = || std::fs::File::open(machine.minion.pki_dir()).unwrap().try_lock();
    wait_until("the rotation to take the locks", || lock().is_err());
    rotation.signal(Signal::SIGSTOP);
    passes(&machine);

    // Now the gate has work to do, and cannot do it.
    files::remove(&machine.minion.pub_file());
    machine.run("enroll --if-needed").succeeds().says("did not finish in time");
}

#[test]
fn a_minion_passes_though_reading_a_file_never_ends() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    files::remove(&machine.config_file());
    nix::unistd::mkfifo(&machine.config_file(), Mode::S_IRWXU).unwrap();
    passes(&machine);
}

on_salt!(a_minion_whose_id_is_changed_starts_as_it_would_without_saltward: V3008);
fn a_minion_whose_id_is_changed_starts_as_it_would_without_saltward(salt: Salt) {
    let site = Site::live(salt, "");
    let mut machine = site.machine().with_key();
    machine.enroll(&site.server.token("--match *"), "--id web1").outcome("accepted");
    let key = machine.minion.key();
    machine.minion.configure("id: web2");
    passes(&machine);
    machine.run("status").exits(1).says("id-mismatch").says("web2");

    site.master.place(saltward_tests::Folder::Accepted, "web2", &key.public);
    machine.start_agent();
    machine.minion.sign_in();
    site.master.wait_for_ping("web2");
    assert_eq!((machine.minion.key(), machine.minion.restarts()), (key, 0));
}

#[test]
fn an_id_that_is_changed_in_salts_cache_stands_too() {
    let site = Site::offline("");
    let (machine, cache) =
        (site.machine().with_key(), |machine: &Machine| machine.minion.config_dir().join("minion_id"));
    files::write(&cache(&machine), "web1\n");
    machine.enroll(&site.server.token("--match *"), "").outcome("accepted");
    files::write(&cache(&machine), "web2\n");
    passes(&machine);
    assert_eq!(machine.minion.call("--local grains.get id"), "web2");
    assert_eq!(machine.problems(), ["id-mismatch"]);
}

#[test]
fn a_new_machine_is_held_back_until_it_enrols_and_again_once_it_leaves_or_is_sealed() {
    let site = Site::offline("");
    let machine = site.machine();
    // As in an image that pins its master.
    files::write(&machine.minion.master_key_file(), &files::read(&site.master.pki_dir().join("master.pub")));
    give_token(&machine, &site.server.grant("web1"));
    site.server.run("ban web1").succeeds();
    for _ in 0..2 {
        machine.run("enroll --if-needed").fails(77);
        assert!(is_closed(&machine));
    }
    site.server.run("unban web1").succeeds();

    for departure in ["seal", "leave"] {
        give_token(&machine, &site.server.grant("web1"));
        machine.run("enroll --if-needed").succeeds();
        assert!(!is_closed(&machine));
        machine.run(departure).succeeds();
        assert!(is_closed(&machine), "{departure}");
        machine.run("status").says("the gate keeps its minion from starting");
    }
    machine.run("enroll --if-needed").fails(75);
    assert!(is_closed(&machine));
}

#[test]
fn a_new_token_that_does_not_work_delays_an_enrolled_minion_only_once() {
    let mut site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    give_token(&machine, &site.server.grant("web2"));
    site.server.stop();
    machine.run("enroll --if-needed --wait 1s").succeeds().says("still trying");
    assert!(!machine.run("enroll --if-needed").succeeds().mentions("still trying"));
    site.assert_accepts("web1", &machine);
}

on_salt!(a_minion_that_has_signed_in_passes_after_its_masters_key_is_deleted: V3006, V3008);
fn a_minion_that_has_signed_in_passes_after_its_masters_key_is_deleted(salt: Salt) {
    let site = Site::live(salt, "");
    let machine = crate::working_without_saltward(&site, "web1");
    files::remove(&machine.minion.master_key_file());
    passes(&machine);
}

#[test]
fn a_masterless_minion_passes_and_keeps_its_token_until_it_has_a_master() {
    let site = Site::offline("");
    let machine = site.machine();
    give_token(&machine, &site.server.grant("web1"));
    for yaml in ["master_type: disable", "file_client: local"] {
        machine.minion.overrule(yaml);
        passes(&machine);
        assert!(!machine.minion.pem_file().exists());
    }
    machine.minion.overrule("");
    machine.run("enroll --if-needed").succeeds();
    site.assert_accepts("web1", &machine);
}
