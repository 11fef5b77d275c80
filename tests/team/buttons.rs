//! A button acts only on what the person was looking at.

use std::thread::sleep;
use std::time::{Duration, Instant};

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, fingerprint, page_settings, public_key};

use crate::browser::{Browser, WIDE};

/// Between the clicks of a double click.
const GAP: Duration = Duration::from_millis(300);

/// A click that the page takes makes its button busy at once, and then brings the next screen.
#[track_caller]
fn assert_ignored(browser: &Browser, place: [f64; 2], count: u8) {
    browser.evaluate("window.isSame = true");
    browser.click_at(place, count);
    assert_eq!(browser.evaluate("!!window.isSame && !document.querySelector('[aria-busy]')"), true);
}

/// The second click lands on the button `second` of the next screen, however slow that is to come.
#[track_caller]
fn double_click(browser: &Browser, first: &str, second: &str) {
    let place = browser.place_of(first);
    let start = Instant::now();
    browser.until_next_screen(|| browser.click_at(place, 1));
    sleep(GAP.saturating_sub(start.elapsed()));
    assert_ignored(browser, browser.place_now(second), 2);
}

#[test]
fn a_double_click_decides_once_and_confirms_nothing() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let Some(browser) = Browser::start(&master.sandbox, WIDE) else { return };
    for number in 0..40 {
        master.place(Folder::Pending, &format!("laptop{number:02}"), &public_key(number));
    }
    let site = Site::around(master, &page_settings());
    site.server.run("list").succeeds();
    let origin = browser.sign_in(&site, "admin");
    let counts = || [Folder::Accepted, Folder::Pending].map(|folder| site.master.ids(folder).len());

    double_click(&browser, "Review", "Approve");
    assert_eq!(counts(), [0, 40]);
    double_click(&browser, "Approve", "Approve");
    assert_eq!(counts(), [1, 39]);
    double_click(&browser, "Decline", "Decline");
    assert_eq!(counts(), [1, 38]);

    let id = site.master.ids(Folder::Accepted).remove(0);
    browser.open(&format!("{origin}/machine?id={id}"));
    double_click(&browser, "Protect", "Unprotect");
    assert!(site.server.has_flag(&id, "protected"));
    double_click(&browser, "Retire", "Retire");
    // A system can allow a double click more time than the buttons wait.
    assert_ignored(&browser, browser.place_of("Retire"), 2);
    assert_ignored(&browser, browser.place_of("Cancel"), 2);
    assert_eq!(counts(), [1, 38]);

    // Two taps, or two clicks between which the mouse moved, are two single clicks. Time stands still for the second.
    browser.follow("Approvals");
    let place = browser.place_of("Approve");
    browser.run_animations(false);
    browser.until_next_screen(|| browser.click_at(place, 1));
    assert_ignored(&browser, browser.place_now("Approve"), 1);
    assert_eq!(counts(), [2, 37]);
    browser.run_animations(true);
    let place = browser.place_of("Approve");
    browser.until_next_screen(|| browser.click_at(place, 1));
    assert_eq!(counts(), [3, 36]);
}

#[test]
fn an_old_screen_changes_no_later_holder_and_lifts_no_later_ban() {
    let site = Site::offline(&page_settings());
    let Some(browser) = Browser::start(&site.master.sandbox, WIDE) else { return };
    let rebuild = |key: usize| {
        site.master.place(Folder::Denied, "web1", &public_key(key));
        site.server
            .run(&format!("approve web1 --yes --fingerprint {}", fingerprint(&public_key(key))))
            .succeeds();
    };
    rebuild(1);
    let screen = format!("{}/machine?id=web1", browser.sign_in(&site, "admin"));
    browser.open(&screen);
    rebuild(2);
    browser.fill("pool", "db").follow("Move").shows("nother key has got this id");
    assert_eq!(site.server.row("web1")["pool"], "default");
    browser.open(&screen);
    browser.fill("pool", "db").follow("Move").follow("Protect");
    assert_eq!(site.server.row("web1")["pool"], "db");
    rebuild(3);
    browser.follow("Unprotect").shows("nother key has got this id");
    assert!(site.server.has_flag("web1", "protected"));

    site.master.place(Folder::Denied, "web1", &public_key(4));
    site.server.run("decline web1").succeeds();
    browser.open(&screen);
    site.server.run("ban web1").succeeds();
    browser.follow("Lift bans and declines").shows("The bans and declines of this id have changed");
    site.server.run("restore web1").fails(77);
    browser.open(&screen);
    browser.follow("Lift bans and declines");
    site.server.run("restore web1").succeeds();
}
