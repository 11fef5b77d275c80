//! Anyone who can reach the master chooses the text of a pending or denied file.

use saltward_tests::{
    Folder, Machine, Master, Salt, Sandbox, Site, files, fingerprint, public_key, strings, wait_until,
};
use serde_json::{Value, json};

use crate::fleet::{assert_stays_out, claimant, gets_pillar, has_file, prune, rows, shared_site};

fn on_one_line(pem: &str) -> String {
    pem.replace('\n', "")
}

/// The lines that Salt's fingerprint covers.
fn base64_lines(pem: &str) -> String {
    pem.split_inclusive('\n').filter(|line| !line.starts_with("-----")).collect()
}

/// The dash damages the first block, so Salt loads the second.
fn two_blocks(first: &str, second: &str) -> String {
    format!("-{first}{second}")
}

/// A machine that has only its own private key, and sends the text that `text` makes of its public key.
fn stranger(site: &Site, id: &str, text: impl FnOnce(&str) -> String) -> Machine {
    let machine = claimant(site, id);
    files::write(&machine.minion.pub_file(), &text(&machine.minion.key().public));
    machine
}

#[track_caller]
fn assert_listed_as_malformed(site: &Site, id: &str, state: &str) {
    let rows = rows(site, id);
    let row = rows.iter().find(|row| row["state"] == state).unwrap_or_else(|| panic!("{rows:?}"));
    assert!(row["flags"].as_array().unwrap().contains(&json!("malformed")), "{row}");
}

/// The ids that the problems of `status` or `doctor` call ambiguous, sorted.
fn ambiguous_ids(problems: &Value) -> Vec<String> {
    let mut ids = Vec::new();
    for problem in problems.as_array().unwrap() {
        if problem["code"] == "ambiguous-key" {
            ids.extend(problem["ids"].as_array().unwrap().iter().map(|id| id.as_str().unwrap().to_owned()));
        }
    }
    ids.sort();
    ids
}

on_salt!(text_that_holds_a_pruned_key_and_another_is_not_reinstated: V3006, V3007, V3008);
fn text_that_holds_a_pruned_key_and_another_is_not_reinstated(salt: Salt) {
    let site = shared_site(salt);
    let owner = site.agentless("pruned");
    prune(site, "pruned", &["pruned"]);

    let stranger = stranger(site, "pruned", |own| two_blocks(&owner.minion.key().public, own));
    assert_stays_out(site, &stranger, "pruned");
    assert_eq!(site.master.accepted("pruned"), None);
    assert_listed_as_malformed(site, "pruned", "pending");
    site.server.run("approve pruned --yes").fails(77).says("bad-key");
    site.server.run("decline pruned").succeeds();
}

on_salt!(text_with_a_live_keys_fingerprint_is_not_that_key_in_another_form: V3006, V3007, V3008);
fn text_with_a_live_keys_fingerprint_is_not_that_key_in_another_form(salt: Salt) {
    let site = shared_site(salt);
    let owner = site.agentless("live");
    assert!(gets_pillar(&owner, "live"));
    let honest = owner.minion.key().public;
    let stranger = stranger(site, "live", |own| {
        format!("-{} {}\n{}x", on_one_line(&honest), on_one_line(own), base64_lines(&honest))
    });
    assert!(!gets_pillar(&stranger, "live"));
    let shown = site.server.run("show live").succeeds();

    let approver = site.server.operator("alice", "approver");
    let approval =
        site.server.run_with(&approver, &format!("approve live --fingerprint {}", owner.fingerprint()));
    assert!(!gets_pillar(&stranger, "live"), "an approver let the stranger in\n{approval}");
    assert!(!shown.mentions("another form"), "{shown}");
    assert!(!site.server.run("status").mentions("another form"));
    assert_listed_as_malformed(site, "live", "denied");
    site.server.run("approve live --yes").fails(77).says("bad-key");
    assert!(gets_pillar(&owner, "live"));
}

on_salt!(approving_a_whole_fingerprint_never_lets_in_other_text_that_has_it: V3006, V3007, V3008);
fn approving_a_whole_fingerprint_never_lets_in_other_text_that_has_it(salt: Salt) {
    let site = shared_site(salt);
    site.agentless("rebuilt");
    let rebuilt = claimant(site, "rebuilt");
    let honest = rebuilt.minion.key().public;
    let stranger =
        stranger(site, "rebuilt", |own| format!("{}\n{}x", on_one_line(own), base64_lines(&honest)));
    // The stranger's text must be the denied file. Salt 3008 keeps the first refused key, and older ones the latest.
    let order = if salt == Salt::V3008 { [&stranger, &rebuilt] } else { [&rebuilt, &stranger] };
    for machine in order {
        assert!(!gets_pillar(machine, "rebuilt"));
    }
    assert_eq!(
        files::read(&site.master.folder(Folder::Denied).join("rebuilt")),
        stranger.minion.key().public
    );

    let approve = format!("approve rebuilt --yes --fingerprint {}", rebuilt.fingerprint());
    let approval = site.server.run(&approve);
    assert!(!gets_pillar(&stranger, "rebuilt"), "the stranger got in\n{approval}");
    assert_eq!(gets_pillar(&rebuilt, "rebuilt"), approval.code == Some(0), "{approval}");
}

on_salt!(a_pruned_minion_returns_past_a_strangers_pending_key: V3006, V3007, V3008);
fn a_pruned_minion_returns_past_a_strangers_pending_key(salt: Salt) {
    let site = shared_site(salt);
    let owner = site.agentless("squatted");
    prune(site, "squatted", &["squatted"]);
    let stranger = claimant(site, "squatted");
    assert!(!gets_pillar(&stranger, "squatted"));
    site.server.wait_for_state("squatted", "pending");

    // Salt denies this try, since another key is pending.
    assert!(!gets_pillar(&owner, "squatted"));
    wait_until("the owner's key to be back", || {
        site.master.accepted("squatted").is_some() && !has_file(site, Folder::Pending, "squatted")
    });
    assert!(gets_pillar(&owner, "squatted"));
    assert!(!gets_pillar(&stranger, "squatted"));
}

#[test]
fn status_and_doctor_name_each_accepted_file_that_could_be_two_keys() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let earlier = two_blocks(&public_key(1), &public_key(2));
    master.place(Folder::Accepted, "earlier", &earlier);
    master.place(Folder::Accepted, "commented", &format!("# Made by hand\n{}", public_key(3)));
    master.place(Folder::Accepted, "plain", &public_key(4));
    let site = Site::around(master, "");
    let named_by_status = || ambiguous_ids(&site.server.status()["problems"]);
    let named_by_doctor = || ambiguous_ids(&site.server.run("doctor --json").json());
    assert_eq!(named_by_doctor(), ["earlier"]);
    wait_until("status to name the file that was there first", || named_by_status() == ["earlier"]);

    // Salt loads one key from this, and gives it the fingerprint of another.
    let later = format!("{}\n{}x", on_one_line(&public_key(5)), base64_lines(&public_key(6)));
    site.master.place(Folder::Accepted, "later", &later);
    assert_eq!(named_by_doctor(), ["earlier", "later"]);
    wait_until("status to name both", || named_by_status() == ["earlier", "later"]);
    assert_eq!(files::read(&site.master.folder(Folder::Accepted).join("earlier")), earlier);

    site.server.run("retire earlier").succeeds();
    site.server.run("retire later").succeeds();
    assert_eq!(named_by_doctor(), [""; 0]);
    assert_eq!(named_by_status(), [""; 0]);
}

on_salt!(an_odd_file_that_an_operator_accepted_stays_and_signs_in: V3006, V3008);
fn an_odd_file_that_an_operator_accepted_stays_and_signs_in(salt: Salt) {
    let site = shared_site(salt);
    let machine = claimant(site, "odd");
    let text = format!("# Made by hand\n{}", machine.minion.key().public.trim());
    files::write(&machine.minion.pub_file(), &text);
    assert!(!gets_pillar(&machine, "odd"));
    site.master.run("salt-key -y -a odd").succeeds();
    site.server.wait_for_state("odd", "unmanaged");

    assert!(gets_pillar(&machine, "odd"));
    assert_eq!(files::read(&site.master.folder(Folder::Accepted).join("odd")), text);
    assert_eq!(ambiguous_ids(&site.server.status()["problems"]), [""; 0]);
    assert_eq!(ambiguous_ids(&site.server.run("doctor --json").json()), [""; 0]);
}

#[test]
fn approving_needs_eight_bytes_of_a_fingerprint_from_everyone() {
    let site = Site::offline("");
    let callers = [
        ("by-root", String::new()),
        ("by-admin", site.server.flag_for(&site.server.operator("alice", "admin"))),
        ("by-approver", site.server.flag_for(&site.server.operator("bob", "approver"))),
    ];
    for (number, (id, credential)) in callers.into_iter().enumerate() {
        site.master.place(Folder::Pending, id, &public_key(number));
        site.server.wait_for_state(id, "pending");
        let whole = fingerprint(&public_key(number));
        let approve = |bytes: usize| {
            site.server.run(&format!("{credential} approve {id} --fingerprint {}", &whole[..3 * bytes - 1]))
        };

        approve(7).fails(77).says("needs-fingerprint");
        assert_eq!(strings(&json!(rows(&site, id)), "state"), ["pending"]);
        approve(8).succeeds();
        assert_eq!(site.master.accepted(id), Some(whole));
    }
}
