//! Salt's config is read as Salt reads it. The tests compare with Salt itself.

use std::process::Command;

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, files, run};

fn master_with(yaml: &str) -> Master {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    master.configure(yaml);
    master
}

#[test]
fn the_masters_includes_decide_where_keys_go() {
    let master = master_with("pki_dir: /from-main\ninclude:\n  - extra/*.yaml");
    let config = master.config_dir();
    files::write(&config.join("master.d/10-pki.conf"), "pki_dir: /from-master-d\n");
    files::write(&config.join("extra/pki.yaml"), "pki_dir: /from-include\n");
    std::fs::rename(master.pki_dir(), master.root.join("from-include")).unwrap();
    let site = Site::around(master, "");

    site.enrolled("web1", "default");
    assert_eq!(site.master.run("salt-key --out=json -l acc").succeeds().json()["minions"][0], "web1");
}

#[test]
fn the_minions_includes_decide_its_id_folder_key_size_and_fingerprint() {
    let site = Site::around(master_with("hash_type: sha512"), "");
    let machine = site.machine();
    let config = machine.minion.config_dir();
    machine.minion.configure("id: from-main\nhash_type: sha512\ninclude: extra.yaml");
    files::write(&config.join("minion.d/10-first.conf"), "id: from-first\npki_dir: /first\n");
    files::write(&config.join("minion.d/20-second.conf"), "id: web1\npki_dir: /second\n");
    files::write(&config.join("minion.d/30-off.conf.disabled"), "id: disabled\n");
    files::write(&config.join("extra.yaml"), "keysize: 3072\nappend_domain: example.test\n");

    let enrolled = machine.enroll(&site.server.token("--match *"), "").outcome("accepted").json();
    assert_eq!(enrolled["id"], "web1.example.test");
    assert_eq!(enrolled["id"], machine.minion.call("--local grains.get id"));
    assert_eq!(enrolled["fingerprint"], machine.minion.call("--local key.finger"));
    assert_eq!(enrolled["fingerprint"], site.server.row("web1.example.test")["fingerprint"]);
    let pem = machine.root.join("second/minion.pem");
    run(Command::new("openssl").args(["rsa", "-noout", "-text", "-in"]).arg(pem)).says("3072 bit");
}

#[test]
fn the_agent_adds_only_what_salt_lacks_and_leaves_the_operators_files_alone() {
    let site = Site::offline("");
    let machine = site.machine().with_key();
    let config = machine.minion.config_dir();
    let main = files::read(&config.join("minion"));
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");

    assert_eq!(files::read(&config.join("minion")), main);
    assert_eq!(files::names(&config.join("minion.d")), ["saltward.conf"]);
    let added = files::read(&config.join("minion.d/saltward.conf"));
    let settings =
        added.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(':'));
    assert_eq!(settings.map(|(name, _)| name).collect::<Vec<_>>(), ["rejected_retry"]);
    assert_eq!(files::read(&machine.minion.id_file()), "web1");
}

#[test]
fn an_id_in_the_autoreject_file_is_refused() {
    let master = master_with("autoreject_file: /etc/salt/autoreject.conf");
    files::write(&master.config_dir().join("autoreject.conf"), "# No laptops.\nlaptop*\n");
    let site = Site::around(master, "");
    site.machine().with_key().enroll(&site.server.grant("laptop7"), "").fails(77).says("autoreject");
    site.enrolled("web1", "default");
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
}

#[test]
fn a_master_that_keeps_its_cache_and_its_aes_key_is_obeyed() {
    let site = Site::around(master_with("preserve_minion_cache: True\nrotate_aes_key: False"), "");
    let _old = site.heartbeating("web1", "default");
    let grains = site.master.cache_dir().join("grains/web1.p");
    files::write(&grains, "cached");

    site.machine().with_key().enroll(&site.server.grant("web1"), "").outcome("replaced");
    assert!(grains.exists());
    assert_eq!(site.server.status()["aes_rotation_owed"], false);
    assert!(!site.master.dfn().exists());
}
