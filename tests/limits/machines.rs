//! What an enrolled machine or a provisioner can have the server keep.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use saltward_proto::Token;
use saltward_salt::KeyPair;
use saltward_tests::consul::Lab;
use saltward_tests::{Key, Site, Wire, public_key};
use serde_json::{Value, json};

use crate::{capped_site, code, provisioner_secret};

fn enrolled(site: &Site, id: &str) -> Wire {
    Wire::to(&site.server, Some(&site.enrolled(id, "web").minion.key()))
}

fn ssh_key(number: u8) -> String {
    let blob = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), &[number; 32]].concat();
    format!("ssh-ed25519 {}", BASE64.encode(blob))
}

fn publish(wire: &Wire, id: &str, keys: impl IntoIterator<Item = u8>) -> String {
    let host: Value = keys.into_iter().map(ssh_key).collect();
    code(wire.post("/v1/ssh/publish", &json!({ "id": id, "keys": { "host": host } })))
}

#[test]
fn a_machine_may_have_32_ssh_keys_and_32_consul_tokens() {
    let site = capped_site("");
    let wire = enrolled(&site, "web1");
    assert_eq!([32, 33].map(|count| publish(&wire, "web1", 0..count)), ["ok", "too-many-keys"]);
    let bind =
        |count| code(wire.post("/v1/consul/bind", &json!({ "id": "web1", "secrets": vec!["s"; count] })));
    assert_eq!([32, 33].map(bind), ["ok", "too-many-tokens"]);
}

#[test]
fn a_machine_may_change_its_ssh_keys_100_times_in_an_hour() {
    let site = capped_site("");
    let wire = enrolled(&site, "web1");
    for number in 0..100 {
        assert_eq!(publish(&wire, "web1", [number]), "ok");
        if number < 99 {
            assert_eq!(publish(&wire, "web1", [number]), "ok", "the same again does not count");
        }
    }
    assert_eq!(publish(&wire, "web1", [100]), "rate-limited");
    assert_eq!(site.server.logged("ssh-published").len(), 100);
    assert_eq!(publish(&enrolled(&site, "web2"), "web2", [100]), "ok");
}

#[test]
fn a_machine_may_show_new_consul_tokens_100_times_in_an_hour() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("allowance");
    let site = capped_site(&realm.settings(""));
    let wire = enrolled(&site, "web1");
    let tokens = realm.log_in_all(&vec![json!({ "component": "client" }); 101]);
    let bind = |place: usize| {
        code(wire.post("/v1/consul/bind", &json!({ "id": "web1", "secrets": [tokens[place].secret] })))
    };
    for place in 0..100 {
        assert_eq!(bind(place), "ok");
    }
    assert_eq!(bind(100), "rate-limited");
    assert_eq!(site.server.logged("token-bound").len(), 100);
}

#[test]
fn a_machine_may_rotate_its_key_100_times_in_an_hour() {
    let site = capped_site("");
    let pin = site.server.token("--public").parse::<Token>().unwrap().contact.pins[0];
    let pair = |key: &Key| KeyPair::from_pem(&key.private).unwrap().unwrap();
    let rotate = |old: &Key, new: &Key| {
        let endorsement = pair(old).endorse(&"web1".parse().unwrap(), pair(new).id(), pin).unwrap();
        let request = json!({ "id": "web1", "public_key": new.public, "endorsement": endorsement });
        Wire::to(&site.server, Some(new)).post("/v1/enroll", &request)
    };
    let mut keys = vec![site.enrolled("web1", "web").minion.key()];
    keys.extend((0..101).map(|_| site.key()));

    for step in keys[..=100].windows(2) {
        assert_eq!(rotate(&step[0], &step[1]).1["outcome"], "rotated");
    }
    assert_eq!(code(rotate(&keys[100], &keys[101])), "rate-limited");
    assert_eq!(
        rotate(&keys[99], &keys[100]).1["outcome"],
        "unchanged",
        "a lost answer can be asked for again"
    );
    assert_eq!(site.master.accepted("web1"), Some(keys[100].fingerprint()));
}

#[test]
fn a_provisioner_may_make_10_000_grants_in_an_hour() {
    let site = capped_site("");
    let wire = Wire::to(&site.server, None);
    let secret = provisioner_secret(&site);
    let grant =
        |secret: &str, id: &str| code(wire.post("/v1/grant", &json!({ "credential": secret, "id": id })));
    let admit =
        |id: &str, number| {
            code(wire.post(
                "/v1/admit",
                &json!({ "credential": secret, "id": id, "public_key": public_key(number) }),
            ))
        };
    for number in 1..10_000 {
        assert_eq!(grant(&secret, &format!("web{number}")), "ok");
    }
    assert_eq!(admit("db1", 1), "ok");

    assert_eq!([grant(&secret, "db2"), admit("db2", 2)], ["rate-limited"; 2]);
    assert_eq!(site.master.accepted("db2"), None);
    assert_eq!(grant(&provisioner_secret(&site), "db2"), "ok");
}

#[test]
fn the_server_keeps_400_characters_of_a_fault() {
    let site = capped_site("");
    let wire = enrolled(&site, "web1");
    for (length, kept) in [(400, 400), (401, 399), (30_000, 399)] {
        let fault = json!({ "kind": "config", "code": "c", "message": "§".repeat(length) });
        assert_eq!(code(wire.post("/v1/sign-in", &json!({ "id": "web1", "faults": [fault] }))), "ok");
        let problem = site.server.problem("cannot-sign-in").unwrap();
        assert_eq!(problem["message"].as_str().unwrap().matches('§').count(), kept);
    }
}
