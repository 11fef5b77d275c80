//! An approver lets a rebuilt machine in, and can cost no live one its key.

use saltward_tests::{Folder, Salt, Site, UNHURRIED, fingerprint, public_key};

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
