//! Others write the key store too: `salt-key`, salt-cloud and the master.

use saltward_tests::{Folder, Master, Salt, Site, UNHURRIED, files, wait_until};

/// How salt-cloud gives the master a key that it has made.
fn salt_cloud_accepts(master: &Master, id: &str, public: &str) {
    let code = "import sys, salt.utils.cloud; salt.utils.cloud.accept_key(*sys.argv[1:])";
    master.python(code, &[master.pki_dir().to_str().unwrap(), public, id]).succeeds();
}

on_salt!(a_live_minions_key_is_put_back_after_salt_cloud_overwrites_it: V3006, V3008);
fn a_live_minions_key_is_put_back_after_salt_cloud_overwrites_it(salt: Salt) {
    let site = Site::live(salt, UNHURRIED);
    let machine = site.working("web1", "default");
    let unused = site.key();
    salt_cloud_accepts(&site.master, "web1", &unused.public);

    site.server.wait_for_event("web1", "repaired");
    wait_until("the key to be put back", || site.master.accepted("web1") == Some(machine.fingerprint()));
    site.master.wait_for_ping("web1");
    assert_eq!(site.server.json("list --state held")[0]["fingerprint"], unused.fingerprint());
}

#[test]
fn an_overwrite_is_only_reported_when_the_operator_wants_that() {
    let site = Site::offline("on-overwrite = 'report'");
    let _machines = ["web1", "witness"].map(|id| site.heartbeating(id, "default"));
    let unused = site.key();
    site.master.place(Folder::Accepted, "web1", &unused.public);

    assert_eq!(site.server.wait_for_problem("overwritten")["ids"][0], "web1");
    site.server.wait_for_heartbeats("witness", 6);
    assert_eq!(site.master.accepted("web1"), Some(unused.fingerprint()));
}

#[test]
fn a_dead_machines_key_may_be_overwritten() {
    let site = Site::offline("");
    let _witness = site.heartbeating("witness", "default");
    drop(site.heartbeating("web1", "default"));
    let successor = site.key();
    site.master.place(Folder::Accepted, "web1", &successor.public);

    site.server.wait_for_heartbeats("witness", 8);
    assert_eq!(site.master.accepted("web1"), Some(successor.fingerprint()));
}

#[test]
fn a_key_swapped_while_the_server_was_down_is_reported_and_not_undone() {
    let mut site = Site::offline("");
    let _machines = ["web1", "witness"].map(|id| site.heartbeating(id, "default"));
    site.server.stop();
    let other = site.key();
    site.master.place(Folder::Accepted, "web1", &other.public);
    site.server.start();

    site.server.wait_for_heartbeats("witness", 8);
    assert_eq!(site.master.accepted("web1"), Some(other.fingerprint()));
    site.server.run("status").exits(1).says("web1");
}

on_salt!(what_an_operator_does_with_salt_key_stands: V3006, V3008);
fn what_an_operator_does_with_salt_key_stands(salt: Salt) {
    let site = Site::live(salt, "");
    let _witness = site.heartbeating("witness", "default");
    let token = site.server.token("--match *");
    let [mut deleted, rejected, _displaced] = ["deleted", "rejected", "swapped"].map(|id| {
        let mut machine = site.machine().with_key();
        machine.enroll(&token, &format!("--id {id}")).outcome("accepted");
        machine.start_agent();
        machine
    });
    let (pending, denied) = (site.key(), site.key());
    site.master.place(Folder::Pending, "admitted", &pending.public);
    site.master.place(Folder::Denied, "swapped", &denied.public);
    site.server.wait_for_state("swapped", "denied");

    for action in ["-d deleted", "-r rejected --include-all", "-a admitted", "-a swapped --include-denied"] {
        site.master.run(&format!("salt-key -y {action}")).succeeds();
    }
    site.server.wait_for_event("deleted", "revoked");
    site.server.wait_for_state("rejected", "rejected");
    site.server.wait_for_state("admitted", "unmanaged");
    site.server.wait_for_state("swapped", "unmanaged");

    // Every way back: the running agents, a valid token, and the minion's own sign-in.
    let key = deleted.minion.key();
    deleted.enroll(&token, "").fails(75);
    rejected.enroll(&token, "").fails(77);
    deleted.minion.start();
    wait_until("the deleted minion to be pending", || site.master.ids(Folder::Pending) == ["deleted"]);
    site.server.wait_for_heartbeats("witness", 8);

    assert_eq!(deleted.minion.key(), key);
    assert_eq!(site.master.ids(Folder::Accepted), ["admitted", "swapped", "witness"]);
    assert_eq!(site.master.ids(Folder::Rejected), ["rejected"]);
    assert_eq!(site.master.accepted("admitted"), Some(pending.fingerprint()));
    assert_eq!(site.master.accepted("swapped"), Some(denied.fingerprint()));
}

#[test]
fn a_displaced_key_may_not_shadow_its_successor() {
    let site = Site::offline("");
    let old = site.enrolled("web1", "default");
    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");

    site.master.place(Folder::Pending, "web1", &old.minion.key().public);
    wait_until("the pending key to go", || site.master.ids(Folder::Pending).is_empty());
    site.assert_accepts("web1", &new);
}

on_salt!(an_emptied_key_folder_pauses_saltward_until_it_is_restored: V3006, V3008);
fn an_emptied_key_folder_pauses_saltward_until_it_is_restored(salt: Salt) {
    let site = Site::live(salt, "");
    let mut machines = ["web1", "web2", "web3"].map(|id| (id, site.heartbeating(id, "web")));
    for (id, _) in &machines {
        files::remove(&site.master.folder(Folder::Accepted).join(id));
    }

    site.server.wait_for_problem("keys-vanished");
    assert_eq!(site.server.status()["paused"], true);
    assert_eq!(site.server.logged("revoked"), [""; 0]);
    site.server.run("restore --since 1h").succeeds();
    for (id, machine) in &machines {
        site.assert_accepts(id, machine);
        site.server.wait_for_state(id, "alive");
    }
    assert_eq!(site.server.problem("keys-vanished"), None);
    machines[0].1.minion.sign_in();
}

#[test]
fn damaged_key_files_pause_saltward_too_whether_or_not_it_was_watching() {
    let mut site = Site::offline("");
    let machines = ["web1", "web2", "web3"].map(|id| (id, site.enrolled(id, "web")));
    let (cut, zeroed, spaces) = (site.key().public[..100].to_owned(), "\0".repeat(451), " ".repeat(451));
    let damage = ["", " \r\n", &cut, &zeroed, &spaces];
    for (is_watching, left) in damage.into_iter().flat_map(|left| [(true, left), (false, left)]) {
        if !is_watching {
            site.server.stop();
        }
        machines.iter().for_each(|(id, _)| site.master.place(Folder::Accepted, id, left));
        if !is_watching {
            site.server.start();
        }

        site.server.wait_for_problem("keys-vanished");
        site.server.run("restore --since 1h").succeeds();
        machines.iter().for_each(|(id, machine)| site.assert_accepts(id, machine));
        assert_eq!([site.server.logged("revoked"), site.server.logged("noticed")].concat(), [""; 0]);
    }
}

#[test]
fn a_damaged_file_becomes_no_ids_key_by_a_restart_or_by_resume() {
    let mut site = Site::offline("");
    let machines = ["web1", "web2", "web3"].map(|id| (id, site.enrolled(id, "web")));
    site.server.stop();
    machines.iter().for_each(|(id, _)| site.master.place(Folder::Accepted, id, "-----BEGIN PUB"));
    site.server.start();
    site.server.wait_for_problem("keys-vanished");
    ["web1", "web2"].iter().for_each(|id| drop(site.server.run(&format!("restore {id}")).succeeds()));
    site.server.stop();
    site.server.start();
    assert_eq!(site.server.wait_for_problem("keys-vanished")["ids"][0], "web3");

    site.server.run("resume").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web2"]);
    site.server.run("restore --since 1h").succeeds();
    machines.iter().for_each(|(id, machine)| site.assert_accepts(id, machine));
}

#[test]
fn resume_confirms_that_the_keys_were_meant_to_go() {
    let site = Site::offline("");
    let [web1, _web2] = ["web1", "web2"].map(|id| site.heartbeating(id, "web"));
    ["web1", "web2"].iter().for_each(|id| files::remove(&site.master.folder(Folder::Accepted).join(id)));
    site.server.wait_for_problem("keys-vanished");

    site.server.run("resume").succeeds();
    site.server.wait_for_event("web1", "revoked");
    assert_eq!(site.server.status()["paused"], false);
    web1.enroll(&site.server.token("--match web* --pool web"), "").fails(75);
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn a_key_folder_that_goes_missing_revokes_nothing() {
    let site = Site::offline("");
    let machine = site.heartbeating("web1", "web");
    let (folder, away) = (site.master.folder(Folder::Accepted), site.master.root.join("away"));
    std::fs::rename(&folder, &away).unwrap();
    wait_until("saltward to pause", || site.server.status()["paused"] == true);

    std::fs::rename(&away, &folder).unwrap();
    site.server.run("resume").succeeds();
    site.server.wait_for_heartbeats("web1", 2);
    site.assert_accepts("web1", &machine);
    assert_eq!(site.server.logged("revoked"), [""; 0]);
}
