//! Salt compares keys as text, and does not load all text that holds one.

use saltward_salt::KeyText;
use saltward_tests::{Disk, Folder, Master, Salt, Sandbox, Site, Wire, files, strings, wait_until};
use serde_json::json;

use crate::still_signs_in;

fn with_blank_lines(pem: &str, before_line: usize, count: usize) -> String {
    let mut lines: Vec<_> = pem.lines().collect();
    lines.splice(before_line..before_line, vec![""; count]);
    lines.join("\n") + "\n"
}

on_salt!(a_key_is_loadable_exactly_when_salt_can_load_it: V3006, V3007, V3008);
fn a_key_is_loadable_exactly_when_salt_can_load_it(salt: Salt) {
    const LOAD: &str = "
import json, sys, salt.crypt
from cryptography.hazmat.primitives.serialization import load_pem_public_key
def loads(text):
    try:
        return bool(load_pem_public_key(salt.crypt.clean_key(text).encode()))
    except ValueError:
        return False
print(json.dumps([loads(text) for text in json.loads(sys.argv[1])]))";
    let master = Master::new(&Sandbox::default(), salt);
    let key = master.sandbox.key().public;
    let mut forms =
        vec![format!("\u{feff}{key}"), format!("# web1\n{key}x"), key.repeat(2), key[..300].into()];
    forms
        .extend(["\r\n", "\r", " ", "", " \n", "\n  ", "\n\n", "\r\n\r\n"].map(|end| key.replace('\n', end)));
    forms.extend(
        [0, 1, 3, 8].into_iter().flat_map(|line| [1, 2].map(|count| with_blank_lines(&key, line, count))),
    );
    let ours: Vec<_> = forms.iter().map(|form| KeyText::found(form).unwrap().is_loadable()).collect();
    assert_eq!(json!(ours), master.python(LOAD, &[&json!(forms).to_string()]).succeeds().json());
}

#[test]
fn key_files_that_salt_cannot_load_are_written_anew() {
    let site = Site::live(Salt::V3008, "");
    let mut machine = site.machine().with_key();
    let key = machine.minion.key();
    files::write(&machine.minion.pub_file(), &with_blank_lines(&key.public, 3, 2));
    files::write(&machine.minion.pem_file(), &with_blank_lines(&key.private, 3, 2));
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    assert_eq!(machine.minion.key(), key);
    still_signs_in(&site, &mut machine, "web1");
}

#[test]
fn the_server_refuses_key_text_that_no_minion_could_sign_in_with() {
    let site = Site::offline("");
    let key = site.key();
    let secret = site.server.grant("web1").parse::<saltward_proto::Token>().unwrap().secret;
    for text in [with_blank_lines(&key.public, 3, 2), " ".repeat(16 * 1024) + &key.public] {
        let request = json!({ "id": "web1", "public_key": text, "secret": secret });
        assert_eq!(
            Wire::to(&site.server, Some(&key)).refusal("/v1/enroll", &request),
            (403, "bad-key".into())
        );
    }
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn a_key_with_a_comment_stays_as_it_is_until_the_master_has_the_plain_one() {
    let mut site = Site::live(Salt::V3007, "");
    let mut machine = site.agentless("web1");
    let plain = machine.minion.key().public;
    let commented = format!("Made by hand\n{plain}");
    files::write(&machine.minion.pub_file(), &commented);
    site.master.place(Folder::Accepted, "web1", &commented);
    machine.minion.sign_in();

    let token = site.server.token("--public");
    site.server.stop();
    machine.enroll(&token, "--wait 0s").fails(69);
    assert_eq!(machine.minion.key().public, commented);
    site.server.start();
    machine.enroll(&token, "").outcome("adopted");
    assert_eq!(machine.minion.key().public, plain);
    still_signs_in(&site, &mut machine, "web1");
}

#[test]
fn a_minion_that_sends_its_accepted_key_in_another_form_is_shown_locked_out_and_approved() {
    let site = Site::live(Salt::V3006, "");
    let mut machine = site.agentless("web1");
    site.master.place(Folder::Accepted, "web1", &machine.minion.pkcs1());
    machine.minion.start();
    wait_until("the denial", || site.master.ids(Folder::Denied) == ["web1"]);
    machine.minion.stop();

    let problems = site.server.json("show web1")["problems"].take();
    assert_eq!(strings(&problems, "code"), ["locked-out"]);
    site.server.run("doctor").exits(1).says("another form");
    site.server.run(problems[0]["fix"].as_str().unwrap().strip_prefix("saltward ").unwrap()).succeeds();
    machine.minion.sign_in();
    site.master.wait_for_ping("web1");
    assert_eq!(site.server.json("show web1")["problems"], json!([]));
}

#[test]
fn a_repair_that_fails_restarts_nothing_and_the_server_hears_of_it() {
    let site = Site::offline("");
    let mut machine = site.machine();
    files::make_dir(&machine.minion.pki_dir());
    let Some(disk) = Disk::under(&machine.minion.pki_dir()) else { return };
    machine.enroll(&site.server.grant("web1"), "").succeeds();
    files::remove(&machine.minion.pub_file());
    disk.make_read_only();

    machine.start_agent();
    wait_until("the server to hear of it", || site.server.problem("cannot-sign-in").is_some());
    site.server.wait_for_heartbeats("web1", 3);
    machine.run("enroll").fails(1).says("minion.pub");
    assert_eq!(machine.minion.restarts(), 0);

    disk.repair();
    wait_until("the repair", || machine.minion.restarts() > 0);
    assert!(machine.minion.has_a_matching_pair());
    wait_until("the server to hear that all is well", || site.server.problem("cannot-sign-in").is_none());
}
