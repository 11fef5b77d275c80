//! Making, listing, revoking and extending tokens.

use saltward_tests::{Folder, Site, files, run, skip, wait_until};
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
    site.machine().with_key().enroll(&grant, "--id web2").fails(77).says("not meant for the id web2");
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

#[test]
fn a_token_can_come_from_stdin_and_the_id_from_the_host_name() {
    let site = Site::offline("");
    let (machine, file) = (site.machine().with_key(), site.server.root.join("token"));
    files::write(&file, &format!("\u{feff}{}\r\n\r\n", site.server.token("--match *")));
    // A host name of its own, since this machine's may be one that is refused.
    let enroll = machine.command("enroll --json --token-file - --id-from-hostname");
    let mut command = site.master.sandbox.command("unshare");
    // It is in /etc/hosts, so that no DNS query leaves.
    files::write(&file.with_extension("hosts"), "127.0.1.1 web7\n");
    let script = r#"hostname web7 && mount --bind "$0.hosts" /etc/hosts && exec "$@" < "$0""#;
    command.args(["--map-root-user", "--uts", "--mount", "sh", "-c", script]).arg(&file);
    let output = run(command.arg(enroll.get_program()).args(enroll.get_args()));
    if output.stderr.starts_with("unshare:") {
        return skip("it needs user namespaces");
    }
    output.outcome("accepted");
    site.assert_accepts("web7", &machine);
}

#[test]
fn a_provisioner_grants_and_retires_only_what_is_its_own() {
    let site = Site::offline("");
    let (host, file) = (site.machine(), site.server.root.join("credential"));
    let credential = site.server.json("token create --match web* --pool web --provisioner");
    files::write(&file, credential["token"].as_str().unwrap());
    let provision = |line: &str| host.run(&format!("--json {line} --credential-file {}", file.display()));
    let grant =
        |id: &str| provision(&format!("grant {id}")).succeeds().json()["token"].as_str().unwrap().to_owned();
    let retire =
        |id: &str, fingerprint: String| provision(&format!("retire {id} --fingerprint {fingerprint}"));

    let [old, new, intruder, late] = [(); 4].map(|()| site.machine().with_key());
    old.enroll(&grant("web1"), "").outcome("accepted");
    new.enroll(&grant("web1"), "").outcome("replaced");
    assert_eq!(retire("web1", old.fingerprint()).succeeds().json()["retired"], false);
    site.assert_accepts("web1", &new);
    assert_eq!(retire("web1", new.fingerprint()).succeeds().json()["retired"], true);
    assert_eq!(site.master.accepted("web1"), None);

    let other_pool = site.enrolled("web2", "db");
    provision("grant db1").fails(77);
    retire("web2", other_pool.fingerprint()).fails(77).says("another pool");
    let operators = site.server.token("--id web2 --pool db");
    intruder.enroll(&grant("web2"), "").fails(75);
    site.assert_accepts("web2", &other_pool);
    site.machine().with_key().enroll(&operators, "").outcome("replaced");

    let unused = grant("web3");
    site.server.run(&format!("token revoke {}", credential["token_id"].as_str().unwrap())).succeeds();
    late.enroll(&unused, "").fails(77).says("revoked");
    let tokens = site.server.json("token list");
    let mut its_own = tokens.as_array().unwrap().iter().filter(|token| token["pool"] == "web");
    assert!(its_own.all(|token| token["state"] == "revoked"), "a spent grant could still reinstate its key");
}
