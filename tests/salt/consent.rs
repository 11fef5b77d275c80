//! Previews, questions and reasons for the commands that change keys.

use saltward_tests::{Folder, Machine, Site, UNHURRIED, files, fingerprint, public_key, strings, wait_until};

/// db1 heartbeats, and another machine's key for it is denied.
fn contested() -> (Site, Machine) {
    let site = Site::offline(UNHURRIED);
    let db1 = site.heartbeating("db1", "default");
    site.master.place(Folder::Denied, "db1", &public_key(1));
    site.server.wait_for_state("db1", "denied");
    (site, db1)
}

#[test]
fn on_a_terminal_displacing_a_live_machine_asks_first() {
    let (site, db1) = contested();
    for (line, answer) in [("approve db1", "n"), ("retire db1", ""), ("ban db1", "yess")] {
        site.server.on_terminal(line, answer).exits(1).says("db1 is alive (last heartbeat").says("[y/N]");
        site.assert_accepts("db1", &db1);
    }
    site.server.on_terminal("approve db1", "y").succeeds().says("[y/N]");
    assert_eq!(site.master.accepted("db1"), Some(fingerprint(&public_key(1))));

    // Nothing has been heard of that key, so there is nothing to ask.
    assert!(!site.server.on_terminal("retire db1", "n").succeeds().mentions("[y/N]"));
    site.server.run("restore db1").succeeds();
    site.server.run("protect db1").succeeds();
    site.server.on_terminal("retire db1", "n").exits(1).says("db1 is protected");
    assert!(!site.server.on_terminal("retire db1 --yes", "n").succeeds().mentions("[y/N]"));
    assert_eq!(site.master.accepted("db1"), None);
}

#[test]
fn with_no_terminal_retiring_a_live_key_goes_ahead_and_warns() {
    let site = Site::offline("");
    let _db1 = site.heartbeating("db1", "default");
    let retired = site.server.run("retire db1 --json").succeeds();
    assert!(retired.stderr.contains("db1 is alive") && retired.stderr.contains("without asking"));
    assert_eq!(strings(&retired.json()["warnings"], "id"), ["db1"]);
    assert_eq!(site.master.accepted("db1"), None);
}

#[test]
fn a_yes_does_not_count_for_a_machine_that_has_been_protected_since_the_question() {
    let site = Site::offline("");
    let db1 = site.heartbeating("db1", "default");
    let go = site.master.sandbox.path("go");
    let answers = format!("until [ -e {} ]; do sleep 0.05; done; echo y; echo n", go.display());
    let asking = site.server.start_on_terminal("retire db1", &answers);
    wait_until("the question", || asking.stdout().contains("[y/N]"));
    site.server.run("protect db1").succeeds();
    files::write(&go, "");

    let asked = asking.finish().exits(1);
    assert_eq!(asked.stdout.matches("[y/N]").count(), 2);
    asked
        .says("it has been protected since you were asked")
        .says("and protected, and this takes its key away");
    site.assert_accepts("db1", &db1);
}

#[test]
fn approving_many_shows_their_ages_and_takes_only_what_was_shown() {
    let site = Site::offline("");
    site.master.place_old(Folder::Denied, "old", &public_key(1), 400);
    site.master.place_old(Folder::Pending, "swapped", &public_key(2), 3);
    site.server.wait_for_state("swapped", "pending");
    let refused = site.server.on_terminal("approve --match '*'", "n").exits(1);
    refused.says("was denied 400 d ago").says("became pending 3 d ago").says("Change 2 ids?");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);

    let go = site.master.sandbox.path("go");
    let answer = format!("until [ -e {} ]; do sleep 0.05; done; echo y", go.display());
    let asking = site.server.start_on_terminal("approve --match '*'", &answer);
    wait_until("the question", || asking.stdout().contains("[y/N]"));
    site.master.place_old(Folder::Pending, "swapped", &public_key(3), 0);
    site.master.place_old(Folder::Pending, "late", &public_key(4), 0);
    site.server.wait_for_state("late", "pending");
    files::write(&go, "");
    asking.finish().succeeds().says("late: left alone").says("swapped: left alone");
    assert_eq!(site.master.ids(Folder::Accepted), ["old"]);
}

#[test]
fn a_dry_run_changes_nothing_and_says_what_the_command_then_does_for_its_reason() {
    let site = Site::offline("");
    for (number, id) in ["web1", "web2", "web3", "web4"].into_iter().enumerate() {
        site.master.place(Folder::Accepted, id, &public_key(number.min(2)));
        site.master.place(Folder::Pending, &format!("new{number}"), &public_key(10 + number));
    }
    site.server.wait_for_state("new3", "pending");
    let _agent = site.enrolled("app1", "default");
    let state = || {
        (
            files::snapshot(&site.master.pki_dir()),
            site.server.json("log"),
            site.server.status()["paused"].clone(),
        )
    };
    for (line, ids) in [
        ("approve new0", "new0"),
        ("decline new1", "new1"),
        ("decline --match new2", "new2"),
        ("approve --match new*", "new3"),
        ("retire web1", "web1"),
        ("restore web1", "web1"),
        ("retire --match web[12]", "web1 web2"),
        ("ban web3", "web3 web4"),
        ("unban web3", "web3"),
        ("protect app1", "app1"),
        ("pool set db app1", "app1"),
        ("pause", ""),
        ("resume", ""),
    ] {
        let before = state();
        let preview = site.server.json(&format!("{line} --dry-run --yes"));
        assert_eq!((state(), &preview["dry_run"]), (before.clone(), &true.into()), "{line}");

        let done = site.server.json(&format!("{line} --yes --reason 'ticket 7: {line}'"));
        assert_eq!([&preview, &done].map(|it| strings(&it["changed"], "id").join(" ")), [ids; 2], "{line}");
        let reasons = strings(&site.server.json("log --actor operator"), "reason");
        assert_eq!(reasons.last(), Some(&format!("ticket 7: {line}")));
    }
    site.server.run("log web3").says(": ticket 7: ban web3)");
    assert_eq!(strings(&site.server.json("log --actor saltward"), "reason"), [""; 0]);
    site.server.run(&format!("pause --reason {}", "x".repeat(501))).exits(2).says("longer than 500");
    site.server.run(&format!("pause --reason {}", "x".repeat(500))).succeeds();
}

#[test]
fn retiring_many_is_a_preview_without_yes_and_leaves_the_protected() {
    let site = Site::offline("");
    for number in 0..20 {
        site.master.place_old(Folder::Accepted, &format!("old{number}"), &public_key(number), 90);
    }
    site.master.place(Folder::Accepted, "web1", &public_key(99));
    site.server.wait_for_state("web1", "unmanaged");
    site.server.run("protect old7").succeeds();
    site.server.run("retire --match old*").succeeds().says("To change 19 ids, add --yes").says("never seen");
    assert!(!site.server.on_terminal("retire --match old*", "y").succeeds().mentions("[y/N]"));
    assert_eq!(site.master.ids(Folder::Accepted).len(), 21);
    site.server.run("retire --match old* --yes").succeeds().says("old7: left alone: it is protected");
    assert_eq!(site.master.ids(Folder::Accepted), ["old7", "web1"]);
}
