//! What saltward costs the master. The figures are in the benchmarks.

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, UNHURRIED, files, public_key, wait_until};

#[test]
fn one_removal_costs_a_cluster_one_aes_rotation() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3007);
    let shared = master.root.join("cluster");
    files::make_dir(&shared.join("peers"));
    master.configure(&format!(
        "id: one\ncluster_id: all\ncluster_pki_dir: {}\ncluster_pool_port: {}",
        shared.display(),
        saltward_tests::free_port()
    ));
    master.start();
    let site = Site::around(master, "");
    let bus = site.master.bus();
    site.enrolled("web1", "default");
    site.server.wait_for_master_up();
    site.server.run("retire web1").succeeds();

    site.server.wait_for_no_rotation_owed();
    assert_eq!(bus.events("rotate_cluster_aes_key").len(), 1);
    assert_eq!(site.server.problem("aes-rotation-stuck"), None);
}

#[test]
fn a_minion_that_keeps_rotating_its_key_costs_two_aes_rotations_at_most() {
    let site = Site::live(Salt::V3006, UNHURRIED);
    let bus = site.master.bus();
    let rotated = |count| wait_until("a rotation", || bus.aes_rotations() == count);
    site.enrolled("first", "default").run("leave").succeeds();
    rotated(1);
    site.server.wait_for_no_rotation_owed();

    let machine = site.heartbeating("web1", "default");
    machine.run("rotate").succeeds();
    rotated(2);
    site.server.wait_for_no_rotation_owed();
    for _ in 0..3 {
        machine.run("rotate").succeeds();
    }
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!((bus.aes_rotations(), &site.server.status()["aes_rotation_owed"]), (2, &true.into()));
    site.server.run("ban web1").succeeds();
    rotated(3);
}

/// So many that lists would be slow, which Salt 3006 is then spared.
#[test]
fn a_large_prune_goes_by_pattern_and_reaches_exactly_its_minions() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).started();
    (0..2600).for_each(|number| master.place(Folder::Accepted, &format!("web{number}"), &public_key(number)));
    let site = Site::around(master, "ping-interval = 'never'\nping-timeout = '10s'");
    let mut alive = site.agentless("web99.example");
    alive.minion.sign_in();
    site.master.wait_for_ping("web99.example");
    wait_until("all to be unseen", || site.server.ids("--unseen-for 1s").len() == 2601);

    let bus = site.master.bus();
    let report = site.server.json("prune --unseen-for 1s --exclude web1 --yes");
    assert_eq!(report["changed"].as_array().unwrap().len(), 2599);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1", "web99.example"]);
    let mut reached: Vec<_> = bus.jobs().iter().map(|job| job["minions"].as_array().unwrap().len()).collect();
    reached.sort_unstable();
    assert_eq!(reached, [99, 100, 2500, 2500]);
    assert!(bus.jobs().iter().all(|job| job["tgt_type"] == "pcre"));
}

#[test]
fn a_routine_ping_that_fails_is_tried_less_and_less_often() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let (bin, tries) = (master.sandbox.path("bin"), master.sandbox.path("tries"));
    let script = format!("case $* in *test.ping) date +%s >>{}; esac; echo busy; exit 1", tries.display());
    files::write_script(&bin.join("salt"), &script);
    master.place(Folder::Accepted, "web1", &public_key(0));
    let site = Site::around(master, &format!("salt-bin-dir = {bin:?}"));

    site.server.wait_for_problem("cannot-ping");
    wait_until("three tries", || files::count(&tries, "\n") == 3);
    let times: Vec<u64> = files::read(&tries).lines().map(|line| line.parse().unwrap()).collect();
    assert!(times[1] - times[0] >= 5 && times[2] - times[1] >= 10, "{times:?}");

    site.server.configure("");
    site.server.reload();
    wait_until("the ping to work", || site.server.problem("cannot-ping").is_none());
}
