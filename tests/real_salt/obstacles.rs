//! Ways in which a master refuses a minion whose key it has accepted. Each is tried on Salt alone first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::User;
use saltward_tests::{
    Disk, Folder, Key, Master, Process, Salt, Sandbox, Server, Site, files, is_root, on_salt, public_key,
    run, skip, strings, wait_until,
};
use serde_json::Value;

/// Salt takes these options only together.
pub const ED25519: &str = "key_type: ed25519
signing_algorithm: Ed25519-NONE
publish_signing_algorithm: Ed25519-NONE
encryption_algorithm: X25519-HKDF-SHA256";

/// Signs in once as `argv[2]` and asks for the pillar, as a starting minion does. `salt-call` would need seconds to
/// load its modules, and would go on trying for a minute.
const SIGN_IN: &str = r#"
import logging, os, sys
import salt.channel.client, salt.config, salt.crypt
logging.disable(logging.CRITICAL)
folder, name, port = sys.argv[1:]
def refused(*_, **__):
    print("refused", flush=True)
    os._exit(0)
def once(method):
    def call(self, *arguments, seen=[], **named):
        if seen:
            refused()
        seen.append(True)
        return method(self, *arguments, **named)
    return call
salt.crypt.AsyncAuth.minion_sign_in_payload = once(salt.crypt.AsyncAuth.minion_sign_in_payload)
opts = dict(salt.config.DEFAULT_MINION_OPTS, id=name, pki_dir=folder, cachedir=folder, sock_dir=folder,
    master="127.0.0.1", master_ip="127.0.0.1", master_uri=f"tcp://127.0.0.1:{port}", __role="minion",
    rejected_retry=True, acceptance_wait_time=0.1, auth_timeout=60, detect_mode=False)
request = {"cmd": "_pillar", "id": name, "grains": {}, "saltenv": "base", "pillarenv": None, "ver": "2"}
try:
    pillar = salt.channel.client.ReqChannel.factory(opts).crypted_transfer_decode_dictentry(request, dictkey="pillar")
except Exception:
    refused()
print("in" if isinstance(pillar, dict) else "refused", flush=True)
os._exit(0)
"#;

/// Runs `script` in the master's `pki_dir`. `$ID` is the minion, and `$AWAY` a free path outside that folder.
fn shell(master: &Master, id: &str, script: &str) {
    let mut shell = master.sandbox.command("sh");
    shell.args(["-ec", script]).current_dir(master.pki_dir());
    shell.env("ID", id).env("AWAY", master.root.join(format!("away-{id}"))).env("CACHE", master.cache_dir());
    run(&mut shell).succeeds();
}

/// A minion's `pki_dir`, and the key in it.
fn new_minion(master: &Master) -> (PathBuf, Key) {
    let key = master.sandbox.key();
    let pki_dir = master.sandbox.new_dir("minion");
    files::write(&pki_dir.join("minion.pem"), &key.private);
    files::write(&pki_dir.join("minion.pub"), &key.public);
    (pki_dir, key)
}

fn sign_in(master: &Master, pki_dir: &Path, id: &str) -> Command {
    let mut python = master.sandbox.command(master.venv.join("bin/python"));
    python.args(["-c", SIGN_IN]).arg(pki_dir).args([id, &master.ret_port.to_string()]);
    python
}

fn signs_in(master: &Master, pki_dir: &Path, id: &str) -> bool {
    run(&mut sign_in(master, pki_dir, id)).succeeds().stdout.trim() == "in"
}

fn codes(problems: &Value) -> BTreeSet<String> {
    strings(problems, "code").into_iter().collect()
}

/// A state of the master's files.
struct Case {
    id: &'static str,
    cause: &'static str,
    undo: &'static str,
    /// The finding, wherever Salt refuses the minion.
    code: &'static str,
}

const fn case(id: &'static str, code: &'static str, cause: &'static str, undo: &'static str) -> Case {
    Case { id, cause, undo, code }
}

const LINKS: [Case; 6] = [
    case("out", "key-folder-link", "mv minions $AWAY; ln -s $AWAY minions", "rm minions; mv $AWAY minions"),
    case("beside", "key-folder-link", "mv minions real; ln -s real minions", "rm minions; mv real minions"),
    case(
        "pending",
        "key-folder-link",
        "mv minions_pre $AWAY; ln -s $AWAY minions_pre",
        "rm minions_pre; mv $AWAY minions_pre",
    ),
    case("file-out", "key-link", "mv minions/$ID $AWAY; ln -s $AWAY minions/$ID", ""),
    case(
        "file-beside",
        "key-link",
        "mv minions/$ID minions/.real; ln -s .real minions/$ID",
        "rm minions/.real",
    ),
    case("namesake", "invalid-id", "ln -s $CACHE $ID", "rm $ID"),
];

/// Salt 3006 never answers again on a worker that has met one of these.
const FAULTS: [Case; 9] = [
    case("foreign", "wrong-owner", "chown root minions/$ID", ""),
    case("foreign-closed", "wrong-owner", "chown root minions/$ID; chmod 600 minions/$ID", ""),
    case("closed", "wrong-mode", "chmod 0 minions_rejected", "chmod 755 minions_rejected"),
    case("denial", "unreadable-key", r"printf '\377' >minions_denied/$ID", ""),
    case("wiped", "missing-folder", "mv $CACHE/sessions $AWAY", "mv $AWAY $CACHE/sessions"),
    case("read-only", "wrong-mode", "chmod 555 $CACHE/sessions", "chmod 755 $CACHE/sessions"),
    case("session", "bad-session", "mkdir $CACHE/sessions/$ID", ""),
    case(
        "stub",
        "autosign-folder",
        "mkdir minions_autosign/d; touch minions_autosign/d/x",
        "rm -r minions_autosign/d",
    ),
    case("public", "wrong-mode", "chmod 0 master.pub", "chmod 400 master.pub"),
];

/// Requires that `doctor` names each case exactly if Salt refuses the minion. Returns the cases in which it does.
fn refusals(master: &Master, cases: &[Case]) -> Vec<&'static str> {
    let server = Server::new(master, "");
    let (minion, key) = new_minion(master);
    let mut refused = Vec::new();
    for Case { id, cause, undo, code } in cases {
        master.place(Folder::Accepted, id, &key.public);
        shell(master, id, cause);
        let is_found = codes(&server.run("doctor --json").json()).contains(*code);
        assert_eq!(is_found, !signs_in(master, &minion, id), "whether {code} is found after: {cause}");
        if is_found {
            refused.push(*id);
        }
        shell(master, id, &format!("{undo}\nrm -f minions*/$ID"));
    }
    refused
}

fn doctor_names_a_link_or_a_lost_public_key_only_on_a_release_that_refuses_it(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt).started();
    let expected: &[&str] = match salt {
        Salt::V3006_0 => &["namesake"],
        Salt::V3006_30 => &["out", "file-out", "namesake"],
        _ => &["file-out", "file-beside", "namesake"],
    };
    assert_eq!(refusals(&master, &LINKS), expected);

    // Salt 3006.30 gives such a sign-in no answer at all, so its log is the witness.
    let (minion, key) = new_minion(&master);
    master.place(Folder::Accepted, "web1", &key.public);
    shell(&master, "", "rm $(readlink -f master.pub)");
    let is_found =
        codes(&Server::new(&master, "").run("doctor --json").json()).contains("missing-master-pub");
    assert_eq!(is_found, salt == Salt::V3006_30);
    if is_found {
        let _attempt =
            Process::daemon(&mut sign_in(&master, &minion, "web1"), &master.sandbox.log(&minion, "minion"));
        let log = master.sandbox.log(&master.root, "salt-master");
        wait_until("the sign-in to fail", || files::count(&log, "in get_pub_str") > 0);
    } else {
        assert!(signs_in(&master, &minion, "web1"));
    }
}
on_salt!(doctor_names_a_link_or_a_lost_public_key_only_on_a_release_that_refuses_it: V3006_0, V3006_30, V3008_7);

#[test]
fn doctor_names_the_files_that_the_masters_user_cannot_use() {
    if !is_root() {
        return skip("it needs root");
    }
    let master = Master::unprivileged(&Sandbox::default(), Salt::V3008_7).started();
    let all_but_the_first: Vec<_> = FAULTS[1..].iter().map(|case| case.id).collect();
    assert_eq!(refusals(&master, &FAULTS), all_but_the_first);

    // A server finds an unreadable key whether or not it can read that key itself.
    master.place(Folder::Accepted, "web1", &public_key(1));
    let mut server = Server::new(&master, "");
    server.start();
    server.wait_for_state("web1", "unmanaged");
    shell(&master, "web1", FAULTS[1].cause);
    assert_eq!(server.wait_for_problem("key-file")["ids"], serde_json::json!(["web1"]));
    server.stop();
    let mut server = Server::new(&master, "");
    server.user = User::from_uid(0.into()).unwrap().unwrap();
    run(master.sandbox.command("chown").args(["-R", "root:"]).arg(&server.root)).succeeds();
    server.start();
    assert_eq!(server.problem("wrong-owner").unwrap()["ids"], serde_json::json!(["web1"]));
}

#[test]
fn a_master_that_runs_as_root_is_not_held_to_the_rights_of_the_owner_of_its_folders() {
    if !is_root() {
        return skip("it needs root");
    }
    let site = Site::around(Master::new(&Sandbox::default(), Salt::V3008).started(), "");
    let master = &site.master;
    shell(master, "", "chown -R nobody . $CACHE; chown root $CACHE/sessions");
    let (minion, key) = new_minion(master);
    master.place(Folder::Accepted, "old", &key.public);
    assert!(signs_in(master, &minion, "old"));

    let new = site.machine().with_key();
    new.enroll(&site.server.grant("new"), "--wait 0s").outcome("accepted");
    assert!(signs_in(master, &new.minion.pki_dir(), "new"));
    assert_eq!(site.server.problem("wrong-owner"), None);
}

#[test]
fn while_the_key_folder_is_a_link_out_nobody_is_told_that_they_are_in_and_a_ban_works() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    assert_eq!(refusals(&master, &LINKS[..3]), ["out", "pending"]);
    let site = Site::around(master, "");
    let (master, server) = (&site.master, &site.server);
    let old = site.enrolled("old", "default");
    let _retired = site.enrolled("retired", "default");
    let _banned = site.enrolled("banned", "default");
    master.place(Folder::Pending, "waiting", &public_key(1));
    server.wait_for_state("waiting", "pending");
    files::write(&master.sandbox.path("admitted.pub"), &public_key(2));

    shell(master, "", LINKS[0].cause);
    assert!(!signs_in(master, &old.minion.pki_dir(), "old"));
    let cause = "is a link that leads out of";
    server.run("doctor").exits(1).says(cause);
    server.run("status").exits(1).says(cause);
    let new = site.machine().with_key();
    let grant = server.grant("new");
    new.enroll(&grant, "--wait 0s").fails(69).says(cause);
    old.run("enroll --wait 0s").fails(69).says(cause);
    site.machine().with_key().enroll(&server.grant("old"), "--wait 0s").fails(69).says(cause);
    site.assert_accepts("old", &old);
    server.run("approve waiting").exits(1).says(cause);
    server.run("admit admitted --public-key admitted.pub").exits(1).says(cause);
    server.run("retire retired").succeeds();
    server.run("ban banned").succeeds();
    // A rotation in the middle of a later sign-in would look like a refusal.
    server.wait_for_no_rotation_owed();
    assert_eq!(master.ids(Folder::Accepted), ["old"]);

    shell(master, "", server.problem("key-folder-link").unwrap()["fix"].as_str().unwrap());
    assert_eq!(server.problem("key-folder-link"), None);
    new.enroll(&grant, "").outcome("accepted");
    assert!(signs_in(master, &new.minion.pki_dir(), "new"));

    // Emptying the cache under a running master is a common way to make room.
    files::remove(&master.cache_dir().join("sessions"));
    assert!(!signs_in(master, &old.minion.pki_dir(), "old"));
    server.run("approve waiting").exits(1).says("sessions is missing");
    shell(master, "", server.problem("missing-folder").unwrap()["fix"].as_str().unwrap());
    assert!(signs_in(master, &old.minion.pki_dir(), "old"));

    shell(master, "old", LINKS[3].cause);
    assert_eq!(server.problem("key-link").unwrap()["ids"], serde_json::json!(["old"]));
    server.run("approve waiting").succeeds();
}

#[test]
fn a_full_disk_keeps_out_only_the_minions_that_need_a_new_session_key() {
    let master = Master::new(&Sandbox::default(), Salt::V3008_7);
    let Some(disk) = Disk::under(&master.cache_dir().join("sessions")) else { return };
    let site = Site::around(master.started(), "");
    let (master, server) = (&site.master, &site.server);
    let known = site.enrolled("known", "default");
    let unknown = site.enrolled("unknown", "default");
    assert!(signs_in(master, &known.minion.pki_dir(), "known"));

    disk.fill();
    assert!(signs_in(master, &known.minion.pki_dir(), "known"));
    assert!(!signs_in(master, &unknown.minion.pki_dir(), "unknown"));
    assert!(server.problem("disk-full").is_some());
    known.run("enroll --wait 0s").succeeds();
    unknown.run("enroll --wait 0s").fails(69).says("is full");
    disk.repair();
    assert_eq!(server.problem("disk-full"), None);

    // This master's key is RSA.
    shell(master, "", "openssl genpkey -algorithm ed25519 | openssl pkey -pubout >$AWAY");
    let ed25519 = master.root.join("away-");
    server.run(&format!("admit other --public-key {}", ed25519.display())).exits(1).says("is Ed25519");
    master.place(Folder::Accepted, "other", &files::read(&ed25519));
    assert_eq!(codes(&server.run("doctor --json").json()), ["key-kind".to_owned()].into());
}

#[test]
fn status_names_a_config_that_does_not_fit_the_masters_keys_and_the_minions_that_a_new_kind_leaves_behind() {
    let site = Site::around(Master::new(&Sandbox::default(), Salt::V3008_7).with_folders(), "");
    let (master, server) = (&site.master, &site.server);
    master.place(Folder::Accepted, "left", &public_key(1));
    shell(master, "", "mv master.pub own.pub; ln -s own.pub master.pub");
    master.configure("key_type: ed25519");
    assert!(server.problem("key-type").is_some());
    assert_eq!(server.problem("key-kind"), None);

    shell(
        master,
        "",
        "for key in own.pub minions/moved; do openssl genpkey -algorithm ed25519 | openssl pkey -pubout >$key; done",
    );
    assert_eq!(server.problem("key-type"), None);
    assert_eq!(server.problem("key-kind").unwrap()["ids"], serde_json::json!(["left"]));

    master.configure("master_sign_pubkey: True\nmaster_use_pubkey_signature: True");
    assert!(codes(&server.run("doctor --json").json()).contains("missing-signature"));
    files::write(&master.pki_dir().join("own_master_pubkey_signature"), "signature");
    assert!(!codes(&server.run("doctor --json").json()).contains("missing-signature"));
}

#[test]
fn doctor_names_the_settings_with_which_a_master_cannot_use_its_own_key() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3008_7).started();
    let server = Server::new(&master, "");
    let (pki_dir, key) = new_minion(&master);
    master.place(Folder::Accepted, "web1", &key.public);
    assert!(signs_in(&master, &pki_dir, "web1"));

    master.stop();
    master.configure(ED25519);
    assert!(codes(&server.run("doctor --json").json()).contains("key-type"));
    master.start();
    assert!(!signs_in(&master, &pki_dir, "web1"));
    assert!(codes(&server.run("doctor --json").json()).contains("key-type"));

    master.stop();
    master.configure("master_sign_pubkey: True\nmaster_use_pubkey_signature: True");
    assert!(codes(&server.run("doctor --json").json()).contains("missing-signature"));
    master.run("salt-master").exits(1).says("no signature file found");
}
