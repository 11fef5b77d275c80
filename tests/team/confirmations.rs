//! The page asks before it locks a machine out, asks again if things change, and holds to a decline.

use fantoccini::Locator;
use saltward_tests::{Folder, Machine, Master, Salt, Sandbox, Site};
use saltward_tests::{files, fingerprint, page_settings, public_key};

use crate::browser::{Browser, WIDE};

const ASKED_AGAIN: &str = "That was not done.";

/// Whether the master sends its secret to `machine`, which signs in afresh.
fn gets_pillar(machine: &Machine) -> bool {
    machine.minion.pillar().is_some_and(|pillar| pillar.get("secret").is_some())
}

fn machine_called(master: &Master, id: &str) -> Machine {
    let machine = Machine::new(master).with_key();
    machine.minion.configure(&format!("id: {id}"));
    machine
}

#[test]
fn a_live_minion_that_was_never_heard_is_pinged_and_a_declined_one_stays_out() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3008);
    let Some(browser) = Browser::start(&master.sandbox, WIDE) else { return };
    let pillar = master.root.join("pillar");
    files::write(&pillar.join("top.sls"), "base: {'*': [all]}");
    files::write(&pillar.join("all.sls"), "secret: hush");
    master.configure(&format!("pillar_roots: {{base: [{pillar:?}]}}"));
    master.start();
    let mut holder = machine_called(&master, "db1");
    master.place(Folder::Accepted, "db1", &holder.minion.key().public);
    holder.minion.sign_in();
    master.wait_for_ping("db1");
    let newcomer = machine_called(&master, "db1");
    master.place(Folder::Denied, "db1", &newcomer.minion.key().public);
    let settings = format!("{}ping-interval = 'never'\nping-timeout = '60s'", page_settings());
    let site = Site::around(master, &settings);
    assert_eq!(site.server.last_seen("db1"), None);

    let origin = browser.sign_in(&site, "admin");
    browser.follow("Approvals").follow("Approve and replace").shows("db1 is alive").shows("locked out");
    site.assert_accepts("db1", &holder);
    site.server.run("protect db1").succeeds();
    browser.follow("Approve").shows(ASKED_AGAIN).shows("and protected");
    assert!(gets_pillar(&holder));
    browser.follow("Approve").shows("db1 approved");
    holder.minion.stop();
    assert!(gets_pillar(&newcomer));

    let laptop = machine_called(&site.master, "laptop");
    assert!(!gets_pillar(&laptop));
    site.server.wait_for_state("laptop", "pending");
    browser.follow("Approvals").shows(&laptop.fingerprint());
    site.server.run("decline laptop").succeeds();
    assert!(!gets_pillar(&laptop));
    site.server.wait_for_state("laptop", "declined");
    browser.follow("Approve").shows("This key has been declined");
    assert!(!gets_pillar(&laptop));

    browser.follow("Approvals").shows("No key waits");
    browser.follow("Overview").until_next_screen(|| browser.click(Locator::Css(".tiles .declined")));
    assert_eq!(browser.shows("1–1 of 1").url(), format!("{origin}/machines?state=declined"));
    browser
        .follow("laptop")
        .shows("Lift the decline")
        .follow("Lift the decline")
        .shows("Waits for a decision")
        .follow("Approve")
        .shows("laptop approved");
    assert!(gets_pillar(&laptop));
}

#[test]
fn retire_restore_and_prune_ask_again_when_a_machine_comes_alive_or_is_protected() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let Some(browser) = Browser::start(&master.sandbox, WIDE) else { return };
    master.place_old(Folder::Accepted, "old1", &public_key(1), 90);
    let returning = Machine::new(&master).with_key();
    master.place_old(Folder::Accepted, "old2", &returning.minion.key().public, 90);
    master.place_old(Folder::Accepted, "old3", &public_key(3), 90);
    let site = Site::around(master, &format!("{}heartbeat = '5m'", page_settings()));
    let comes_alive = |id: &str, machine: &Machine| {
        machine.enroll(&site.server.grant(id), "").succeeds();
        site.server.wait_for_state(id, "alive");
    };
    let machine = site.agentless("web1");
    site.server.wait_for_state("web1", "unmanaged");
    let origin = browser.sign_in(&site, "admin");

    browser.open(&format!("{origin}/machine?id=web1"));
    browser.follow("Retire").fill("reason", "ticket 7");
    comes_alive("web1", &machine);
    browser.follow("Retire").shows(ASKED_AGAIN).shows("web1 is alive");
    site.server.run("protect web1").succeeds();
    browser.follow("Retire").shows(ASKED_AGAIN).shows("and protected");
    site.assert_accepts("web1", &machine);
    browser.follow("Retire").shows("web1 retired").shows("ticket 7");
    assert_eq!(site.master.accepted("web1"), None);

    browser.follow("Restore");
    let rebuilt = site.enrolled("web1", "web");
    browser.follow("Restore").shows(ASKED_AGAIN).shows("web1 is alive");
    site.assert_accepts("web1", &rebuilt);
    browser.follow("Restore").shows("web1 restored");
    site.assert_accepts("web1", &machine);

    browser.follow("Prune").click(Locator::Css("[name=history]"));
    browser.follow("Preview").shows("Prune 3 keys?");
    site.server.run("protect old1").succeeds();
    browser.follow("Prune 3 keys").shows(ASKED_AGAIN).shows("old1 has been protected");
    comes_alive("old2", &returning);
    browser.follow("Prune 2 keys").shows("old2 has shown life").shows("Prune 1 key?");
    assert_eq!(site.master.ids(Folder::Accepted), ["old1", "old2", "old3", "web1"]);
}

#[test]
fn a_malformed_key_can_only_be_declined() {
    let site = Site::offline(&page_settings());
    let Some(browser) = Browser::start(&site.master.sandbox, WIDE) else { return };
    site.master.place(Folder::Pending, "web1", &format!("-\n{}{}", public_key(1), public_key(2)));
    site.server.wait_for_state("web1", "pending");
    browser.sign_in(&site, "approver");
    browser.follow("Approvals").shows("malformed").shows("It cannot be approved");
    assert!(!browser.text().contains(&fingerprint(&public_key(1))));
    let buttons = "[...document.querySelectorAll('main button:not([hidden])')].map(it => it.innerText)";
    assert_eq!(browser.evaluate(buttons), serde_json::json!(["Decline"]));
    browser.follow("Decline").shows("web1 declined").shows("No key waits");
    assert_eq!([Folder::Accepted, Folder::Pending].map(|folder| site.master.ids(folder).len()), [0, 0]);
}
