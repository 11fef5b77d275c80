//! `doctor`, on the first day: no server, no agent, no state.

use saltward_tests::{Folder, Key, Master, Salt, Sandbox, Server, files, is_root, run, skip, strings};
use serde_json::Value;

fn healthy(master: Master) -> Master {
    let master = master.with_folders();
    master.place(Folder::Accepted, "web1", &master.sandbox.key().public);
    master
}

fn master() -> Master {
    healthy(Master::new(&Sandbox::default(), Salt::V3008))
}

fn place_new(master: &Master, folder: Folder, id: &str) {
    master.place(folder, id, &master.sandbox.key().public);
}

fn place_copy(master: &Master, folder: Folder, id: &str) {
    master.place(folder, id, &files::read(&master.folder(Folder::Accepted).join("web1")));
}

/// Requires a finding that names `ids` and whose fix ends it, and that looking changed nothing.
#[track_caller]
fn finds(master: &Master, code: &str, ids: &[&str]) {
    let (server, before) = (Server::new(master, ""), files::snapshot(&master.root));
    let findings = server.run("doctor --json").exits(1).json();
    let finding = findings.as_array().unwrap().iter().find(|finding| finding["code"] == code).expect(code);
    for id in ids {
        assert!(finding["ids"].as_array().unwrap().contains(&Value::from(*id)), "{finding}");
    }
    let fix = finding["fix"].as_str().unwrap();
    server.run("doctor").exits(1).says(fix);
    assert_eq!(files::snapshot(&master.root), before);
    assert!(!server.state_dir().exists());

    // This master is no service and has no /etc/salt, and nobody is there to answer a question.
    let stand_ins = r#"systemctl() { :; }; alias salt-key='"$0/bin/salt-key" -y -c "$1"'"#;
    let mut shell = master.sandbox.command("sh");
    run(shell.args(["-c", &format!("{stand_ins}\n{fix}")]).arg(&master.venv).arg(master.config_dir()))
        .succeeds();
    assert!(!strings(&server.run("doctor --json").json(), "code").contains(&code.into()), "{fix}");
}

#[test]
fn a_healthy_store_has_no_findings() {
    let master = master();
    place_new(&master, Folder::Pending, "web2");
    place_new(&master, Folder::Rejected, "web3");
    assert_eq!(strings(&Server::new(&master, "").json("doctor"), "code"), [""; 0]);
}

#[test]
fn it_finds_an_id_that_is_both_accepted_and_denied() {
    let master = master();
    place_new(&master, Folder::Denied, "web1");
    finds(&master, "accepted-and-denied", &["web1"]);
}

#[test]
fn it_finds_a_pending_key_that_shadows_an_accepted_one() {
    let master = master();
    place_new(&master, Folder::Pending, "web1");
    finds(&master, "pending-shadows-accepted", &["web1"]);
}

#[test]
fn it_finds_one_key_under_several_ids() {
    let master = master();
    place_copy(&master, Folder::Accepted, "web2");
    finds(&master, "shared-key", &["web1", "web2"]);
}

#[test]
fn it_finds_one_key_that_was_denied_twice_and_does_not_advise_accepting_it() {
    let (master, baked) = (master(), Key::generate(2048).public);
    for id in ["master", "minion"] {
        place_new(&master, Folder::Accepted, id);
        master.place(Folder::Denied, id, &baked);
    }
    let fixes = strings(&Server::new(&master, "").run("doctor --json").json(), "fix");
    assert!(fixes.len() == 3 && fixes.iter().all(|fix| fix.starts_with("rm ")), "{fixes:?}");
    finds(&master, "shared-key", &["master", "minion"]);
}

#[test]
fn it_finds_a_key_that_salt_cannot_load_for_a_blank_line() {
    let master = master();
    master.place(
        Folder::Accepted,
        "web2",
        &master.sandbox.key().public.replace("\n-----END", "\n\n-----END"),
    );
    finds(&master, "unreadable-key", &["web2"]);
}

#[test]
fn it_finds_more_accepted_minions_than_the_master_lets_in() {
    let master = master();
    master.configure("max_minions: 1");
    place_new(&master, Folder::Accepted, "web2");
    Server::new(&master, "").run("doctor").succeeds();
    place_new(&master, Folder::Accepted, "web3");
    Server::new(&master, "").run("doctor").exits(1).says("max_minions is 1");
}

#[test]
fn it_finds_empty_and_unreadable_keys() {
    let master = master();
    master.place(Folder::Accepted, "web2", "");
    master.place(Folder::Accepted, "web3", "-----BEGIN PUBLIC KEY-----\nAAAA\n");
    finds(&master, "empty-key", &["web2"]);
    finds(&master, "unreadable-key", &["web3"]);
}

#[test]
fn it_finds_a_key_that_the_masters_user_does_not_own() {
    if !is_root() {
        return skip("it needs root");
    }
    let master = healthy(Master::unprivileged(&Sandbox::default(), Salt::V3008));
    let path = master.folder(Folder::Accepted).join("web2");
    files::write(&path, &master.sandbox.key().public);
    files::set_mode(&path, 0o600);
    finds(&master, "wrong-owner", &["web2"]);
}

#[test]
fn it_finds_a_dot_file_that_can_sign_in() {
    let master = master();
    place_new(&master, Folder::Accepted, ".web1.swp");
    finds(&master, "dot-file", &[".web1.swp"]);
}

#[test]
fn it_finds_ids_that_differ_only_in_case() {
    let master = master();
    place_new(&master, Folder::Accepted, "Web1");
    finds(&master, "case-collision", &["Web1", "web1"]);
}

#[test]
fn it_finds_a_key_left_pending_under_a_host_name() {
    let master = master();
    place_copy(&master, Folder::Pending, "ip-10-0-0-7.internal");
    finds(&master, "stray-hostname-key", &["ip-10-0-0-7.internal"]);
}

#[test]
fn it_finds_an_aes_rotation_request_that_salt_will_never_take() {
    let master = master();
    files::write(&master.dfn(), "");
    files::set_mode(&master.dfn(), 0o644);
    finds(&master, "stuck-dfn", &[]);
}

#[test]
fn it_finds_settings_that_let_anyone_in() {
    let master = master();
    master.configure("auto_accept: yes");
    files::write(&master.config_dir().join("master.d/debug.conf"), "open_mode: True\n");
    finds(&master, "auto-accept", &[]);
    finds(&master, "open-mode", &[]);
}
