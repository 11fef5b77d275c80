//! Making, listing, revoking and extending tokens.

use saltward_tests::{Folder, Site, files, wait_until};
use serde_json::Value;

/// The token and its id.
fn create(site: &Site, arguments: &str) -> (String, String) {
    let made = site.server.json(&format!("token create {arguments}"));
    let text = |field: &str| made[field].as_str().unwrap().to_owned();
    (text("token"), text("token_id"))
}

fn listed(site: &Site, token_id: &str) -> Value {
    let tokens = site.server.json("token list");
    tokens.as_array().unwrap().iter().find(|token| token["token_id"] == token_id).cloned().unwrap()
}

#[test]
fn a_grant_works_once_and_only_for_its_id() {
    let site = Site::offline("");
    let (grant, token_id) = create(&site, "--id web1");
    assert_ne!(site.machine().with_key().enroll(&grant, "--id web2").code, Some(0));
    assert_eq!(listed(&site, &token_id)["state"], "valid");

    let (machine, file) = (site.machine().with_key(), site.master.sandbox.path("token"));
    files::write(&file, &format!("{grant}\n"));
    machine.run(&format!("enroll --json --token-file {}", file.display())).outcome("accepted");
    assert_eq!(listed(&site, &token_id)["state"], "spent");
    site.machine().with_key().enroll(&grant, "").fails(77);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    site.assert_accepts("web1", &machine);
}

#[test]
fn a_new_grant_cancels_the_older_one() {
    let site = Site::offline("");
    let (older, newer) = (site.server.grant("web1"), site.server.grant("web1"));
    let machine = site.machine().with_key();
    machine.enroll(&older, "").fails(77);
    machine.enroll(&newer, "").outcome("accepted");
}

#[test]
fn a_pool_token_admits_matching_ids_until_it_is_revoked() {
    let site = Site::offline("");
    let (token, token_id) = create(&site, "--match web* --pool web");
    site.machine().with_key().enroll(&token, "--id web1").outcome("accepted");
    site.machine().with_key().enroll(&token, "--id db1").fails(77);

    site.server.run(&format!("token revoke {token_id}")).succeeds();
    assert_eq!(listed(&site, &token_id)["state"], "revoked");
    site.machine().with_key().enroll(&token, "--id web2").fails(77).says("revoked");
    assert_eq!(site.server.ids("--pool web"), ["web1"]);
}

#[test]
fn an_expired_token_is_refused_until_it_is_extended() {
    let site = Site::offline("");
    let (token, token_id) = create(&site, "--match web* --ttl 1s");
    wait_until("the token to expire", || listed(&site, &token_id)["state"] == "expired");
    let machine = site.machine().with_key();
    machine.enroll(&token, "--id web1").fails(77).says("expired");

    site.server.run(&format!("token extend {token_id} --ttl 1h")).succeeds();
    machine.enroll(&token, "--id web1").outcome("accepted");
    site.server.wait_for_problem("token-expiring");
    site.server.run(&format!("token extend {token_id} --ttl 30d")).succeeds();
    assert_eq!(site.server.problem("token-expiring"), None);
}
