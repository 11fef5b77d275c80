//! The limits that a command line can reach.

use saltward_tests::{Folder, Key, Master, Salt, Sandbox, Server, Site, run, strings};

#[test]
fn a_key_under_2048_bits_is_never_accepted() {
    let site = Site::offline("");
    let machine = site.machine();
    let weak = Key::generate(1024);
    machine.minion.install_key(&weak);

    // The agent may refuse the key, or set it aside and make a sound one.
    let output = machine.enroll(&site.server.grant("web1"), "").says("2048");
    assert_eq!(output.code == Some(0), site.master.accepted("web1").is_some());
    assert_ne!(site.master.accepted("web1"), Some(weak.fingerprint()));
}

#[test]
fn a_keysize_out_of_range_is_refused_before_any_key_is_made() {
    let site = Site::offline("");
    for bits in [1024, 16384] {
        let machine = site.machine();
        machine.minion.configure(&format!("keysize: {bits}"));
        machine.enroll(&site.server.grant("web1"), "").fails(78).says(bits.to_string());
        assert!(!machine.minion.pem_file().exists());
    }
}

#[test]
fn an_id_keeps_only_its_five_newest_holds() {
    let site = Site::offline("");
    let token = site.server.token("--public");
    let ask = |_| {
        let machine = site.machine().with_key();
        machine.enroll(&token, "--id web1").fails(75);
        machine.fingerprint()
    };
    let mut newest = (0..7).map(ask).collect::<Vec<_>>().split_off(2);
    let mut held = strings(&site.server.json("list --state held"), "fingerprint");
    newest.sort();
    held.sort();
    assert_eq!(held, newest);
}

#[test]
fn an_address_that_keeps_failing_is_told_to_slow_down() {
    let site = Site::offline("failed-enrolments-per-minute = 3");
    let _web1 = site.heartbeating("web1", "default");
    let (machine, token) = (site.machine().with_key(), site.server.token("--match db*"));
    let error = || machine.enroll(&token, "--id web2 --wait 1s").json()["error"].take();

    let first = error();
    let limited = (0..20).map(|_| error()).find(|error| error["code"] != first["code"]);
    assert_eq!(limited.expect("a limit")["code"], "rate-limited");
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
}

#[test]
fn a_key_store_that_is_not_files_is_refused_by_name() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure("keys.cache_driver: mmap_key");
    run(&mut Server::new(&master, "").serve_command()).fails(78).says("mmap_key");
}
