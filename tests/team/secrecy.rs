//! A credential with a glob learns nothing of other ids, and changes none.

use std::time::UNIX_EPOCH;

use saltward_tests::{
    Folder, Master, Page, Salt, Sandbox, Site, Wire, files, fingerprint, page_settings, public_key,
};
use serde_json::{Value, json};

use crate::roles::{path, requests};

const SCREENS: [&str; 9] = [
    "/",
    "/machines",
    "/machines?q=hid",
    "/machines?q=127.0.0.1",
    "/machines?state=retired",
    "/machine?id=web1",
    "/approvals",
    "/tokens",
    "/log",
];

/// Ids that start with one of `prefixes`, in every state and with every kind of trouble.
fn site_with(prefixes: &[&str]) -> Site {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    for (first_key, prefix) in (0..).step_by(100).zip(prefixes) {
        use Folder::*;
        for (folder, number) in
            [(Accepted, 1), (Pending, 2), (Accepted, 3), (Accepted, 4), (Accepted, 5), (Rejected, 6)]
        {
            master.place(folder, &format!("{prefix}{number}"), &public_key(first_key + number));
        }
    }
    let site = Site::around(master, &page_settings());
    (7..).step_by(100).zip(prefixes).for_each(|(key, prefix)| make_history(&site, prefix, key));
    // No master runs, so the rotation that the removals call for fails after some seconds.
    site.server.wait_for_problem("aes-rotation-stuck");
    site
}

fn make_history(site: &Site, prefix: &str, denied_key: usize) {
    let id = |number: usize| format!("{prefix}{number}");
    site.master.place(Folder::Denied, &id(1), &public_key(denied_key));
    site.server.run("list").succeeds();
    for line in [
        "retire #3",
        "ban #4",
        "protect #5",
        "pool set #s #5",
        "token create --id #8",
        "token create --match #*",
        &format!("tpm register #1 {denied_key:064}"),
    ] {
        site.server.run(&line.replace('#', prefix)).succeeds();
    }
    site.machine().with_key().enroll(&site.server.token("--public"), &format!("--id {}", id(0))).fails(75);
    let report = site.master.sandbox.new_dir("report").join("report.json");
    let admin = site.server.operator("bob", &format!("admin --match {prefix}*"));
    for (text, code) in [
        (json!({ "scope": prefix, "machines": [{ "id": id(1), "name": id(1), "state": "stopped" }] }), 0),
        (json!({}), 77),
    ] {
        files::write(&report, &text.to_string());
        site.server
            .run_with(&admin, &format!("inventory report {prefix}-host {}", report.display()))
            .exits(code);
    }
    site.server.wait_for_event(&id(1), "denied");
}

fn glob_admin(site: &Site) -> (Wire, Page) {
    let credential = site.server.operator("alice", "admin --match web*");
    (Wire::to(&site.server, None).bearing(&credential), Page::signed_in(&site.server, &credential))
}

/// Every route, and orders for all ids and for hidden ones.
fn everything(token_id: &str) -> Vec<(&'static str, Value)> {
    let mut all = Vec::from_iter(requests(token_id).into_iter().map(|(name, _, request)| (name, request)));
    for name in ["approve", "decline", "retire", "protect", "unprotect", "rotate"] {
        all.extend(["*", "hidden*"].map(|glob| (name, json!({ "match": glob, "dry_run": true }))));
    }
    for name in
        ["show", "log", "approve", "retire", "ban", "unban", "restore", "protect", "rotate", "tokens/create"]
    {
        all.extend(["hidden1", "hidden3"].map(|id| (name, json!({ "id": id }))));
    }
    all.extend([
        ("list", json!({ "state": ["retired"] })),
        ("list", json!({ "address": "127.0.0.1" })),
        ("log", json!({ "limit": 1, "newest_first": true, "event": "banned" })),
        ("restore", json!({ "since": "1h", "dry_run": true })),
        ("prune", json!({ "unseen_for": "0s" })),
        ("prune", json!({ "unseen_for": "0s", "state": ["pending", "rejected"] })),
    ]);
    all
}

/// Without what differs between any two runs: times, random names, and places in the log.
fn steady(value: &Value) -> Value {
    const VARYING: &str =
        "time seq expires last_seen last_seen_in_salt accepted_at asked_at token token_id url servers pins";
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(name, _)| VARYING.split(' ').all(|it| it != *name));
            fields.map(|(name, value)| (name.clone(), steady(value))).collect()
        }
        Value::Array(items) => {
            let mut items = Vec::from_iter(items.iter().map(steady));
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::String(text) => steady_text(text).into(),
        other => other.clone(),
    }
}

fn steady_text(text: &str) -> String {
    let words = Vec::from_iter(text.split([' ', '\n', '"', '<', '>']).filter(|word| !word.is_empty()));
    let is_varying = |(place, word): (usize, &str)| {
        let is_random = word
            .split(['=', ','])
            .any(|it| it.len() == 12 && it.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let is_time = word.contains("Z") && word.starts_with("20")
            || words.get(place + 1).is_some_and(|it| ["s", "s,", "s;", "min", "d"].contains(it));
        is_random || is_time || word.contains("/tmp/") || words[..place].ends_with(&["form-token", "value="])
    };
    words
        .iter()
        .enumerate()
        .map(|(place, word)| if is_varying((place, word)) { "_" } else { word })
        .collect::<Vec<_>>()
        .join(" ")
}

/// All that a glob's admin is told, each part with the name of its route.
fn answers(has_others: bool) -> Vec<(String, Value)> {
    let site = site_with(if has_others { &["web", "hidden"] } else { &["web"] });
    let mut token_id = json!("0123456789ab");
    if has_others {
        site.enrolled("hidden-agent", "hiddens");
        site.server.operator("hidden-colleague", "viewer --match web*");
        token_id = site.server.json("token create --id hidden9")["token_id"].take();
    }
    let (wire, page) = glob_admin(&site);
    let ask = |(name, request): (&str, Value)| (name.to_owned(), steady(&wire.post(&path(name), &request).1));
    let mut answers = Vec::from_iter(everything(token_id.as_str().unwrap()).into_iter().map(ask));
    // By words, since what happens within one second comes in any order.
    let words = |url| steady(&steady_text(&page.get(url).text).split(' ').collect());
    answers.extend(SCREENS.map(|url| (url.to_owned(), words(url))));
    answers
}

/// A whole screen is too long to compare by eye.
fn first_difference(one: &Value, other: &Value) -> String {
    let [one, other] = [one, other].map(Value::to_string);
    let same = one.chars().zip(other.chars()).take_while(|(one, other)| one == other).count();
    let near = |text: &str| String::from_iter(text.chars().skip(same.saturating_sub(100)).take(300));
    format!("here:\n{}\n{}", near(&one), near(&other))
}

/// The page names days in UTC, so work that spans a midnight is done again.
fn within_one_day<T>(work: impl Fn() -> T) -> T {
    let today = || UNIX_EPOCH.elapsed().unwrap().as_secs() / 86_400;
    let (day, done) = (today(), work());
    if day == today() { done } else { work() }
}

#[test]
fn every_answer_is_the_same_whether_or_not_other_ids_exist() {
    let [alone, among_others] = within_one_day(|| [false, true].map(answers));
    assert!(
        alone.iter().any(|(name, answer)| name == "list" && answer.as_array().unwrap().len() == 7),
        "{alone:?}"
    );
    for (alone, among_others) in alone.iter().zip(&among_others) {
        assert!(alone == among_others, "{} differs {}", alone.0, first_difference(&alone.1, &among_others.1));
    }
}

#[test]
fn an_id_that_shares_a_key_or_a_name_goes_unnamed_and_keeps_its_key() {
    let site = Site::offline(&format!("{}[pools.private]\nshare-ssh-keys = true", page_settings()));
    for (folder, id, key) in [
        (Folder::Accepted, "hidden1", 1),
        (Folder::Accepted, "web1", 1),
        (Folder::Denied, "web2", 1),
        (Folder::Accepted, "hidden3", 3),
        (Folder::Accepted, "web3", 3),
        (Folder::Accepted, "WEB4", 4),
        (Folder::Pending, "hidden5", 5),
        (Folder::Accepted, "web6", 6),
    ] {
        site.master.place(folder, id, &public_key(key));
    }
    site.server.run("list").succeeds();
    site.server.run("ban hidden3 --reason 'hidden3 was stolen'").succeeds();
    site.server.run("pool set private hidden1").succeeds();
    let ((wire, page), shared) = (glob_admin(&site), fingerprint(&public_key(1)));
    let others = || {
        let mut all = files::snapshot(&site.master.pki_dir());
        all.retain(|path, _| !path.file_name().unwrap().to_str().unwrap().starts_with("web"));
        all
    };
    let before = others();
    for (name, request, status) in [
        ("status", json!({}), 200),
        ("show", json!({ "id": "web1" }), 200),
        ("show", json!({ "id": "web3" }), 200),
        ("show", json!({ "id": "web4" }), 404),
        ("log", json!({}), 200),
        ("approve", json!({ "id": "web2" }), 403),
        ("admit", json!({ "id": "web7", "public_key": public_key(1) }), 403),
        ("admit", json!({ "id": "web7", "public_key": public_key(3) }), 403),
        ("restore", json!({ "id": "web3" }), 403),
        ("ban", json!({ "id": "web1" }), 403),
        ("ban", json!({ "id": "web2", "fingerprint": shared }), 403),
        ("pools/set", json!({ "id": "web6", "pool": "private" }), 403),
        ("tokens/create", json!({ "id": "web6", "pool": "private" }), 403),
        ("approve", json!({ "match": "*" }), 200),
        ("prune", json!({ "unseen_for": "0s", "state": ["pending"], "yes": true }), 200),
        ("retire", json!({ "match": "*", "yes": true }), 200),
    ] {
        let screens =
            SCREENS.iter().chain(&["/machine?id=web3", "/machine?id=web4"]).map(|url| page.get(url).text);
        let (told, reply) = (String::from_iter(screens), wire.post(&path(name), &request));
        assert_eq!(reply.0, status, "{name} {request}: {}", reply.1);
        let told = told + &reply.1.to_string();
        assert!(
            ["hidden1", "hidden3", "hidden5", "WEB4"].iter().all(|id| !told.contains(id)),
            "{name}: {told}"
        );
    }
    assert_eq!((site.master.accepted("web6"), others()), (None, before));
}
