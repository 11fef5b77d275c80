//! What the screens list, on both sides of a page's size, and what they make of bad input.

use saltward_tests::{
    Folder, Master, Page, Salt, Sandbox, Site, files, fingerprint, page_settings, public_key,
};

pub fn cache_grains(master: &Master, id: &str, grains: serde_json::Value) {
    let (path, mut bytes) = (master.cache_dir().join(format!("grains/{id}.p")), Vec::new());
    rmpv::encode::write_value(&mut bytes, &serde_json::from_value(grains).unwrap()).unwrap();
    files::make_dir(path.parent().unwrap());
    std::fs::write(path, bytes).unwrap();
}

/// The ids on each page, by way of the link to the next.
fn walk(page: &Page, first: &str) -> Vec<Vec<String>> {
    let replies = std::iter::successors(Some(page.get(first)), |last| {
        Some(page.get(&last.after(r#"rel="next" href=""#)?))
    });
    replies.map(|reply| reply.ids()).collect()
}

#[test]
fn machines_are_found_by_id_address_or_either_fingerprint_and_come_in_pages() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let name = |number: usize| format!("web{number:03}");
    (0..101).for_each(|number| master.place(Folder::Accepted, &name(number), &public_key(number)));
    (200..211).for_each(|number| master.place(Folder::Pending, &format!("new{number}"), &public_key(number)));
    master.place_old(Folder::Accepted, "Old", &public_key(300), 40);
    cache_grains(&master, "web007", serde_json::json!({ "ipv4": ["10.1.2.3"], "ipv6": ["2001:db8::7"] }));
    cache_grains(&master, "web100", serde_json::json!({ "ipv4": ["10.1.2.30"] }));
    let site = Site::around(master, &page_settings());
    site.server.run("list").succeeds();
    site.server.run("retire web100").succeeds();
    site.server.run("pool set db web009").succeeds();
    let page = Page::signed_in(&site.server, &site.server.operator("alice", "viewer"));
    let in_3008 = site.server.json("show web005")["keys"][0]["file_fingerprint"].as_str().unwrap().to_owned();
    for (query, expected) in [
        ("q=+WEB007+".into(), vec!["web007"]),
        ("q=old".into(), vec!["Old"]),
        ("q=w*[01]00".into(), vec!["web000", "web100"]),
        ("q=10.1.2.3".into(), vec!["web007"]),
        ("q=10.1.".into(), vec!["web007"]),
        ("q=2001:DB8:0::7".into(), vec!["web007"]),
        ("q=10.1.2.30".into(), vec!["web100"]),
        ("q=web100".into(), vec!["web100"]),
        ("state=retired".into(), vec!["web100"]),
        (format!("q={}", fingerprint(&public_key(3))), vec!["web003"]),
        (format!("q={}", &fingerprint(&public_key(204))[..11]), vec!["new204"]),
        (format!("q={in_3008}"), vec!["web005"]),
        ("pool=db".into(), vec!["web009"]),
        ("seen=older".into(), vec!["Old"]),
        ("q=web&state=pending".into(), vec![]),
    ] {
        assert_eq!(page.get(&format!("/machines?{query}")).ids(), expected, "{query}");
    }

    let sizes = |first: &str| Vec::from_iter(walk(&page, first).iter().map(Vec::len));
    assert_eq!(walk(&page, "/machines?q=web0").concat(), Vec::from_iter((0..100).map(name)));
    assert_eq!([sizes("/machines?q=web0"), sizes("/machines?q=web")], [vec![50, 50], vec![50, 50, 1]]);
    assert_eq!([sizes("/approvals?q=new20"), sizes("/approvals")], [vec![10], vec![10, 1]]);
    // Keys that are not accepted fall among the others.
    let all = [
        vec!["Old".into()],
        Vec::from_iter((200..211).map(|it| format!("new{it}"))),
        Vec::from_iter((0..100).map(name)),
    ];
    assert_eq!(walk(&page, "/machines").concat(), all.concat());
    assert_eq!(sizes("/log?event=noticed"), [50, 50, 2]);
    let narrow = Page::signed_in(&site.server, &site.server.operator("bob", "viewer --match web0[05-8]?"));
    assert_eq!(Vec::from_iter(walk(&narrow, "/log?event=noticed").iter().map(Vec::len)), [50]);

    let overview = page.get("/").text;
    assert!(overview.contains("0 arrived</span>") && overview.contains("1 retired</span>"), "{overview}");
    for bad in [
        "machines?page=-1",
        "machines?state=x",
        "machines?q=%00",
        "machine",
        "machine?id=a/b",
        "log?before=x",
        "tokens?before=1e9",
    ] {
        assert_eq!(page.get(&format!("/{bad}")).status, 400, "{bad}");
    }
}

#[test]
fn tokens_come_in_pages_and_a_declined_key_that_asks_again_does_not_wait() {
    let site = Site::offline(&page_settings());
    let page = Page::signed_in(&site.server, &site.server.operator("alice", "admin"));
    let grant = |number| {
        assert_eq!(page.post("/tokens", &[("kind", "grant"), ("for", &format!("web{number}"))]).status, 200)
    };
    let older = || page.get("/tokens").after(r#"rel="next" href=""#);
    (0..50).for_each(grant);
    assert_eq!(older(), None);
    grant(50);
    assert_eq!(page.get(&older().unwrap()).all_after("/tokens/revoke").len(), 1);

    site.master.place(Folder::Pending, "stray", &public_key(1));
    site.server.run("decline stray").succeeds();
    // It is declined whether or not it asks again.
    let approve = format!("/order?verb=approve&id=stray&fingerprint={}", fingerprint(&public_key(1)));
    assert!(page.post(&approve, &[]).text.contains("This key has been declined"));
    assert_eq!(page.get("/machines?state=declined").ids(), ["stray"]);
    site.master.place(Folder::Pending, "stray", &public_key(1));
    site.server.wait_for_state("stray", "declined");
    assert!(page.get("/approvals").ids().is_empty());
    assert_eq!(page.get("/machines?state=declined").ids(), ["stray"]);
}
