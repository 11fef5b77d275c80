//! Where the id comes from, and ids that trip up YAML, globs and paths.

use saltward_tests::{Folder, Salt, Site, files, run, wait_until};

#[test]
fn ids_that_yaml_would_rewrite_work_as_themselves() {
    let site = Site::live(Salt::V3007, "");
    for id in ["007", "yes", "1.10", "it's #1: \"ü\""] {
        let mut machine = site.machine();
        assert_eq!(machine.enroll(&site.server.grant(id), "").outcome("accepted").json()["id"], id);
        machine.minion.sign_in();
        site.master.wait_for_ping(id);
        // The server has to ping it too, and Salt splits a list of ids at spaces.
        if id.contains(' ') {
            machine.run("verify --wait 2m").succeeds();
        }
    }
    assert_eq!(site.master.ids(Folder::Pending), [""; 0]);
}

#[test]
fn an_unsafe_id_is_refused_by_name() {
    let site = Site::offline("");
    let token = site.server.token("--match *");
    let before = files::snapshot(&site.master.root);
    let long = "x".repeat(256);
    let plain = ["../x", "a/b", "*", "web?", "web[1]", "a,b", ".", "..", ".hidden", "-x", " web1", "web1 "];
    let escaped = [("a\nb", r"a\nb"), ("a\tb", r"a\tb"), ("a\\b", "a\\"), ("", "empty"), (&long, "255")];

    for (id, name) in plain.map(|id| (id, id)).into_iter().chain(escaped) {
        let argument = format!("--id={id}");
        run(site.server.command("token create").arg(&argument)).exits(2).says(name);
        let machine = site.machine();
        run(machine.command("enroll").arg(&argument).env("SALTWARD_TOKEN", &token)).exits(2).says(name);
    }
    assert_eq!(files::snapshot(&site.master.root), before);
}

#[test]
fn an_id_of_255_bytes_is_accepted_and_replaced() {
    let site = Site::offline("");
    let id = "x".repeat(255);
    site.enrolled(&id, "default");
    let rebuilt = site.machine();
    rebuilt.enroll(&site.server.grant(&id), "").outcome("replaced");
    site.assert_accepts(&id, &rebuilt);
}

#[test]
fn odd_ids_already_in_the_store_are_listed_escaped_and_retired_literally() {
    let site = Site::offline("");
    let odd = ["*", "a\nb", "red\x1b[31m"];
    for id in odd.into_iter().chain(["web1", "web2", "web3", "web4"]) {
        site.master.place(Folder::Accepted, id, &site.key().public);
    }
    wait_until("every key to be listed", || site.server.ids("").len() == 7);
    let table = site.server.run("list").succeeds().says(r"a\nb").stdout;
    assert!(!table.contains('\x1b'), "a minion's id can drive the operator's terminal");

    for id in odd {
        run(site.server.command("retire").arg(id)).succeeds();
    }
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2", "web3", "web4"]);
}

#[test]
fn ids_that_differ_in_case_are_distinct_with_a_warning() {
    let site = Site::offline("");
    let upper = site.enrolled("Web1.example", "default");
    let lower = site.machine();
    let enrolled = lower.enroll(&site.server.grant("web1.example"), "").outcome("accepted");
    assert!(enrolled.stderr.contains("Web1.example"), "no warning:\n{enrolled}");
    site.assert_accepts("Web1.example", &upper);
    site.assert_accepts("web1.example", &lower);
}

#[test]
fn the_agent_never_guesses_an_id() {
    let site = Site::offline("");
    site.machine().enroll(&site.server.token("--match *"), "").fails(78).says("--id");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn the_configured_id_comes_before_the_cached_one() {
    let site = Site::offline("");
    let token = site.server.token("--match *");
    for (config, expected) in [("", "cached"), ("id: configured", "configured")] {
        let machine = site.machine().with_key();
        files::write(&machine.minion.config_dir().join("minion_id"), "cached\n");
        machine.minion.configure(config);
        assert_eq!(machine.enroll(&token, "").outcome("accepted").json()["id"], expected);
    }
}

#[test]
fn an_id_that_an_operator_wrote_is_never_overruled() {
    let site = Site::offline("");
    let machine = site.machine();
    machine.minion.configure("id: db1");
    machine.enroll(&site.server.grant("web1"), "").fails(78).says("db1").says("web1");
    machine.enroll(&site.server.token("--match *"), "--id web1").fails(78).says("db1").says("web1");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}
