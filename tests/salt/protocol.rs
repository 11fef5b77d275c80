//! What the server makes of requests that no honest agent sends.

use saltward_proto::Token;
use saltward_tests::{Folder, Key, Site, Wire};
use serde_json::{Value, json};

fn enrolment(site: &Site, id: &str, key: &Key) -> Value {
    let grant: Token = site.server.grant("web1").parse().unwrap();
    json!({ "id": id, "public_key": key.public, "secret": grant.secret })
}

#[test]
fn a_public_key_without_its_private_half_takes_nothing() {
    let site = Site::offline("");
    let (own, another) = (site.key(), site.key());
    let request = enrolment(&site, "web1", &another);
    assert_eq!(
        Wire::to(&site.server, Some(&own)).refusal("/v1/enroll", &request),
        (403, "key-mismatch".into())
    );
    assert_eq!(Wire::to(&site.server, None).refusal("/v1/enroll", &request), (403, "no-certificate".into()));
    assert!(site.master.ids(Folder::Accepted).is_empty());
}

#[test]
fn the_server_checks_ids_keys_and_sizes_itself() {
    let site = Site::offline("");
    let key = site.key();
    let wire = Wire::to(&site.server, Some(&key));
    for (field, value, status, code) in [
        ("id", "../x".into(), 400, "bad-request"),
        ("id", "*".into(), 400, "invalid-id"),
        ("id", "a\nb".into(), 400, "invalid-id"),
        ("public_key", key.public.clone() + &site.key().public, 403, "bad-key"),
        ("public_key", Key::generate(1024).public, 403, "bad-key"),
        ("padding", "x".repeat(64 * 1024), 413, "too-large"),
    ] {
        let mut request = enrolment(&site, "web1", &key);
        request[field] = value.into();
        assert_eq!(wire.refusal("/v1/enroll", &request), (status, code.into()), "{field}");
    }
    assert!(site.master.ids(Folder::Accepted).is_empty());

    let mut from_the_future = enrolment(&site, "web1", &key);
    from_the_future["novelty"] = json!({ "any": [1] });
    assert_eq!(wire.post("/v1/enroll", &from_the_future).1["outcome"], "accepted");
}

#[test]
fn one_minion_cannot_speak_for_another() {
    let site = Site::offline("");
    let (victim, other) = (site.enrolled("web1", "web"), site.enrolled("web2", "web"));
    let (wire, web1) = (
        Wire::to(&site.server, Some(&other.minion.key())),
        json!({ "id": "web1", "run": 1, "keys": {}, "secrets": [] }),
    );
    assert_eq!(wire.post("/v1/heartbeat", &web1).1["enrolled"], false);
    assert_eq!(wire.post("/v1/leave", &web1).1["retired"], false);
    for path in ["/v1/verify", "/v1/ssh/publish", "/v1/consul/bind"] {
        assert_eq!(wire.refusal(path, &web1), (403, "not-enrolled".into()));
    }
    assert_eq!(wire.refusal("/v1/admin/order", &json!("pause")).0, 404);
    site.assert_accepts("web1", &victim);

    let many = json!({ "id": "web2", "secrets": vec!["secret"; 33] });
    assert_eq!(wire.refusal("/v1/consul/bind", &many), (403, "too-many-tokens".into()));
}
