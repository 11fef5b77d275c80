//! The page's main flows, in real Chromium and against real Salt.

use fantoccini::Locator;
use saltward_tests::{
    Folder, Master, Salt, Sandbox, Site, UNHURRIED, files, fingerprint, page_settings, public_key,
};
use serde_json::json;

use crate::browser::{Browser, PHONE, WIDE};
use crate::screens::cache_grains;

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";

#[test]
fn an_admin_builds_a_machine_approves_its_rebuild_and_prunes_with_an_undo() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let Some(browser) = Browser::start(&master.sandbox, WIDE) else { return };
    (1..=3).for_each(|number| {
        master.place_old(Folder::Accepted, &format!("old{number}"), &public_key(number), 90)
    });
    let site = Site::around(master, &format!("{}{UNHURRIED}\nping-interval = 'never'", page_settings()));
    browser.sign_in(&site, "admin");

    browser
        .follow("Tokens")
        .fill("for", "web1")
        .fill("pool", "web")
        .follow("Create")
        .shows("cannot be shown again");
    let user_data = browser.evaluate("document.getElementById('secret').value").as_str().unwrap().to_owned();
    let token =
        user_data.split(|c: char| c.is_whitespace() || c == '\'').find(|word| word.starts_with("sw1."));
    let mut first = site.machine().with_key();
    assert!(user_data.starts_with("#cloud-config"));
    first.enroll(token.unwrap(), "").outcome("accepted");
    first.start_agent();

    // Its rebuild has no agent, so Salt denies it. The first machine still heartbeats.
    let mut second = site.machine().with_key();
    second.minion.configure("id: web1\nrejected_retry: True");
    second.minion.start();
    site.server.wait_for_state("web1", "denied");
    browser.follow("Overview").shows("1 id has a key that waits").follow("Review");
    browser.shows(&first.fingerprint()).shows(&second.fingerprint()).fill("reason", "rebuilt");
    browser.follow("Approve and replace").shows("web1 is alive");
    site.assert_accepts("web1", &first);
    browser.follow("Approve").shows("No key waits");
    site.assert_accepts("web1", &second);
    first.kill_agent();
    second.minion.sign_in();
    site.master.wait_for_ping("web1");
    browser.follow("Log").shows("operator alice on the page at 127.0.0.1").shows("rebuilt");
    browser.follow("web1").follow("Protect").shows("protected").follow("Unprotect");

    // Another's earlier prune is not this one's to undo, and a key that comes after the preview is not its to take.
    site.server.run("prune --unseen-for 30d --history --match old3 --yes").succeeds();
    browser.follow("Prune").click(Locator::Css("[name=history]"));
    browser.follow("Preview").shows("Prune 2 keys?");
    site.master.place_old(Folder::Accepted, "old4", &public_key(4), 90);
    site.server.wait_for_state("old4", "unmanaged");
    browser.follow("Prune 2 keys").shows("Your last prune retired 2 keys");
    assert_eq!(site.master.ids(Folder::Accepted), ["old4", "web1"]);
    site.master.place(Folder::Accepted, "old2", &public_key(5));
    site.server.wait_for_state("old2", "unmanaged");
    browser.follow("Undo").shows("old1 restored").shows("old2 left alone");
    assert_eq!(site.master.ids(Folder::Accepted), ["old1", "old2", "old4", "web1"]);
    assert_eq!(site.master.accepted("old2"), Some(fingerprint(&public_key(5))));

    browser.follow("Machines").follow("old1").follow("Retire").follow("Retire");
    assert_eq!(site.master.accepted("old1"), None);
    browser.follow("Restore").follow("Restore").follow("Sign out").shows("Sign in to saltward");
    assert_eq!(site.master.accepted("old1"), Some(fingerprint(&public_key(1))));
}

#[test]
fn by_keyboard_an_approver_approves_the_key_that_was_shown_and_never_a_later_one() {
    let site = Site::offline(&page_settings());
    let Some(browser) = Browser::start(&site.master.sandbox, WIDE) else { return };
    let ask = |key| {
        site.master.place(Folder::Pending, "web1", &public_key(key));
        site.server.run("show web1").says(fingerprint(&public_key(key)));
    };
    let tab_to = |label: &str| {
        let is_there = |_| {
            browser.evaluate("document.activeElement.innerText") == label || {
                browser.press(TAB);
                false
            }
        };
        assert!((0..40).any(is_there), "the keyboard does not reach {label}");
        browser.until_next_screen(|| browser.press(ENTER))
    };
    ask(1);
    browser.sign_in(&site, "approver");
    tab_to("Approvals").shows(&fingerprint(&public_key(1)));
    ask(2);
    tab_to("Approve").shows("has no held, pending or denied key with the fingerprint");
    assert_eq!(site.master.accepted("web1"), None);

    tab_to("Approvals").fill("reason", &format!("ticket 7{ENTER}")).shows(&fingerprint(&public_key(2)));
    tab_to("Approve").shows("approved");
    assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(2))));

    tab_to("Machines");
    browser.press("/");
    browser.until_next_screen(|| browser.press(&format!("web{ENTER}"))).shows("1–1 of 1");
    let shared = browser.url();
    assert!(shared.ends_with("/machines?q=web"), "{shared}");
    tab_to("Sign out").open(&shared);
    browser.until_next_screen(|| {
        _ = browser.fill("credential", &(site.server.operator("bob", "viewer") + ENTER))
    });
    assert_eq!(browser.shows("bob").url(), shared);
}

#[test]
fn hostile_ids_and_grains_stay_text_and_fit_a_phone() {
    const MARKUP: &str =
        "\"'><img src=x onerror=\"document.title='hacked'\"><b id=planted>{{7*7}}&amp;%41#?+";
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let Some(browser) = Browser::start(&master.sandbox, PHONE) else { return };
    let (long, broken) = ("w".repeat(250), "line\nbreak\u{202e}\x1b[2J");
    for (number, id) in [MARKUP, &long, broken].into_iter().enumerate() {
        master.place(Folder::Accepted, id, &public_key(number));
        master.place(Folder::Denied, id, &public_key(10 + number));
        let grain = format!("</textarea></title>{MARKUP}");
        cache_grains(&master, id, json!({ "os": grain, "fqdn": grain, "saltversion": long }));
    }
    let site = Site::around(master, &page_settings());
    site.server.run("list").succeeds();
    let origin = browser.sign_in(&site, "admin");
    let check = || {
        let faults = "[document.title == 'hacked', !!document.querySelector('#planted, main img'), \
            document.documentElement.scrollWidth > innerWidth, /[\\x1b\\u202e]/.test(document.body.textContent), \
            performance.getEntriesByType('resource').some(it => !it.name.startsWith(location.origin + '/assets/'))]";
        assert_eq!(
            browser.evaluate(faults),
            json!([false; 5].to_vec()),
            "{}\n{}",
            browser.url(),
            browser.text()
        );
    };
    let quoted = MARKUP.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
    for path in [
        "/",
        "/log?actor=",
        "/machines?q=",
        "/machines?state=",
        "/machine?id=x",
        "/tokens?for=",
        "/prune?match=",
        "/approvals?q=",
    ] {
        browser.open(&format!("{origin}{path}{}", if path == "/" { "" } else { &quoted }));
        check();
    }
    browser.follow("Machines").shows(MARKUP).shows("</textarea></title>").shows("line\\nbreak\\u{202e}");
    check();
    // Each is reached by its own link and its own button.
    for _ in 0..3 {
        browser.follow("Approvals");
        check();
        browser.until_next_screen(|| browser.click(Locator::Css(".contest h2 a")));
        check();
        browser.fill("reason", MARKUP).follow("Approve and replace").shows("perhaps alive");
        check();
        browser.follow("Approve").shows("approved");
        check();
    }
    browser.follow("Ban");
    check();
    browser.follow("Log").shows(MARKUP);
    check();
    let accepted = files::snapshot(&site.master.folder(Folder::Accepted));
    assert!(
        accepted.len() == 3 && (10..13).all(|key| accepted.values().any(|text| *text == public_key(key)))
    );

    let inline = "(() => { const it = document.createElement('script'); it.text = 'window.ran = true'; \
        document.body.append(it); return !!window.ran })()";
    assert_eq!(browser.evaluate(inline), false);
}
