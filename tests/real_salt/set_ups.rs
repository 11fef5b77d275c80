//! The running master is asked, and its pings are seen to go out, in the less usual set-ups too.

use std::path::{Path, PathBuf};

use saltward_tests::{
    Machine, Master, Salt, Sandbox, Site, files, fingerprint, free_port, public_key, strings, wait_until,
};

use crate::master_key::trusted;

const SETTINGS: &str = "ping-interval = 'never'\nping-timeout = '8s'\nminion-grace = '1h'";

/// Adds a drop-in, whose settings replace the main file's.
fn overrule(master: &Master, yaml: &str) {
    files::write(&master.config_dir().join("master.d/test.conf"), yaml);
}

/// A minion that Salt alone has let in.
fn signed_in(master: &Master, key_dir: &Path, options: &str) -> Machine {
    let mut machine = Machine::new(master).with_key();
    machine.minion.overrule(&format!("id: web1\n{options}"));
    files::write(&key_dir.join("minions/web1"), &machine.minion.key().public);
    machine.minion.sign_in();
    master.wait_for_ping("web1");
    machine
}

fn check_key_is_known_and_silence_counts(site: &Site, key_dir: &Path, machine: &Machine) {
    wait_until("the master's key", || {
        site.server.json("master key")["fingerprint"].as_str() == trusted(machine).as_deref()
    });
    files::write(&key_dir.join("minions/dead"), &public_key(1));
    site.server.wait_for_master_up();
    wait_until("dead to be unseen", || site.server.ids("--unseen-for 2s").contains(&"dead".into()));
    let pruned = site.server.json("prune --unseen-for 1s --match dead --yes");
    assert_eq!(strings(&pruned["changed"], "id"), ["dead"]);
    assert_eq!(files::names(&key_dir.join("minions")), ["web1"]);
    site.server.wait_for_no_rotation_owed();
    site.server.run("status").succeeds();
}

on_salt!(a_master_with_fips_mode_that_filters_its_jobs_and_listens_only_on_ipv6: V3008_7);
fn a_master_with_fips_mode_that_filters_its_jobs_and_listens_only_on_ipv6(salt: Salt) {
    const OPTIONS: &str = "fips_mode: True
signing_algorithm: PKCS1v15-SHA224
publish_signing_algorithm: PKCS1v15-SHA224
encryption_algorithm: OAEP-SHA224
zmq_filtering: True
ipv6: True";
    let master = Master::new(&Sandbox::default(), salt);
    overrule(&master, &format!("{OPTIONS}\ninterface: '::1'"));
    let master = master.started();
    let key_dir = master.pki_dir();
    let machine = signed_in(&master, &key_dir, &format!("{OPTIONS}\nmaster: '::1'"));

    let site = Site::around(master, SETTINGS);
    check_key_is_known_and_silence_counts(&site, &key_dir, &machine);
}

/// Two running peers that share their keys and their cache, as Salt's manual has it, and the folder of the keys.
fn cluster(salt: Salt) -> ([Master; 2], PathBuf) {
    let sandbox = Sandbox::default();
    let keys = sandbox.new_dir("cluster-keys");
    let cache = sandbox.new_dir("cluster-cache");
    let port = free_port();
    let peers = [("127.0.0.1", "127.0.0.2"), ("127.0.0.2", "127.0.0.1")].map(|(own, other)| {
        let master = Master::new(&sandbox, salt);
        files::make_dir(master.cache_dir().parent().unwrap());
        std::os::unix::fs::symlink(&cache, master.cache_dir()).unwrap();
        let options = format!(
            "id: {own}\ninterface: {own}\ncluster_id: one\ncluster_peers: [{other}]\n\
             cluster_pki_dir: {}\ncluster_pool_port: {port}",
            keys.display()
        );
        overrule(&master, &options);
        master.started()
    });
    (peers, keys)
}

on_salt!(an_agent_follows_a_new_key_of_a_cluster: V3007_17, V3008_7);
fn an_agent_follows_a_new_key_of_a_cluster(salt: Salt) {
    let ([master, mut peer], shared) = cluster(salt);
    let mut machine = signed_in(&master, &shared, "");
    let former = trusted(&machine);

    let mut site = Site::around(master, SETTINGS);
    check_key_is_known_and_silence_counts(&site, &shared, &machine);
    machine.enroll(&site.server.grant("web1"), "").succeeds();
    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 1);

    site.master.stop();
    peer.stop();
    files::remove(&shared.join("cluster.pem"));
    files::remove(&shared.join("cluster.pub"));
    site.master.start();
    peer.start();
    wait_until("the agent to follow", || trusted(&machine).is_some() && trusted(&machine) != former);
    assert_eq!(trusted(&machine), Some(fingerprint(&files::read(&shared.join("cluster.pub")))));
    site.master.wait_for_ping("web1");
    assert_eq!(site.server.json("log --event master-key-changed").as_array().unwrap().len(), 1);
}
