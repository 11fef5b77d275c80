//! The main job, from a first enrolment to the replacement of a live machine.
//!
//! The steps share one master, since starting it costs more than all of them.

use saltward_tests::{Bus, Folder, Machine, Master, Salt, Sandbox, Site, files, wait_until};

const SETTINGS: &str = "aes-rotation-interval = '1s'\n[pools.diskless]\nreplace-after = '3s'";

on_salt!(a_minion_signs_in_at_its_first_try_however_it_got_its_key: V3006, V3007, V3008);
fn a_minion_signs_in_at_its_first_try_however_it_got_its_key(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt).with_workers(3).started();
    live_through(&Site::around(master, SETTINGS));
}

#[test]
fn all_of_it_works_beside_a_master_that_is_not_root() {
    let master = Master::unprivileged(&Sandbox::default(), Salt::V3008).started();
    assert!(!master.user.uid.is_root());
    live_through(&Site::around(master, SETTINGS));
}

fn live_through(site: &Site) {
    let bus = site.master.bus();
    drop(first_enrolment(site, &bus));
    let mut web1 = rebuild_with_a_grant(site, &bus);
    rotation(site, &mut web1);
    diskless_reboot(site, &bus);
    adoption(site, &bus);
    replacement_of_a_live_minion(site, &bus, &web1);
}

/// Starts the minion, which the master must never have turned away.
#[track_caller]
fn signs_in_at_once(site: &Site, bus: &Bus, id: &str, machine: &mut Machine) {
    site.assert_accepts(id, machine);
    machine.minion.sign_in();
    site.master.wait_for_ping(id);
    let sign_ins = bus.sign_ins(id);
    assert!(!sign_ins.is_empty() && sign_ins.iter().all(|act| act == "accept"), "{sign_ins:?}");
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
    assert_eq!(site.master.ids(Folder::Pending), [""; 0]);
    assert_eq!(machine.minion.restarts(), 0);
}

fn first_enrolment(site: &Site, bus: &Bus) -> Machine {
    let mut machine = site.machine();
    let enrolled = machine.enroll(&site.server.grant("web1"), "").outcome("accepted").json();
    assert_eq!(enrolled["id"], "web1");
    assert_eq!(enrolled["fingerprint"], machine.minion.call("--local key.finger"));
    assert_eq!(site.server.row("web1")["fingerprint"], enrolled["fingerprint"]);
    assert_eq!(
        files::read(&machine.minion.pki_dir().join("minion_master.pub")),
        files::read(&site.master.pki_dir().join("master.pub")),
    );
    signs_in_at_once(site, bus, "web1", &mut machine);
    machine
}

fn rebuild_with_a_grant(site: &Site, bus: &Bus) -> Machine {
    let cached = || {
        let paths = ["minions/web1", "grains/web1.p", "pillar/web1.p", "mine/web1.p"];
        paths.iter().any(|path| site.master.cache_dir().join(path).exists())
    };
    assert!(cached(), "the master caches the first machine's grains");

    let mut machine = site.machine();
    machine.enroll(&site.server.grant("web1"), "").outcome("replaced");
    assert!(!cached(), "the successor inherits no grains, pillar or mine data");
    signs_in_at_once(site, bus, "web1", &mut machine);
    machine
}

fn rotation(site: &Site, machine: &mut Machine) {
    let old = machine.fingerprint();
    // The minion's own sign-in between the swap and its restart would be Salt's doing, not a fault.
    settle_aes_rotation(site);
    machine.start_agent();

    machine.run("rotate").succeeds();
    assert_ne!(machine.fingerprint(), old);
    site.assert_accepts("web1", machine);
    assert_eq!(site.server.logged("rotated"), ["web1"]);
    site.master.wait_for_ping("web1");
    assert_eq!(machine.minion.restarts(), 1);
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
}

fn diskless_reboot(site: &Site, bus: &Bus) {
    let token = site.server.token("--match node* --pool diskless");
    for outcome in ["accepted", "replaced"] {
        let mut boot = site.machine();
        boot.enroll(&token, "--id node1 --wait 100s").outcome(outcome);
        boot.start_agent();
        signs_in_at_once(site, bus, "node1", &mut boot);
    }
}

fn adoption(site: &Site, bus: &Bus) {
    let mut machine = site.agentless("db1");
    let key = machine.minion.key();
    signs_in_at_once(site, bus, "db1", &mut machine);
    site.server.wait_for_state("db1", "unmanaged");

    machine.enroll(&site.server.token("--public"), "").outcome("adopted");
    machine.start_agent();
    site.server.wait_for_state("db1", "alive");
    site.master.wait_for_ping("db1");
    assert_eq!(machine.minion.key(), key);
    assert_eq!(machine.minion.restarts(), 0);
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
}

fn replacement_of_a_live_minion(site: &Site, bus: &Bus, old: &Machine) {
    let run_job =
        |name: &str| site.master.run(&format!("salt --async web1 cmd.run 'touch $MACHINE_ROOT/{name}'"));
    settle_aes_rotation(site);
    run_job("before").succeeds();
    wait_until("the old minion to run a job", || old.root.join("before").exists());

    let rotations = bus.aes_rotations();
    let mut new = site.machine();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");
    wait_until("an AES rotation", || bus.aes_rotations() > rotations);
    new.minion.sign_in();

    run_job("after").succeeds();
    wait_until("the new minion to run the job", || new.root.join("after").exists());
    // A minion that cannot read a job signs in again.
    bus.wait_for("salt/auth", |event| event["id"] == "web1" && event["act"] == "denied");
    assert!(!old.root.join("after").exists(), "the old minion still runs jobs");
    site.assert_accepts("web1", &new);
    settle_aes_rotation(site);
}

fn settle_aes_rotation(site: &Site) {
    site.server.wait_for_no_rotation_owed();
    assert!(!site.master.dfn().exists());
}
