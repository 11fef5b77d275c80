//! Masters that come, go and come back.

use saltward_tests::{Folder, Salt, files, run, strings, wait_until};

use crate::pair::{Pair, accepted, joiner, twin_of};

#[test]
fn a_master_that_was_down_catches_up_and_its_own_changes_count() {
    let Some(mut pair) = Pair::offline("") else { return };
    for id in ["rebuilt", "retired", "deleted-there", "changed-on-both", "stays"] {
        pair.a.enrolled(id, "default");
    }
    pair.b.server.stop();
    assert!(
        pair.a.server.wait_for_problem("master-absent")["fix"].as_str().unwrap().contains("master forget")
    );

    pair.a.enrolled("new", "default");
    for id in ["rebuilt", "changed-on-both"] {
        pair.a.machine().with_key().enroll(&pair.a.server.grant(id), "").outcome("replaced");
    }
    pair.a.server.run("retire retired").succeeds();
    let theirs = pair.a.key();
    pair.b.master.place(Folder::Accepted, "changed-on-both", &theirs.public);
    // Deleting the stale key by hand, as operators do, must not cost its successor anything.
    for id in ["deleted-there", "rebuilt"] {
        files::remove(&pair.b.master.folder(Folder::Accepted).join(id));
    }
    let mut expected = accepted(&pair.a.master);
    expected.remove("deleted-there");

    pair.b.server.start();
    wait_until("the deletion to spread", || accepted(&pair.a.master) == expected);
    expected.insert("changed-on-both".into(), theirs.fingerprint());
    assert_eq!(accepted(&pair.b.master), expected);
    assert_eq!(pair.a.server.wait_for_problem("masters-disagree")["ids"][0], "changed-on-both");
}

#[test]
fn a_new_empty_master_is_seeded_and_agents_learn_of_it() {
    let Some(mut pair) = Pair::offline("") else { return };
    let web1 = pair.a.heartbeating("web1", "default");
    pair.a.agentless("windows");
    pair.a.master.place(Folder::Rejected, "unwanted", &pair.a.key().public);
    wait_until("the rejection to spread", || pair.b.master.ids(Folder::Rejected) == ["unwanted"]);
    wait_until("the key to spread", || pair.b.master.accepted("windows").is_some());

    let third = twin_of(&pair.a.master, Salt::V3008, "127.0.0.3");
    let mut server = joiner(&pair.a.server, &third, &pair.database.url(), "");
    server.start();
    assert_eq!(accepted(&third), accepted(&pair.a.master));
    assert_eq!(third.ids(Folder::Rejected), ["unwanted"]);

    wait_until("the agent to learn of it", || {
        web1.run("status --json").json()["servers"].as_array().unwrap().len() == 3
    });
    pair.a.server.kill();
    pair.b.server.kill();
    server.wait_for_heartbeats("web1", 3);
}

#[test]
fn a_master_that_disagrees_when_it_joins_is_reported_and_not_overwritten() {
    let Some(pair) = Pair::offline("") else { return };
    let [same, differs, _] = ["same", "differs", "missing"].map(|id| pair.a.enrolled(id, "default"));
    let third = twin_of(&pair.a.master, Salt::V3008, "127.0.0.3");
    third.place(Folder::Accepted, "same", &same.minion.key().public);
    for id in ["differs", "extra", "stale"] {
        third.place(Folder::Accepted, id, &pair.a.key().public);
    }
    let before = [&pair.a.master, &third].map(accepted);
    let mut server = joiner(&pair.a.server, &third, &pair.database.url(), "");
    server.start();
    server.stop();
    server.start();
    assert_eq!(pair.a.server.logged("disagreed"), ["differs", "extra", "missing", "stale"]);
    pair.a.server.run("show differs").succeeds().says("masters-disagree");

    // An id that any master accepts is not free, and its key cannot endorse another.
    let token = pair.a.server.token("--match *");
    pair.a.machine().with_key().enroll(&token, "--id extra").fails(75).says("disagree");
    differs.run("rotate").fails(75);
    pair.a.server.run("approve differs").fails(2);
    assert_eq!([&pair.a.master, &third].map(accepted), before);

    pair.a.server.run(&format!("approve differs --fingerprint {}", differs.fingerprint())).succeeds();
    pair.a.server.run(&format!("approve extra --fingerprint {}", before[1]["extra"])).succeeds();
    pair.a.server.run("approve --match m* --missing").succeeds();
    pair.a.server.run("retire stale").succeeds();
    let mut expected = before[0].clone();
    expected.insert("extra".into(), before[1]["extra"].clone());
    wait_until("all to agree", || {
        [&pair.a.master, &pair.b.master, &third].map(accepted).iter().all(|keys| *keys == expected)
    });
    assert_eq!(server.problem("masters-disagree"), None);
}

#[test]
fn only_an_absent_master_can_be_forgotten_and_it_comes_back_as_a_new_one() {
    let Some(mut pair) = Pair::offline("") else { return };
    let (_machines, name) = (["web1", "web2"].map(|id| pair.a.enrolled(id, "default")), pair.name_of_b());
    pair.a.server.run(&format!("master forget {name}")).fails(77);
    pair.b.server.stop();
    pair.a.server.wait_for_problem("master-absent");
    pair.a.server.run(&format!("master forget {name}")).succeeds();
    assert_eq!(strings(&pair.a.server.json("master list"), "name").len(), 1);

    pair.a.server.run("retire web1").succeeds();
    pair.b.server.start();
    assert_eq!(pair.a.server.wait_for_problem("masters-disagree")["ids"][0], "web1");
    assert_eq!(pair.a.master.accepted("web1"), None);
}

#[test]
fn a_server_with_another_tls_key_or_a_copied_state_folder_cannot_join() {
    let Some(pair) = Pair::offline("") else { return };
    let third = twin_of(&pair.a.master, Salt::V3008, "127.0.0.3");
    let server = joiner(&pair.a.server, &third, &pair.database.url(), "");
    files::write(&server.identity_file(), saltward_proto::tls::Identity::generate_pem().unwrap().expose());
    run(&mut server.serve_command()).fails(78).says("another key");
    files::remove(&server.identity_file());
    run(&mut server.serve_command()).fails(78).says("Copy identity.pem");

    for name in ["identity.pem", "master-id"] {
        files::write(&server.state_dir().join(name), &files::read(&pair.a.server.state_dir().join(name)));
    }
    run(&mut server.serve_command()).fails(69).says("another server is connected");
    assert_eq!(strings(&pair.a.server.json("master list"), "name").len(), 2);
}

#[test]
fn a_master_that_comes_back_wiped_costs_the_others_nothing() {
    let Some(mut pair) = Pair::offline("") else { return };
    let old = ["web1", "web2"];
    old.iter().for_each(|id| drop(pair.a.enrolled(id, "default")));
    pair.b.server.stop();
    old.iter().for_each(|id| files::remove(&pair.b.master.folder(Folder::Accepted).join(id)));
    pair.a.enrolled("web3", "default");
    let expected = accepted(&pair.a.master);

    for _ in 0..2 {
        pair.b.server.start();
        assert_eq!(pair.b.server.wait_for_problem("keys-vanished")["ids"], serde_json::json!(old));
        pair.b.server.kill();
    }
    pair.b.server.start();
    pair.b.server.run("restore --since 1h").succeeds();
    assert_eq!([&pair.a.master, &pair.b.master].map(accepted), [expected.clone(), expected]);
}

#[test]
fn rotating_at_one_master_does_not_get_past_a_deletion_on_another() {
    let Some(mut pair) = Pair::offline("") else { return };
    let [web1, _] = ["web1", "web2"].map(|id| pair.a.enrolled(id, "default"));
    pair.b.server.stop();
    files::remove(&pair.b.master.folder(Folder::Accepted).join("web1"));
    web1.run("rotate").succeeds();
    pair.b.server.start();
    pair.a.server.wait_for_event("web1", "revoked");
    pair.wait_for_key("web1", None);
}

#[test]
fn a_rejection_on_an_absent_master_spreads_though_the_id_changed_meanwhile() {
    let Some(mut pair) = Pair::new(Salt::V3006, "", |master| master.configure("rotate_aes_key: False"))
    else {
        return;
    };
    let ids = ["rebuilt", "retired"];
    ids.iter().chain(&["stays"]).for_each(|id| drop(pair.a.enrolled(id, "default")));
    pair.b.server.stop();
    pair.a.server.wait_for_problem("master-absent");
    pair.b.master.run("salt-key -y -r re* --include-accepted").succeeds();
    let rebuilt = pair.a.machine().with_key();
    rebuilt.enroll(&pair.a.server.grant("rebuilt"), "").outcome("replaced").says("yet to reach");
    pair.a.server.run("retire retired").succeeds();

    pair.b.server.start();
    wait_until("the rejections to spread", || pair.a.master.ids(Folder::Rejected) == ids);
    pair.a.machine().with_key().enroll(&pair.a.server.token("--match *"), "--id retired").fails(77);
}

#[test]
fn masters_of_one_cluster_that_share_no_folder_are_each_written() {
    let Some(pair) = Pair::new(Salt::V3008, "", |master| master.configure("cluster_id: one")) else { return };
    pair.b.assert_accepts("web1", &pair.a.enrolled("web1", "default"));
}
