//! What Salt has cached of an id's last machine.

use saltward_tests::{Disk, Folder, Machine, Master, Salt, Sandbox, Site, files, run, strings, wait_until};

const TOP: &str = "base:\n  'role:old': [{match: grain}, old]\n  'role:new': [{match: grain}, new]\n";

/// Each role has a secret of its own.
fn site_with_pillar(salt: Salt, config: &str) -> Site {
    let mut master = Master::new(&Sandbox::default(), salt);
    let pillar = master.root.join("pillar");
    files::write(&pillar.join("top.sls"), TOP);
    ["old", "new"]
        .iter()
        .for_each(|role| files::write(&pillar.join(format!("{role}.sls")), &format!("secret: {role}")));
    master.configure(&format!("pillar_roots: {{base: [{}]}}\n{config}", pillar.display()));
    master.start();
    Site::around(master, "ping-interval = 'never'")
}

/// Builds `web1`, and returns the secret that it is sent.
fn build(site: &Site, role: &str, outcome: &str, config: &str) -> (Machine, String) {
    let machine = site.machine().with_key();
    let file = machine.root.join("secret");
    machine.minion.configure(&format!("grains: {{role: {role}}}\n{config}"));
    machine.enroll(&site.server.grant("web1"), "").outcome(outcome);
    // Salt 3008 masks what it prints of pillar.
    machine.minion.call(&format!("state.single file.managed name={} contents_pillar=secret", file.display()));
    let secret = files::read(&file).trim().to_owned();
    (machine, secret)
}

on_salt!(a_rebuilt_machine_never_gets_the_old_roles_pillar: V3006, V3008);
fn a_rebuilt_machine_never_gets_the_old_roles_pillar(salt: Salt) {
    let site = site_with_pillar(salt, "pillar_cache: True\npreserve_minion_cache: True");
    assert_eq!(build(&site, "old", "accepted", "pillarenv: base").1, "old");
    assert_eq!(build(&site, "new", "replaced", "pillarenv: base").1, "new");
}

#[test]
fn another_cache_driver_forgets_the_old_grains_pillar_and_mine() {
    const LIST: &str = "import json, sys, salt.cache, salt.config
cache = salt.cache.factory(salt.config.master_config(sys.argv[1]))
print(json.dumps([len(list(cache.list(bank))) for bank in ('grains', 'pillar', 'mine')]))";
    let site = site_with_pillar(Salt::V3008, "cache: mmap_cache\npillar_cache: True");
    let config = site.master.config_dir().join("master");
    let cached = || site.master.python(LIST, &[config.to_str().unwrap()]).succeeds().json();
    let (mut old, secret) = build(&site, "old", "accepted", "pillarenv: base");
    assert_eq!(secret, "old");
    old.minion.configure("mine_functions: {test.ping: []}");
    old.minion.sign_in();
    wait_until("all three to be cached", || cached() == serde_json::json!([1, 1, 1]));
    old.switch_off();

    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");
    assert_eq!(cached(), serde_json::json!([0, 0, 0]));
    site.assert_accepts("web1", &new);
    assert_eq!(site.server.problem("cached-data"), None);
}

#[test]
fn a_driver_that_cannot_forget_is_reported_and_holds_back_no_key() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).with_folders();
    master.configure("cache: no_such_driver\nid: master");
    let site = Site::around(master, "");
    site.enrolled("web1", "default");
    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").outcome("replaced");
    site.assert_accepts("web1", &new);
    let problem = site.server.problem("cached-data").unwrap();
    assert_eq!(problem["ids"], serde_json::json!(["web1"]));
    assert!(problem["message"].as_str().unwrap().contains("no_such_driver"), "{problem}");
}

#[test]
fn pillar_in_the_workers_own_memory_is_reported() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure("pillar_cache: True\nmemcache_expire_seconds: 60");
    let problem = Site::around(master, "").server.wait_for_problem("cached-data");
    assert!(problem["message"].as_str().unwrap().contains("memcache_expire_seconds"), "{problem}");
}

/// `web1` is enrolled, and has a file in `bank` that cannot be deleted.
fn stuck_in(master: Master, bank: &str) -> Option<(Site, Disk)> {
    let folder = master.cache_dir().join(bank);
    files::make_dir(&folder);
    let disk = Disk::under(&folder)?;
    let site = Site::around(master, "");
    site.enrolled("web1", "default");
    files::write(&folder.join("web1.p"), "old");
    disk.make_read_only();
    Some((site, disk))
}

#[test]
fn a_ban_goes_through_though_the_cached_grains_cannot_be_deleted() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let Some((site, disk)) = stuck_in(master, "grains") else { return };
    let (bus, mine) = (site.master.bus(), site.master.cache_dir().join("mine/web1.p"));
    files::write(&mine, "old");

    site.server.run("ban web1").succeeds().says("grains/web1.p");
    assert_eq!((site.master.accepted("web1"), mine.exists()), (None, false));
    wait_until("the rotation", || bus.aes_rotations() == 1);
    assert_eq!(site.server.problem("cached-data").unwrap()["ids"][0], "web1");

    disk.repair();
    wait_until("the problem to go", || site.server.problem("cached-data").is_none());
    assert!(!site.master.cache_dir().join("grains/web1.p").exists());
}

#[test]
fn a_new_key_waits_for_pillar_that_would_be_sent_to_it_and_the_old_key_does_not() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure("pillar_cache: True");
    let Some((site, disk)) = stuck_in(master, "pillar") else { return };
    let new = site.machine().with_key();
    new.enroll(&site.server.grant("web1"), "").fails(1).says("old pillar");
    assert_eq!(
        (site.master.accepted("web1"), &site.server.status()["aes_rotation_owed"]),
        (None, &true.into())
    );

    disk.repair();
    wait_until("the new key", || site.master.accepted("web1") == Some(new.fingerprint()));
    assert!(!site.master.cache_dir().join("pillar/web1.p").exists());
}

#[test]
fn cached_pillar_goes_when_salt_key_leaves_it() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).with_folders();
    master.configure("pillar_cache: True");
    let site = Site::around(master, "");
    site.enrolled("web1", "default");
    let cached = site.master.cache_dir().join("pillar_cache/web1");
    files::write(&cached, "old");
    site.master.run("salt-key -y -d web1").succeeds();
    wait_until("the pillar to go", || !cached.exists());
}

#[test]
fn a_ban_takes_the_accepted_key_though_another_of_its_files_cannot_be_read_or_removed() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let denied = master.folder(Folder::Denied);
    let Some(disk) = Disk::under(&denied) else { return };
    let site = Site::around(master, "");
    let _machines = ["stays", "loops"].map(|id| site.enrolled(id, "default"));
    site.master.place(Folder::Denied, "stays", &site.key().public);
    run(site.master.sandbox.command("ln").args(["-s", "loops"]).arg(denied.join("loops"))).succeeds();
    disk.make_read_only();

    for id in ["stays", "loops"] {
        site.server.run(&format!("ban {id}")).fails(1).says(format!("minions_denied/{id}"));
    }
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
    assert_eq!(strings(&site.server.json("list --state banned"), "id"), ["loops", "stays"]);
    assert_eq!(site.server.status()["aes_rotation_owed"], true);
}
