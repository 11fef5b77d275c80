//! One key on several machines, or under several ids.

use saltward_tests::{Folder, Site, wait_until};

#[test]
fn a_clone_is_flagged_never_evicted_and_rekeyed_under_a_new_id() {
    let site = Site::offline("");
    let original = site.heartbeating("web1", "default");
    let key = original.minion.key();
    let mut copy = site.machine().copied_from(&original);
    copy.start_agent();

    assert_eq!(site.server.wait_for_problem("clone")["ids"][0], "web1");
    assert!(site.server.has_flag("web1", "clone"));
    // Neither twin may lock the other out.
    copy.run("rotate").fails(75);
    site.server.wait_for_heartbeats("web1", 3);
    assert_eq!(site.master.accepted("web1"), Some(key.fingerprint()));

    copy.kill_agent();
    copy.enroll(&site.server.grant("web2"), "").outcome("accepted");
    assert_ne!(copy.fingerprint(), key.fingerprint());
    site.assert_accepts("web2", &copy);
    assert_eq!(original.minion.key(), key);
    site.assert_accepts("web1", &original);
}

#[test]
fn an_agent_that_restarts_is_no_clone() {
    let site = Site::offline("");
    let mut machine = site.heartbeating("web1", "default");
    for _ in 0..3 {
        machine.kill_agent();
        machine.start_agent();
        site.server.wait_for_heartbeats("web1", 2);
    }
    assert!(!site.server.has_flag("web1", "clone"));
}

#[test]
fn one_key_under_two_ids_is_flagged_on_both() {
    let site = Site::offline("");
    let web1 = site.heartbeating("web1", "default");
    site.master.place(Folder::Accepted, "web2", &web1.minion.key().public);

    wait_until("both to be flagged", || {
        ["web1", "web2"].iter().all(|id| site.server.has_flag(id, "shared-key"))
    });
    site.server.wait_for_problem("shared-key");
    web1.run("rotate").fails(75);
    site.assert_accepts("web1", &web1);
    site.assert_accepts("web2", &web1);
}
