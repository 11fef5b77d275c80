//! Operator credentials from the command line, and whom the log names.

use saltward_tests::{Folder, Site, files, fingerprint, program, public_key, run, strings};
use serde_json::Value;

fn last_entry(site: &Site, id: &str) -> Value {
    site.server.json(&format!("log {id}")).as_array_mut().unwrap().pop().unwrap()
}

#[test]
fn the_log_names_the_person_where_they_came_from_and_their_reason() {
    let site = Site::offline("");
    (1..=4)
        .for_each(|number| site.master.place(Folder::Pending, &format!("web{number}"), &public_key(number)));
    let alice = site.server.json("token create --operator alice@example.com --role approver --match web*");
    let (credential, key) = (alice["token"].as_str().unwrap(), fingerprint(&public_key(1)));

    site.server
        .run_with(credential, "whoami")
        .succeeds()
        .says("alice@example.com: approver for ids that match web*");
    site.server
        .run_with(credential, &format!("approve web1 --fingerprint {key} --reason 'ticket 7'"))
        .succeeds();
    assert_eq!(site.master.accepted("web1"), Some(key));
    let (entry, token_id) = (last_entry(&site, "web1"), alice["token_id"].as_str().unwrap());
    assert_eq!(entry["actor"], format!("operator alice@example.com at 127.0.0.1 with credential {token_id}"));
    assert_eq!(entry["reason"], "ticket 7");
    assert_eq!(strings(&site.server.json("log --actor alice@example.com"), "id"), ["web1"]);

    run(site.server.command("approve web2").env("SUDO_USER", "bob")).succeeds();
    assert_eq!(last_entry(&site, "web2")["actor"], format!("operator bob as {}", site.server.user.name));

    for (line, id, event) in
        [("-a web3", "web3", "noticed"), ("-r web4", "web4", "declined"), ("-d web1", "web1", "revoked")]
    {
        site.master.run(&format!("salt-key -y {line}")).succeeds();
        site.server.wait_for_event(id, event);
        assert_eq!(last_entry(&site, id)["actor"], "outside saltward");
    }
    let secret = credential.parse::<saltward_proto::Token>().unwrap().secret.unwrap();
    assert!(
        [credential, secret.expose()].iter().all(|it| !files::read(&site.server.log_file()).contains(it))
    );
}

#[test]
fn from_another_host_a_command_prints_what_it_prints_on_the_master() {
    let site = Site::offline("");
    site.enrolled("web1", "web");
    let admin = site.server.operator("alice", "admin");
    for line in [
        "list --json",
        "list --ids",
        "log --json",
        "pool list",
        "master list",
        "ssh list",
        "retire --match *",
    ] {
        let steady = |text: String| text.split("last seen").next().unwrap().replace("alive", "silent");
        let [remote, own] =
            [site.server.run_with(&admin, line), site.server.run(line)].map(|it| it.succeeds().stdout);
        assert!(line == "pool list" || steady(remote.clone()) == steady(own.clone()), "{remote}\n{own}");
        assert_eq!(remote.lines().count(), own.lines().count());
    }
    let as_saved = format!("\u{feff}# Alice's\r\n\r\n{admin}\r\n");
    site.server.run_with(&as_saved, "retire web1 --yes").succeeds();
    assert_eq!(site.master.accepted("web1"), None);

    site.server
        .run_with(&site.server.token("--match * --provisioner"), "list")
        .fails(78)
        .says("not an operator credential");
    for line in [
        "backup b.db",
        "identity show",
        "migrate",
        "doctor",
        "serve",
        "token create --operator bob --role viewer",
    ] {
        site.server.run_with(&admin, line).fails(77).says("on the master");
    }
}

#[test]
fn a_credential_goes_only_to_the_server_that_it_pins() {
    let (mut first, mut second) = (Site::offline(""), Site::offline(""));
    let admin = first.server.operator("alice", "admin");
    first.server.stop();
    first.server.run_with(&admin, "list").fails(69);
    second.server.stop();
    second.server.port = first.server.port;
    second.server.start();
    first.server.run_with(&admin, "list").fails(77).says("nothing was sent");
}

#[test]
fn an_admins_tokens_are_no_wider_and_end_with_the_credential() {
    let site = Site::offline("");
    let alice = site.server.json("token create --operator alice --role admin --match web-* --ttl 2d");
    let admin =
        |line: &str| site.server.run_with(alice["token"].as_str().unwrap(), &format!("--json token {line}"));
    for wider in ["--id db1", "--match *", "--match web*", "--match ?eb-* --provisioner"] {
        admin(&format!("create {wider}")).fails(77);
    }
    let pool = admin("create --match web-eu-* --ttl never").succeeds().says("expires with your own").json();
    assert_eq!(pool["expires"], alice["expires"]);
    admin(&format!("extend {} --ttl 3d", pool["token_id"])).fails(77);
    admin(&format!("extend {} --ttl 1d", pool["token_id"])).succeeds();
    admin(&format!("extend {} --ttl 1d", alice["token_id"])).fails(1);
    let (machine, provisioner) =
        (site.machine().with_key(), admin("create --match web-* --provisioner").json());
    let flag = site.server.flag_for(provisioner["token"].as_str().unwrap());
    let grant = machine.run(&format!("grant web-1 {flag}")).succeeds().stdout;
    assert_eq!(strings(&admin("list").json(), "kind"), ["pool", "provisioner", "grant"]);

    let lasting = site.server.token("--match web-*");
    site.server.run(&format!("token revoke {}", alice["token_id"])).succeeds();
    admin("list").fails(77).says("revoked");
    for token in [pool["token"].as_str().unwrap(), &grant] {
        site.machine()
            .with_key()
            .enroll(token, if token == grant { "" } else { "--id web-eu-1" })
            .fails(77)
            .says("revoked");
    }
    machine.enroll(&lasting, "--id web-2").outcome("accepted");
}

#[test]
fn the_manuals_curl_approves_a_key() {
    let (site, manual) = (Site::offline(""), include_str!("../../docs/api.md"));
    site.master.place(Folder::Pending, "web1", &public_key(1));
    files::write(&site.master.sandbox.path("credential"), &(site.server.operator("bot", "approver") + "\n"));
    let (_, rest) = manual.split_once("<!-- tested -->\n```sh").unwrap();
    let script =
        rest.split_once("```").unwrap().0.replace("e8:26:f7:ef:02:aa:4c:19", &fingerprint(&public_key(1)));
    let script = script.replace("salt.example.com:4507", &format!("127.0.0.1:{}", site.server.port));
    let path = format!("{}:/usr/bin:/bin", program("saltward").parent().unwrap().display());
    run(site.master.sandbox.command("sh").env("PATH", path).args(["-c", &script])).succeeds();
    assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(1))));
}
