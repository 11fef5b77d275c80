//! An approver lets a rebuilt machine in, and can cost no live one its key.

use saltward_tests::{Folder, Page, Salt, Site, UNHURRIED, fingerprint, page_settings, public_key};

#[test]
fn an_approver_replaces_only_a_machine_that_is_silent_and_fails_a_ping() {
    let site =
        Site::live(Salt::V3008, &format!("{UNHURRIED}\nping-timeout = '20s'\nping-interval = 'never'"));
    let approver = site.server.operator("desk", "approver");
    let decide = |verb: &str, id: &str, key: usize| {
        site.server
            .run_with(&approver, &format!("{verb} {id} --fingerprint {}", fingerprint(&public_key(key))))
    };
    let (beating, mut agentless, protected) =
        (site.heartbeating("beating", "web"), site.agentless("agentless"), site.agentless("kept"));
    agentless.minion.sign_in();
    site.master.wait_for_ping("agentless");
    site.server.run("protect kept").succeeds();
    for (key, id, machine, why) in [
        (1, "beating", &beating, "alive"),
        (2, "agentless", &agentless, "alive"),
        (3, "kept", &protected, "protected"),
    ] {
        site.master.place(Folder::Denied, id, &public_key(key));
        decide("approve", id, key).fails(77).says(why);
        site.assert_accepts(id, machine);
    }
    decide("decline", "beating", 1).succeeds();
    assert_eq!(site.master.fingerprint(Folder::Denied, "beating"), None);
    for line in
        ["approve agentless", "approve agentless --fingerprint 00:11:22:33:44:55:66", "approve --match *"]
    {
        site.server.run_with(&approver, line).fails(77).says("8 bytes");
    }

    agentless.minion.stop();
    site.server.configure(&format!("{UNHURRIED}\nping-interval = 'never'"));
    site.server.reload();
    decide("approve", "agentless", 2).succeeds();
    assert_eq!(site.master.accepted("agentless"), Some(fingerprint(&public_key(2))));
}

#[test]
fn with_the_master_down_an_approver_fills_a_free_id_and_replaces_nothing() {
    let site = Site::offline("");
    let (approver, old) = (site.server.operator("desk", "approver"), site.agentless("old"));
    site.master.place(Folder::Denied, "old", &public_key(1));
    site.master.place(Folder::Pending, "new", &public_key(2));
    let approve = |id, key| {
        site.server
            .run_with(&approver, &format!("approve {id} --fingerprint {}", fingerprint(&public_key(key))))
    };
    approve("old", 1).fails(69).says("only an admin");
    approve("new", 1).fails(1);
    approve("new", 2).succeeds();
    site.assert_accepts("old", &old);
    assert_eq!(site.master.accepted("new"), Some(fingerprint(&public_key(2))));
}

#[test]
fn a_button_replaces_only_the_holder_that_was_shown_and_keeps_the_search() {
    let site = Site::offline(&page_settings());
    let [approver, admin] =
        ["approver", "admin"].map(|role| Page::signed_in(&site.server, &site.server.operator(role, role)));
    let button = |folder| {
        site.master.place(folder, "web1", &public_key(1));
        site.server.run("show web1").says(fingerprint(&public_key(1)));
        admin.get("/approvals?q=web").after(r#"class="decision" method="post" action=""#).unwrap()
    };
    let mut shown = button(Folder::Pending);
    // First the id was free, and then it had another holder.
    for holder in [2, 3] {
        site.master.place(Folder::Accepted, "web1", &public_key(holder));
        let stale = std::mem::replace(&mut shown, button(Folder::Denied));
        assert!(admin.post(&stale, &[]).text.contains("nother key has got this id"));
        assert_eq!(approver.post(&stale, &[]).status, 403);
        assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(holder))));
        site.server.run("retire web1").succeeds();
    }
    site.server.run("restore web1").succeeds();
    // The master is down, so the holder cannot be pinged, and the page asks.
    let review = admin.post(&button(Folder::Denied), &[]);
    let confirm = review.after(r#"verdict" method="post" action=""#).unwrap();
    assert_eq!(admin.post(&confirm, &[]).headers["location"], "/approvals?q=web");
    assert_eq!(site.master.accepted("web1"), Some(fingerprint(&public_key(1))));
}

#[test]
fn approving_a_key_that_was_retired_says_so() {
    let site = Site::offline("");
    site.master.place(Folder::Accepted, "web1", &public_key(1));
    site.server.run("retire web1").succeeds();
    site.master.place(Folder::Pending, "web1", &public_key(1));
    let line = format!("approve web1 --fingerprint {}", fingerprint(&public_key(1)));
    site.server.run_with(&site.server.operator("desk", "approver"), &line).succeeds().says("and was retired");
    site.server.run("log web1 --actor desk").says("and was retired");
}
