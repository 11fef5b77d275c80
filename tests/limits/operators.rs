//! What a credential with a narrow role or glob can send.

use saltward_tests::{Folder, Page, Site, Wire, page_settings, public_key};
use serde_json::{Value, json};

use crate::{capped_site, code};

fn narrow(site: &Site, role: &str) -> Wire {
    Wire::to(&site.server, None).bearing(&site.server.operator("ann", &format!("{role} --match a*")))
}

/// A glob of that length that costs the most on an id of nothing but `a`, and does not match it.
fn costly_glob(length: usize) -> String {
    format!("*[{}a]{}b", "b".repeat(length - 105), "a".repeat(100))
}

fn site_with_the_longest_ids(settings: &str) -> Site {
    let site = capped_site(settings);
    let ids: Vec<_> = (0..50).map(|number| format!("{number:a>255}")).collect();
    for (number, id) in ids.iter().enumerate() {
        site.master.place(Folder::Accepted, id, &public_key(number));
    }
    saltward_tests::wait_until("all to be noticed", || site.server.ids("").len() == ids.len());
    site
}

#[test]
fn a_glob_may_have_512_bytes_and_those_of_exclude_8_kib_together() {
    let site = site_with_the_longest_ids("");
    let admin = narrow(&site, "admin");
    let list = |length| admin.post("/v1/operator/list", &json!({ "match": costly_glob(length) }));
    assert_eq!(list(512), (200, json!([])));
    assert_eq!(code(list(513)), "too-large");

    let create = |length: usize| {
        code(admin.post("/v1/operator/tokens/create", &json!({ "match": "a".repeat(length) })))
    };
    assert_eq!([512, 513].map(create), ["ok", "too-large"]);
    assert_eq!(admin.post("/v1/operator/tokens/list", &json!({})).1.as_array().unwrap().len(), 1);

    let prune = |exclude: &[String]| {
        admin.post("/v1/operator/prune", &json!({ "unseen_for": "0s", "exclude": exclude }))
    };
    let mut exclude = vec![costly_glob(512); 16];
    assert_eq!(prune(&exclude).1["changed"].as_array().unwrap().len(), 50);
    exclude.push("x".into());
    assert_eq!(code(prune(&exclude)), "too-large");

    site.server.run(&format!("list --match {}", costly_glob(513))).fails(2).says("at most 512");
}

#[test]
fn the_page_has_the_same_limit_for_a_search() {
    let site = site_with_the_longest_ids(&page_settings());
    let page = Page::signed_in(&site.server, &site.server.operator("vic", "viewer --match a*"));
    let search = |length: usize| page.get(&format!("/machines?q=*{}", "a".repeat(length - 1))).status;
    assert_eq!([512, 513].map(search), [200, 413]);
}

#[test]
fn another_field_may_have_4_kib() {
    let site = capped_site("");
    let viewer = narrow(&site, "viewer");
    let log = |length: usize| code(viewer.post("/v1/operator/log", &json!({ "actor": "a".repeat(length) })));
    assert_eq!([4096, 4097].map(log), ["ok", "too-large"]);
    let list =
        |count: usize| code(viewer.post("/v1/operator/list", &json!({ "state": vec!["held"; count] })));
    assert_eq!([1024, 1025].map(list), ["ok", "too-large"]);
}

#[test]
fn a_request_may_have_100_fields() {
    let site = capped_site("");
    let viewer = narrow(&site, "viewer");
    let ask = |count: usize| {
        let fields = (0..count).map(|number| (format!("newer{number}"), Value::Null));
        code(viewer.post("/v1/operator/whoami", &fields.collect()))
    };
    assert_eq!([100, 101].map(ask), ["ok", "bad-request"]);
}
