//! Ed25519 and ML-DSA keys, and the algorithms of Salt 3008.7.

use rustls::HandshakeKind::{Full, Resumed};
use saltward_salt::{Form, HashType, KeyKind, KeyText};
use saltward_tests::{Bare, Folder, Key, Machine, Master, Salt, Sandbox, Site, files, run, wait_until};
use serde_json::json;

const GUIDE: &str = include_str!("../../docs/key-kinds.md");

const SALTS_KEYS: &str = "
import json, sys, salt.crypt
print(json.dumps([salt.crypt.gen_keys(2048, key_type=name) for name in sys.argv[1:]]))";

/// The options of a minion with this kind of key.
pub fn options(kind: KeyKind) -> String {
    let encryption = if kind == KeyKind::Rsa { "OAEP-SHA256" } else { "X25519-HKDF-SHA256" };
    let signing = kind.signing_algorithms()[0];
    format!("key_type: {}\nsigning_algorithm: {signing}\nencryption_algorithm: {encryption}", kind.key_type())
}

/// One pair of each kind, made by Salt.
fn salts_keys(master: &Master) -> Vec<(KeyKind, Key)> {
    let pairs = master.python(SALTS_KEYS, &KeyKind::ALL.map(KeyKind::key_type)).succeeds().json();
    let pairs: Vec<(String, String)> = serde_json::from_value(pairs).unwrap();
    KeyKind::ALL.into_iter().zip(pairs.into_iter().map(|(private, public)| Key { private, public })).collect()
}

/// Well-formed, and of a kind that no release of Salt has yet.
fn key_of_a_later_kind(sandbox: &Sandbox) -> Key {
    let make = "openssl genpkey -algorithm ed448 -out later.pem && openssl pkey -pubout -in later.pem";
    let public = run(sandbox.command("sh").args(["-c", make])).succeeds().stdout;
    Key { private: files::read(&sandbox.path("later.pem")), public }
}

pub fn kind_of(machine: &Machine) -> Option<KeyKind> {
    KeyText::found(&machine.minion.key().public)?.kind()
}

fn master_on(salt: Salt, yaml: &str) -> Master {
    let master = Master::new(&Sandbox::default(), salt);
    master.configure(yaml);
    master
}

/// A minion that makes its own key and is accepted by hand, with no saltward anywhere.
#[track_caller]
fn accepted_by_salt_alone(master: &Master, machine: &Machine, id: &str) {
    assert_eq!(machine.minion.pillar(), None);
    master.run(&format!("salt-key -y --include-denied -a {id}")).succeeds();
    assert_eq!(machine.minion.pillar(), Some(json!({})));
}

fn remove_keys(machine: &Machine) {
    files::remove(&machine.minion.pem_file());
    files::remove(&machine.minion.pub_file());
    // A minion that has never signed in has none.
    std::fs::remove_file(machine.minion.master_key_file()).ok();
}

/// Runs a step of the guide's recipe, with the test's folders and with the test as the service manager.
#[track_caller]
fn follow_the_guide(master: &mut Master, step: usize) {
    let script = GUIDE.split("<!-- tested -->\n```sh\n").nth(step).unwrap().split_once("```").unwrap().0;
    let config_dir = master.config_dir().display().to_string();
    for part in script.split_inclusive("salt-master\n") {
        let (commands, service) = part.split_once("systemctl ").unwrap_or((part, ""));
        let commands = if commands.starts_with("salt ") {
            let salt = format!("{}/bin/salt -t 60 -c {config_dir} ", master.venv.display());
            commands.replace("/etc/salt", "$MACHINE_ROOT/etc/salt").replacen("salt ", &salt, 1)
        } else {
            commands.replace("/etc/salt", &config_dir)
        };
        run(master.sandbox.command("sh").args(["-ec", &commands])).succeeds();
        match service {
            "stop salt-master\n" => master.stop(),
            "start salt-master\n" => master.start(),
            other => assert_eq!(other, ""),
        }
    }
}

#[test]
fn the_guides_recipe_moves_a_fleet_from_rsa_to_ed25519() {
    let mut site = Site::around(master_on(Salt::V3008_7, "").started(), "minion-grace = '1h'");
    let running = site.working("running", "default");
    let mut off = site.working("off", "default");
    follow_the_guide(&mut site.master, 1);
    off.switch_off();
    let missed = site.heartbeating("missed", "default");

    // A restart now would cut the minion off, whichever key it had.
    let rsa = running.minion.key();
    assert_eq!(running.problems(), ["key-kind"]);
    running.run("rotate").fails(78).says("Ed25519");
    site.server.wait_for_heartbeats("running", 2);
    assert_eq!(running.minion.key(), rsa);
    site.master.wait_for_ping("running");
    let restarts = running.minion.restarts();

    follow_the_guide(&mut site.master, 2);
    wait_until("the running minion's new key", || kind_of(&running) == Some(KeyKind::Ed25519));
    site.master.wait_for_ping("running");
    assert_eq!(running.minion.restarts(), restarts + 1);
    assert_eq!(files::read(&running.minion.pki_dir().join("minion.pem.previous")), rsa.private);

    off.pass_gate("");
    let trusted = KeyText::found(&files::read(&off.minion.master_key_file())).unwrap();
    assert_eq!(trusted.kind(), Some(KeyKind::Ed25519));
    off.minion.start();
    off.start_agent();
    site.master.wait_for_ping("off");

    wait_until("the agent to name the minion that is left", || missed.problems() == ["key-kind"]);
    missed.run("enroll").fails(78).says("takes no other kind");
    assert_eq!(kind_of(&missed), Some(KeyKind::Rsa));
    missed.minion.overrule(&options(KeyKind::Ed25519));
    wait_until("its agent to do the rest", || missed.problems().is_empty());
    assert_eq!(missed.minion.pillar(), Some(json!({})));

    for (id, machine) in [("running", &running), ("off", &off), ("missed", &missed)] {
        assert_eq!(kind_of(machine), Some(KeyKind::Ed25519));
        site.assert_accepts(id, machine);
        assert_eq!(machine.problems(), [""; 0]);
    }
    // Between the change and its restart, a minion can show its old key. The server clears that a little later.
    wait_until("no key to be denied", || site.master.ids(Folder::Denied).is_empty());

    // The way back.
    off.switch_off();
    files::remove(&running.minion.config_dir().join("minion.d/key-type.conf"));
    site.master.stop();
    let back = "rm ../../master.d/key-type.conf $(realpath master.pub master.pem) && mv ../master-rsa/* .";
    run(site.master.sandbox.command("sh").args(["-c", back]).current_dir(site.master.pki_dir())).succeeds();
    site.master.start();
    wait_until("an RSA key again", || kind_of(&running) == Some(KeyKind::Rsa));
    site.master.wait_for_ping("running");
}

#[test]
fn a_minion_that_loses_its_key_between_the_guides_steps_works_until_the_master_changes_and_after() {
    let mut site = Site::around(master_on(Salt::V3008_7, "").started(), "");
    let machine = site.working("web1", "default");
    let rsa = machine.minion.key();
    let restarts = machine.minion.restarts();

    follow_the_guide(&mut site.master, 1);
    files::remove(&machine.minion.pem_file());
    wait_until("the repair", || machine.minion.pem_file().exists());
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(machine.minion.key(), rsa);
    assert!(machine.problems().contains(&"key-kind".to_owned()));

    // A ban has Salt change its AES key, so the minion must sign in again.
    let bus = site.master.bus();
    site.enrolled("stolen", "default");
    site.server.run("ban stolen").succeeds();
    wait_until("the AES rotation", || bus.aes_rotations() == 1);
    site.master.wait_for_ping("web1");
    assert_eq!(machine.minion.restarts(), restarts);

    follow_the_guide(&mut site.master, 2);
    wait_until("its new key", || kind_of(&machine) == Some(KeyKind::Ed25519));
    site.master.wait_for_ping("web1");
    site.assert_accepts("web1", &machine);
}

#[test]
fn the_accepted_key_comes_back_over_one_of_a_kind_that_the_master_refuses() {
    let site = Site::around(master_on(Salt::V3008_7, "").started(), "");
    site.server.wait_for_master_up();
    let machine = site.enrolled("web1", "default");
    let rsa = machine.minion.key();
    let (_, ed25519) =
        salts_keys(&site.master).into_iter().find(|(kind, _)| *kind == KeyKind::Ed25519).unwrap();
    machine.minion.install_key(&ed25519);

    machine.run("--json enroll --wait 30s").outcome("unchanged");
    assert_eq!(machine.minion.key(), rsa);
    assert_eq!(machine.minion.pillar(), Some(json!({})));
}

#[test]
fn an_enrolled_minion_that_is_moved_to_ed25519_in_salts_own_way_goes_on_working() {
    let mut site = Site::around(master_on(Salt::V3008_7, "").started(), "");
    let mut alone = site.agentless("alone");
    let [by_hand, by_gate, unaccepted] =
        ["by-hand", "by-gate", "unaccepted"].map(|id| site.enrolled(id, "default"));
    site.server.stop();
    follow_the_guide(&mut site.master, 2);

    // Salt alone: its master takes no RSA minion now, and takes the same minion with a new key.
    alone.minion.start();
    let log = site.master.sandbox.log(&site.master.root, "salt-master");
    wait_until("the master to refuse it", || files::count(&log, "unsupported signing algorithm") > 0);
    alone.minion.stop();
    for machine in [&alone, &by_hand, &by_gate, &unaccepted] {
        machine.minion.overrule(&options(KeyKind::Ed25519));
        remove_keys(machine);
    }
    accepted_by_salt_alone(&site.master, &alone, "alone");
    accepted_by_salt_alone(&site.master, &by_hand, "by-hand");
    assert_eq!(unaccepted.minion.pillar(), None);

    // With no server to ask, the gate brings no RSA key back.
    let keys = [&by_hand, &unaccepted].map(|machine| machine.minion.key());
    for machine in [&by_hand, &by_gate, &unaccepted] {
        machine.pass_gate("");
        assert_eq!(kind_of(machine), Some(KeyKind::Ed25519));
    }
    site.server.start();
    for (id, machine) in [("by-hand", &by_hand), ("by-gate", &by_gate), ("unaccepted", &unaccepted)] {
        machine.run("enroll").succeeds();
        site.assert_accepts(id, machine);
        assert_eq!(machine.minion.pillar(), Some(json!({})));
        assert_eq!(machine.problems(), [""; 0]);
    }
    assert_eq!([&by_hand, &unaccepted].map(|machine| machine.minion.key()), keys);
    let doctor = site.server.run("doctor --json");
    assert!(!doctor.mentions("unreadable-key") && !doctor.mentions("minions/"), "{doctor}");
}

/// Shows that these options work with Salt alone, and then that a new machine with them enrols and rotates.
/// Returns the machine that has no agent, and then the new one.
fn enrols_and_rotates(salt: Salt, masters: &str, minions: &str, kind: KeyKind) -> (Site, Machine, Machine) {
    let master = master_on(salt, masters).started();
    let alone = Machine::new(&master);
    alone.minion.configure(&format!("id: alone\n{minions}"));
    files::make_dir(&alone.minion.pki_dir());
    accepted_by_salt_alone(&master, &alone, "alone");
    assert_eq!(kind_of(&alone), Some(kind));

    let site = Site::around(master, "");
    let machine = site.machine();
    machine.minion.configure(minions);
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    assert_eq!(machine.minion.pillar(), Some(json!({})));
    let first = machine.fingerprint();
    machine.run("rotate").succeeds();
    assert_ne!(machine.fingerprint(), first);
    assert_eq!(kind_of(&machine), Some(kind));
    assert_eq!(machine.minion.pillar(), Some(json!({})));
    assert_eq!(machine.problems(), [""; 0]);
    (site, alone, machine)
}

#[test]
fn a_minion_with_oaep_sha256_and_pss_sha256_enrols_and_rotates() {
    let yaml = "encryption_algorithm: OAEP-SHA256\nsigning_algorithm: PSS-SHA256";
    enrols_and_rotates(Salt::V3008_7, yaml, yaml, KeyKind::Rsa);
}

#[test]
fn a_salt_that_ignores_key_type_gets_an_rsa_key() {
    enrols_and_rotates(Salt::V3007_1, "", &options(KeyKind::Ed25519), KeyKind::Rsa);
}

#[test]
fn the_largest_kind_of_key_is_enrolled_rotated_approved_pruned_and_restored() {
    let minions =
        "key_type: mldsa87\nsigning_algorithm: MLDSA87-NONE\nencryption_algorithm: MLKEM1024-HKDF-SHA384";
    let masters = format!("{minions}\npublish_signing_algorithm: MLDSA87-NONE");
    let (mut site, alone, mut machine) =
        enrols_and_rotates(Salt::V3008_7, &masters, minions, KeyKind::MlDsa87);
    // After the server's restart the agent resumes its TLS session, with a ticket that holds its large certificate.
    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 1);
    let client = Bare::to(&site.server, &machine.minion.key());
    assert_eq!(client.heartbeat("web1"), (Full, true));
    site.server.stop();
    site.server.start();
    assert_eq!(client.heartbeat("web1"), (Resumed, true));
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!(site.server.row("alone")["fingerprint"], alone.minion.call("--local key.finger"));

    remove_keys(&alone);
    assert_eq!(alone.minion.pillar(), None);
    wait_until("the server to see the denied key", || !site.server.logged("denied").is_empty());
    site.server.run(&format!("approve alone --yes --fingerprint {}", alone.fingerprint())).succeeds();
    assert_eq!(alone.minion.pillar(), Some(json!({})));

    let mut others: Vec<_> = salts_keys(&site.master).into_iter().map(|(_, key)| key.public).collect();
    others.push(key_of_a_later_kind(&site.master.sandbox).public);
    let ids: Vec<_> = (0..others.len()).map(|number| format!("old{number}")).collect();
    for (id, public) in ids.iter().zip(&others) {
        site.master.place(Folder::Accepted, id, public);
        site.server.wait_for_state(id, "unmanaged");
    }
    let doctor = site.server.run("doctor --json");
    assert!(!doctor.mentions("unreadable-key") && !doctor.mentions("minions/old"), "{doctor}");
    site.server.wait_for_master_up();
    wait_until("the silent keys to be pruned", || {
        site.server.run("prune --unseen-for 1s --match old* --yes");
        ids.iter().all(|id| site.master.accepted(id).is_none())
    });
    site.server.run("restore --since 1h --only pruned").succeeds();
    for (id, public) in ids.iter().zip(&others) {
        assert_eq!(files::read(&site.master.folder(Folder::Accepted).join(id)).trim(), public.trim());
    }
}

#[test]
fn each_kind_of_key_is_adopted_repaired_rotated_and_admitted() {
    let master = master_on(Salt::V3008_7, "");
    for (kind, key) in salts_keys(&master).into_iter().filter(|(kind, _)| *kind != KeyKind::Rsa) {
        let own = master_on(Salt::V3008_7, "").with_folders();
        let [masters, admitted] = [(); 2].map(|()| saltward_salt::KeyPair::generate_kind(kind, 0).unwrap());
        files::write(&own.pki_dir().join("master.pub"), masters.public().as_str());
        own.place(Folder::Accepted, "web1", &key.public);
        let site = Site::around(own, "");
        let machine = site.machine();
        machine.minion.configure(&format!("id: web1\n{}", options(kind)));
        machine.minion.install_key(&key);
        machine.enroll(&site.server.token("--public"), "").outcome("adopted");

        remove_keys(&machine);
        machine.pass_gate("");
        assert_eq!(machine.minion.key(), key);

        machine.run("rotate").succeeds();
        let new = machine.minion.key();
        assert_ne!(new, key);
        site.assert_accepts("web1", &machine);
        let sign_and_verify = "
import sys, salt.crypt as c
private, public, algorithm = sys.argv[1:]
assert c.PublicKey.from_file(public).verify('x', c.PrivateKey.from_file(private).sign('x', algorithm), algorithm)";
        let paths =
            [machine.minion.pem_file(), machine.minion.pub_file()].map(|path| path.display().to_string());
        master.python(sign_and_verify, &[&paths[0], &paths[1], kind.signing_algorithms()[0]]).succeeds();

        files::write(&site.master.sandbox.path("web2.pub"), admitted.public().as_str());
        site.server.run("admit web2 --public-key web2.pub").succeeds();
        assert_eq!(
            site.master.accepted("web2"),
            Some(saltward_tests::fingerprint(admitted.public().as_str()))
        );
    }
}

#[test]
fn a_kind_that_the_agent_cannot_use_is_left_alone_and_named() {
    let site = Site::around(master_on(Salt::V3008_7, "").with_folders(), "");
    let machine = site.enrolled("web1", "default");
    machine.minion.install_key(&key_of_a_later_kind(&site.master.sandbox));
    let is_left_alone = |machine: &Machine| {
        let before = files::snapshot(&machine.minion.pki_dir());
        machine.pass_gate("").says("the minion starts as it is");
        machine.run("enroll").fails(78).says("cannot use");
        machine.run("rotate").fails(78).says("cannot use");
        assert_eq!(files::snapshot(&machine.minion.pki_dir()), before);
        assert!(machine.problems().contains(&"unknown-key-kind".to_owned()));
    };
    is_left_alone(&machine);

    // Salt is about to make such a key.
    let later = "key_type: ed448\nsigning_algorithm: Ed448-NONE";
    machine.minion.overrule(later);
    remove_keys(&machine);
    is_left_alone(&machine);

    let new = site.machine();
    new.minion.overrule(later);
    new.enroll(&site.server.grant("web2"), "--if-needed").succeeds();
    assert!(!new.minion.pem_file().exists());
}

#[test]
fn a_key_type_that_an_older_salt_would_ignore_or_refuse_gives_no_other_key() {
    let site = Site::offline("");
    let enrolled_with = |id: &str, yaml: &str| {
        let machine = site.machine();
        machine.minion.overrule(yaml);
        let output = machine.enroll(&site.server.grant(id), "");
        assert_eq!(kind_of(&machine), Some(KeyKind::Rsa));
        output
    };
    enrolled_with("web1", "key_type: ed25519").outcome("accepted");
    enrolled_with("web2", &options(KeyKind::Ed25519)).fails(78).says("X25519-HKDF-SHA256' is not valid");
}

#[test]
fn an_agent_that_cannot_ask_salt_keeps_to_the_kind_that_its_master_takes() {
    let site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let without_salt = |line: &str| run(machine.command(line).env("PATH", "/usr/bin:/bin"));
    machine.minion.overrule("key_type: ed25519");
    without_salt("rotate").succeeds();
    assert_eq!(kind_of(&machine), Some(KeyKind::Rsa));

    let key = machine.minion.key();
    machine.minion.overrule(&options(KeyKind::Ed25519));
    without_salt("rotate").fails(78).says("key-kind");
    files::remove(&machine.minion.pem_file());
    without_salt("enroll --if-needed").succeeds();
    assert_eq!(machine.minion.key(), key);
    without_salt("status --json").says("key-kind");
}

#[test]
fn saltward_reads_no_other_key_from_a_text_than_salt_does() {
    const LOAD: &str = "
import json, sys, salt.crypt, salt.exceptions, salt.utils.crypt
from cryptography.hazmat.primitives import serialization as s
def load(text):
    try:
        key = salt.crypt.PublicKey.from_str(salt.crypt.clean_key(text)).key
    except salt.exceptions.InvalidKeyError:
        return None
    public = key.public_bytes(s.Encoding.PEM, s.PublicFormat.SubjectPublicKeyInfo).decode()
    return public, salt.utils.crypt.pem_finger(key=text)
print(json.dumps([load(text) for text in json.load(open(sys.argv[1]))]))";
    let master = master_on(Salt::V3008_7, "");
    let stranger = salts_keys(&master).remove(1).1.public;
    let body = |key: &str| key.lines().filter(|line| !line.starts_with('-')).collect::<Vec<_>>().join("\n");
    let mut texts = Vec::new();
    for (_, Key { public: key, .. }) in salts_keys(&master) {
        texts.extend(["\n", "\r\n", "\r", " ", "", "\n\n"].map(|end| key.replace('\n', end)));
        texts.extend([
            format!("# web1\n{key}"),
            format!("-{key}{stranger}"),
            format!("{key}{stranger}"),
            format!("{}\n{}\nx", stranger.replace('\n', ""), body(&key)),
            // An Ed25519 key is short enough to pass for a comment.
            format!("{}\n{key}", body(&stranger)),
            format!("ssh-ed25519 {}\n{key}", body(&stranger)),
            stranger.replace("BEGIN", "BEGRSA IN").replace("END", "ENRSA D") + &key,
        ]);
    }
    let list = master.sandbox.path("texts.json");
    files::write(&list, &json!(texts).to_string());
    let salts = master.python(LOAD, &[list.to_str().unwrap()]).succeeds().json();
    let salts: Vec<Option<(String, String)>> = serde_json::from_value(salts).unwrap();
    let mut plain = 0;
    for (text, salts) in texts.iter().zip(salts) {
        let ours = KeyText::found(text).unwrap();
        if ours.form() == Form::Ambiguous {
            continue;
        }
        assert_eq!(ours.is_loadable(), salts.is_some(), "{text}");
        let Some((public, fingerprint)) = salts else { continue };
        assert_eq!(ours.id(), KeyText::found(&public).unwrap().id(), "{text}");
        if ours.is_plain() {
            assert_eq!(ours.fingerprint(HashType::Sha256).to_string(), fingerprint);
            plain += 1;
        }
    }
    assert_eq!(plain, 2 * KeyKind::ALL.len());
}
