//! Operator credentials and the page, on a shared registry.

use saltward_tests::{Folder, Page, files, fingerprint, page_settings, public_key, wait_until};

use crate::pair::{Pair, with_database};

#[test]
fn a_credential_works_at_every_server_and_its_revocation_ends_a_session_at_any() {
    let Some(mut pair) = Pair::offline("") else { return };
    pair.b.server.stop();
    pair.b.server.configure(&with_database(&pair.database.url(), &page_settings()));
    pair.b.server.start();
    wait_until("both addresses", || pair.a.server.status()["servers"].as_array().unwrap().len() == 2);
    let alice = pair.a.server.json("token create --operator alice --role admin --match web_[0-9]*");
    let (credential, file) = (alice["token"].as_str().unwrap(), pair.a.master.root.join("key.pub"));
    for (number, id) in ["web_1", "web_2", "webx3"].into_iter().enumerate() {
        files::write(&file, &public_key(number));
        pair.a.server.run(&format!("admit {id} --public-key {}", file.display())).succeeds();
    }
    pair.a.master.place(Folder::Pending, "web_4", &public_key(4));
    pair.a.server.run_with(credential, "retire web_2").succeeds();
    pair.b.server.wait_for_state("web_4", "pending");
    assert_eq!(pair.b.master.accepted("web_1"), Some(fingerprint(&public_key(0))));

    let page = Page::signed_in(&pair.b.server, credential);
    for (url, ids) in [
        ("/", vec!["web_4"]),
        ("/machines", vec!["web_1", "web_4"]),
        ("/machines?state=retired&pool=default", vec!["web_2"]),
        ("/machines?q=127.0.0.1", vec![]),
        ("/machine?id=web_1", vec![]),
        ("/approvals", vec!["web_4"]),
        ("/log?event=accepted&actor=operator", vec!["web_2", "web_1"]),
        ("/tokens", vec![]),
    ] {
        let reply = page.get(url);
        assert_eq!(
            (reply.status, reply.ids()),
            (200, Vec::from_iter(ids.into_iter().map(String::from))),
            "{url}: {}",
            reply.text
        );
    }
    let whole = Page::signed_in(&pair.b.server, &pair.a.server.operator("bob", "viewer"));
    assert!(
        page.get("/").text.contains("2 arrived</span>") && whole.get("/").text.contains("3 arrived</span>")
    );

    pair.a.server.stop();
    pair.a.server.run_with(credential, "list --ids").succeeds().says("web_1");
    pair.a.server.start();
    pair.a.server.run(&format!("token revoke {}", alice["token_id"])).succeeds();
    assert_eq!(page.get("/").status, 401);
}
