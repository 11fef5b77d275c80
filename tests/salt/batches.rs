//! More keys than fit one batch, and what is reported of them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use saltward_tests::{
    Disk, Folder, Master, Salt, Sandbox, Site, files, public_key, run, strings, wait_until,
};

fn name(number: usize) -> String {
    format!("web{number:04}")
}

/// Returns what the store holds too.
fn site_with(keys: usize) -> (Site, BTreeMap<PathBuf, String>) {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    (0..keys).for_each(|number| master.place(Folder::Accepted, &name(number), &public_key(number)));
    let site = Site::around(master, "");
    let store = accepted(&site);
    (site, store)
}

fn accepted(site: &Site) -> BTreeMap<PathBuf, String> {
    files::snapshot(&site.master.folder(Folder::Accepted))
}

fn delete(site: &Site, numbers: std::ops::Range<usize>) {
    numbers.for_each(|number| files::remove(&site.master.folder(Folder::Accepted).join(name(number))));
}

#[test]
fn the_advice_after_a_wipe_brings_back_every_key_and_none_that_was_retired() {
    let (site, mut store) = site_with(1501);
    site.server.run("retire web1500").succeeds();
    store.pop_last();
    delete(&site, 0..1500);

    let problem = site.server.wait_for_problem("keys-vanished");
    let (_, advice) = problem["fix"].as_str().unwrap().split_once("saltward ").unwrap();
    let report = site.server.json(advice.split_once('.').unwrap().0);
    assert_eq!(strings(&report["changed"], "id"), (0..1500).map(name).collect::<Vec<_>>());
    assert_eq!(accepted(&site), store);
    assert_eq!((site.server.problem("keys-vanished"), site.server.logged("revoked")), (None, vec![]));
}

#[test]
fn a_wipe_in_two_parts_comes_back_whole_only_with_include_deleted() {
    let (site, store) = site_with(900);
    delete(&site, 0..400);
    wait_until("the first part to be believed", || site.server.logged("revoked").len() == 400);
    delete(&site, 400..900);

    assert_eq!(strings(&site.server.json("restore --since 1h --only pruned")["changed"], "id"), [""; 0]);
    site.server.run("restore --since 1h --match web0[04]00").succeeds().says("--include-deleted");
    assert_eq!(site.master.ids(Folder::Accepted), ["web0400"]);
    let report = site.server.json("restore --since 1h --include-deleted");
    assert_eq!(strings(&report["changed"], "id").len(), 899);
    assert_eq!(accepted(&site), store);
}

#[test]
fn a_key_that_cannot_be_written_is_reported_as_not_done_until_it_is() {
    let (site, store) = site_with(20);
    delete(&site, 0..20);
    let obstacle = site.master.folder(Folder::Accepted).join(name(12));
    files::make_dir(&obstacle);

    for restored in [19, 0] {
        let report = site.server.run("restore --since 1h --json").fails(1).json();
        assert_eq!(strings(&report["changed"], "id").len(), restored);
        assert_eq!(strings(&report["failed"], "id"), [name(12)]);
    }
    assert_eq!(accepted(&site).len(), 19);
    files::remove(&obstacle);
    site.server.run("restore --since 1h").succeeds();
    assert_eq!(accepted(&site), store);
}

#[test]
fn approving_moving_and_resuming_reach_every_id() {
    let (site, _) = site_with(0);
    let ids: Vec<_> = (0..450).map(name).collect();
    ids.iter()
        .enumerate()
        .for_each(|(number, id)| site.master.place(Folder::Pending, id, &public_key(number)));
    site.server.wait_for_state(&ids[449], "pending");
    for order in ["approve --match web*", "pool set web --match web*", "protect --match web*"] {
        assert_eq!(strings(&site.server.json(order)["changed"], "id"), ids, "{order}");
    }
    assert_eq!((site.master.ids(Folder::Accepted), site.master.ids(Folder::Pending)), (ids.clone(), vec![]));
    assert_eq!(site.server.ids("--pool web"), ids);

    delete(&site, 0..450);
    assert_eq!(strings(&site.server.json("resume")["changed"], "id"), ids);
    assert_eq!((site.server.ids("--state retired"), &site.server.status()["paused"]), (ids, &false.into()));
}

#[test]
fn a_ban_removes_every_id_that_has_the_key() {
    let (site, _) = site_with(0);
    (0..250).for_each(|number| site.master.place(Folder::Accepted, &name(number), &public_key(0)));
    site.master.place(Folder::Accepted, "other", &public_key(1));
    site.server.wait_for_state("other", "unmanaged");
    assert_eq!(strings(&site.server.json("ban web0007")["changed"], "id").len(), 250);
    assert_eq!(site.master.ids(Folder::Accepted), ["other"]);
}

#[test]
fn a_ban_of_a_shared_key_that_is_killed_is_finished_by_the_server() {
    let (mut site, _) = site_with(0);
    site.server.stop();
    (0..20).for_each(|number| site.master.place(Folder::Accepted, &name(number), &public_key(0)));
    site.server.configure("heartbeat = '1h'");
    site.server.start();
    // Just after the ban itself is committed.
    site.server.die_at_step(2);
    site.server.run("ban web0007").fails(69).says("Run it again");
    assert_eq!((site.server.disarm(), site.master.ids(Folder::Accepted).len()), (true, 20));
    site.server.start();
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn a_ban_fails_for_as_long_as_any_id_still_has_the_key() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    (0..3).for_each(|number| master.place(Folder::Accepted, &name(number), &public_key(0)));
    // A file that is a mount point cannot be removed. The disk keeps that mount to this test.
    let Some(_disk) = Disk::under(&master.pki_dir()) else { return };
    let stuck = master.folder(Folder::Accepted).join(name(2));
    run(master.sandbox.command("mount").arg("--bind").args([&stuck, &stuck])).succeeds();
    let site = Site::around(master, "");
    for _ in 0..2 {
        assert_eq!(
            strings(&site.server.run("ban web0000 --json").fails(1).json()["failed"], "id"),
            [name(2)]
        );
    }
    run(site.master.sandbox.command("umount").arg(&stuck)).succeeds();
    site.server.run("ban web0000").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
}

#[test]
fn keys_that_come_back_as_pending_after_a_wipe_are_not_said_to_shadow_any() {
    let (site, store) = site_with(12);
    delete(&site, 0..12);
    (0..12).for_each(|number| site.master.place(Folder::Pending, &name(number), &public_key(number)));
    site.server.run("status").exits(1).says("the master lacks 12");
    assert_eq!(strings(&site.server.status()["problems"], "code"), ["keys-vanished"]);
    site.server.run("restore --since 1h").succeeds();
    assert_eq!((accepted(&site), site.master.ids(Folder::Pending)), (store, vec![]));
}
