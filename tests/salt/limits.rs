//! The limits that a command line can reach.

use saltward_tests::{Folder, Key, Master, Salt, Sandbox, Server, Site, Wire, run, strings};
use serde_json::json;

#[test]
fn a_key_under_2048_bits_is_never_accepted() {
    let site = Site::offline("");
    let machine = site.machine();
    let weak = Key::generate(1024);
    machine.minion.install_key(&weak);

    machine.enroll(&site.server.grant("web1"), "").fails(77).says("2048");
    assert_eq!((site.master.accepted("web1"), machine.minion.key()), (None, weak));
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
fn an_address_gets_five_holds_for_an_id_and_the_sixth_pushes_out_none() {
    let site = Site::offline("");
    let token = site.server.token("--public");
    let ask = |advice| {
        let machine = site.machine().with_key();
        machine.enroll(&token, "--id web1").fails(75).says(advice);
        machine.fingerprint()
    };
    let mut first = ["saltward approve web1"; 5].map(ask);
    ask("too many keys are held");
    let mut held = strings(&site.server.json("list --state held"), "fingerprint");
    first.sort();
    held.sort();
    assert_eq!(held, first);
}

#[test]
fn a_stranger_with_a_thousand_holds_is_not_approved_in_place_of_the_honest_machine() {
    let site = Site::offline("");
    let (honest, key) = (site.machine().with_key(), site.key());
    honest.enroll(&site.server.token("--public"), "--id web1").fails(75);
    let stranger = Wire::to(&site.server, Some(&key));
    for id in (0..1000).map(|number| format!("junk{number}")).chain(["web1".into()]) {
        let (_, reply) = stranger.post("/v1/enroll", &json!({"id": id, "public_key": key.public}));
        assert_eq!(reply["outcome"], "held");
    }

    site.server.run("approve web1").fails(2).says("--fingerprint");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
    site.server.run(&format!("approve web1 --fingerprint {}", honest.fingerprint())).succeeds();
    site.assert_accepts("web1", &honest);
}

#[test]
fn leaving_an_unknown_id_counts_as_a_failure() {
    let site = Site::offline("failed-enrolments-per-minute = 3");
    let (stranger, leave) = (Wire::to(&site.server, Some(&site.key())), json!({"id": "nobody"}));
    for _ in 0..3 {
        assert_eq!(stranger.post("/v1/leave", &leave), (200, json!({"retired": false})));
    }
    assert_eq!(stranger.refusal("/v1/leave", &leave), (429, "rate-limited".into()));
}

#[test]
fn an_address_that_keeps_failing_is_told_to_slow_down() {
    let site = Site::offline("failed-enrolments-per-minute = 3");
    let _web1 = site.heartbeating("web1", "default");
    let (machine, token) = (site.machine().with_key(), site.server.token("--match db*"));
    let error = || machine.enroll(&token, "--id web2 --wait 1s").json()["error"].take();

    let codes = [(); 4].map(|()| error()["code"].take());
    assert_eq!(codes, ["token-other-id", "token-other-id", "token-other-id", "rate-limited"]);
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
}

#[test]
fn a_key_store_that_is_not_files_is_refused_by_name() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure("keys.cache_driver: mmap_key");
    run(&mut Server::new(&master, "").serve_command()).fails(78).says("mmap_key");
}
