//! Every route against every role. The routes come from the server's own tables, and what each allows from here.

use std::collections::BTreeSet;

use saltward_tests::{Folder, Page, Site, Wire, files, fingerprint, page_settings, public_key, wait_until};
use serde_json::{Value, json};

/// Who there is, in the order of the marks below.
const OPERATORS: [&str; 6] =
    ["viewer --match web*", "viewer", "approver --match web*", "approver", "admin --match web*", "admin"];

const ALL: &str = "yyyyyy";
const APPROVERS: &str = "--yyyy";
const ADMINS: &str = "----yy";

fn site() -> Site {
    let site = Site::offline(&page_settings());
    site.master.place(Folder::Accepted, "web1", &public_key(1));
    site.master.place(Folder::Pending, "web2", &public_key(2));
    site.master.place(Folder::Accepted, "web3", &public_key(3));
    site.server.run("retire web3").succeeds();
    site.server.wait_for_state("web2", "pending");
    site
}

/// For each route, who may use it, and a request that then succeeds.
pub fn requests(token_id: &str) -> Vec<(&'static str, &'static str, Value)> {
    let order = |mut request: Value| {
        request["dry_run"] = true.into();
        request
    };
    let pending = json!({ "id": "web2", "fingerprint": fingerprint(&public_key(2)) });
    let mut all = vec![
        ("show", ALL, json!({ "id": "web1" })),
        ("masters/list", "-y-y-y", json!({})),
        ("approve", APPROVERS, order(pending.clone())),
        ("decline", APPROVERS, order(pending)),
        ("admit", ADMINS, order(json!({ "id": "web9", "public_key": public_key(9) }))),
        ("restore", ADMINS, order(json!({ "id": "web3" }))),
        ("prune", ADMINS, json!({ "unseen_for": "30d" })),
        ("pools/set", ADMINS, order(json!({ "id": "web1", "pool": "web" }))),
        ("rotate", ADMINS, order(json!({ "match": "*" }))),
        ("rotate/progress", ADMINS, json!({ "match": "*" })),
        ("tokens/create", ADMINS, json!({ "public": true })),
        ("tokens/extend", ADMINS, json!({ "token_id": token_id, "ttl": "1h" })),
        ("tokens/revoke", ADMINS, json!({ "token_id": token_id })),
        ("tpms/register", ADMINS, order(json!({ "id": "web1", "tpm": "ab".repeat(32) }))),
        ("tpms/forget", ADMINS, order(json!({ "id": "web1" }))),
        (
            "inventories/report",
            ADMINS,
            json!({ "name": "lab", "report": { "scope": "lab", "machines": [] } }),
        ),
        ("inventories/forget", ADMINS, order(json!({ "name": "lab" }))),
        ("pause", "-----y", order(json!({}))),
        ("resume", "-----y", order(json!({}))),
        ("masters/forget", "-----y", order(json!({ "name": "salt9" }))),
        ("identity", "------", json!({})),
        ("consul/claimed", "------", json!({})),
    ];
    let reads = "whoami web openapi status list log history progress masters/key pools/list ssh/list tokens/list tpms/list inventories/list";
    all.extend(reads.split(' ').map(|name| (name, ALL, json!({}))));
    all.extend(
        ["retire", "ban", "unban", "protect", "unprotect"]
            .map(|name| (name, ADMINS, order(json!({ "id": "web1" })))),
    );
    all
}

pub fn path(name: &str) -> String {
    format!("/v1/operator/{name}")
}

fn documented(site: &Site) -> BTreeSet<String> {
    site.server.run("openapi").json()["paths"].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn each_route_of_the_api_answers_its_roles_and_no_other() {
    let site = site();
    let requests = requests(site.server.json("token create --id web8")["token_id"].as_str().unwrap());
    assert_eq!(BTreeSet::from_iter(requests.iter().map(|it| path(it.0))), documented(&site));
    let wires =
        OPERATORS.map(|role| Wire::to(&site.server, None).bearing(&site.server.operator("alice", role)));
    let before = files::snapshot(&site.master.pki_dir());
    for (name, marks, request) in &requests {
        for ((wire, role), mark) in wires.iter().zip(OPERATORS).zip(marks.chars()) {
            let (status, reply) = wire.post(&path(name), request);
            assert_eq!(status, if mark == 'y' { 200 } else { 403 }, "{name} as {role}: {reply}");
        }
        let misspelt = Value::from_iter(
            request.as_object().unwrap().clone().into_iter().chain([("dryrun".into(), true.into())]),
        );
        assert_eq!(wires[5].post(&path(name), &misspelt).0, 400, "{name} with an unknown field");
    }
    assert_eq!(files::snapshot(&site.master.pki_dir()), before);
}

#[test]
fn nothing_but_a_valid_operator_credential_opens_a_route_and_a_site_without_any_shows_none() {
    let (site, wire) = (site(), |site: &Site| Wire::to(&site.server, Some(&site.key())));
    let unknown = wire(&site).post("/v1/nothing", &json!({}));
    let mut tokens = ["--id web1", "--match *", "--match * --provisioner", "--public"]
        .map(|it| site.server.token(it))
        .to_vec();
    tokens.extend(["rubbish".into(), Site::offline("").server.operator("stranger", "admin")]);
    for token in &tokens {
        assert_eq!(wire(&site).bearing(token).post(&path("list"), &json!({})), unknown);
    }

    let revoked = site.server.json("token create --operator gone --role admin");
    site.server.run(&format!("token revoke {}", revoked["token_id"])).succeeds();
    tokens
        .extend([revoked["token"].as_str().unwrap().into(), site.server.operator("late", "admin --ttl 1s")]);
    let (bare, wires) = (wire(&site), Vec::from_iter(tokens.iter().map(|it| wire(&site).bearing(it))));
    wait_until("the credential to expire", || {
        wires.last().unwrap().post(&path("whoami"), &json!({})).0 != 200
    });
    for path in documented(&site) {
        assert_eq!(bare.post(&path, &json!({})), unknown, "{path}");
        wires
            .iter()
            .for_each(|wire| assert_eq!(wire.refusal(&path, &json!({})), (401, "bad-credential".into())));
    }
    let admin = site.server.operator("alice", "admin");
    assert_eq!(wire(&site).bearing(&admin).post("/v1/admin/backup", &json!({})), unknown);
    site.machine().with_key().enroll(&admin, "--id web7").fails(77);
}

#[test]
fn each_route_of_the_page_answers_its_roles_and_no_other() {
    let site = site();
    let approve = format!("verb=approve&id=web2&fingerprint={}&confirm=unknown", fingerprint(&public_key(2)));
    let routes = [
        ("get", "/", ALL, ""),
        ("get", "/machines", ALL, ""),
        ("get", "/machine", ALL, "id=web1"),
        ("get", "/approvals", ALL, ""),
        ("get", "/tokens", ALL, ""),
        ("get", "/log", ALL, ""),
        ("get", "/prune", ADMINS, ""),
        ("post", "/order", APPROVERS, &approve),
        ("post", "/order", ADMINS, "verb=ban&id=web1"),
        ("post", "/order", "-----y", "verb=pause"),
        ("post", "/order", "-----y", "verb=resume"),
        ("post", "/prune", ADMINS, "unseen-for=30d"),
        ("post", "/prune/undo", ADMINS, "from=0&to=0"),
        ("post", "/tokens", ADMINS, "kind=public"),
        ("post", "/tokens/revoke", ADMINS, "token-id=0"),
        ("post", "/sign-out", ALL, ""),
    ];
    let table = include_str!("../../server/src/web/mod.rs")
        .split("signed_in! {")
        .nth(1)
        .unwrap()
        .split('}')
        .next()
        .unwrap();
    let table = table.lines().filter_map(|line| line.trim().split(',').next()?.split_once(' '));
    let listed = BTreeSet::from_iter(routes.iter().map(|it| (it.0, it.1)));
    assert_eq!(BTreeSet::from_iter(table.map(|(method, path)| (method, path.trim_matches('"')))), listed);

    let pages = OPERATORS.map(|role| Page::signed_in(&site.server, &site.server.operator("alice", role)));
    let (stranger, before) = (Page::of(&site.server), files::snapshot(&site.master.pki_dir()));
    for (method, path, marks, query) in routes {
        let url = format!("{path}?{query}");
        let visit = |page: &Page| if method == "get" { page.get(&url) } else { page.post(&url, &[]) };
        assert_eq!(visit(&stranger).status, 401, "{url}");
        for ((page, role), mark) in pages.iter().zip(OPERATORS).zip(marks.chars()) {
            let reply = visit(page);
            let is_answered =
                reply.status < 400 || reply.text.contains("no longer knows what you were shown");
            assert!(
                if mark == 'y' { is_answered } else { reply.status == 403 },
                "{url} as {role}: {}",
                reply.text
            );
        }
    }
    assert_eq!(files::snapshot(&site.master.pki_dir()), before);
}
