//! Masters that have a secret for each id, and machines that ask for it.

use std::sync::OnceLock;

use saltward_tests::{
    Folder, Machine, Master, Salt, Sandbox, Site, files, page_settings, strings, wait_until,
};
use serde_json::Value;

/// A minion with these settings is accepted by autosign at a shared site.
pub const AUTOSIGNED: &str = "grains: {ticket: valid}\nautosign_grains: [ticket]";

/// Accepts every pending key whose id starts with `reacted`.
const REACTOR: &str = "
{% if data.get('act') == 'pend' and data['id'].startswith('reacted') %}
accept:
  wheel.key.accept:
    - args:
      - match: {{ data['id'] }}
{% endif %}
";

/// A master that has not been started, and whose pillar for each id has the key `secret-of-ID`.
pub fn master_with_pillar(sandbox: &Sandbox, salt: Salt) -> Master {
    let master = Master::new(sandbox, salt);
    let pillar = master.root.join("pillar");
    files::write(&pillar.join("top.sls"), "base: {'*': [secret]}");
    // The id is in the key, since Salt 3008 masks the values that it prints.
    files::write(&pillar.join("secret.sls"), "secret-of-{{ opts['id'] }}: hidden");
    master.configure(&format!("pillar_roots: {{base: [{}]}}", pillar.display()));
    master
}

/// A running site for one test. `settings` goes into server.toml.
pub fn own_site(salt: Salt, settings: &str) -> Site {
    Site::around(master_with_pillar(&Sandbox::default(), salt).started(), settings)
}

/// A running site for all tests, each of which keeps to ids of its own. It stops when the test program ends.
pub fn shared_site(salt: Salt) -> &'static Site {
    static V3006: OnceLock<Site> = OnceLock::new();
    static V3007: OnceLock<Site> = OnceLock::new();
    static V3008: OnceLock<Site> = OnceLock::new();
    let site = match salt {
        Salt::V3006 => &V3006,
        Salt::V3007 => &V3007,
        _ => &V3008,
    };
    site.get_or_init(|| start_shared_site(salt))
}

fn start_shared_site(salt: Salt) -> Site {
    let master = master_with_pillar(&Sandbox::default(), salt);
    let grains = master.root.join("autosign");
    files::write(&grains.join("ticket"), "valid\n");
    files::set_mode(&grains.join("ticket"), 0o600);
    master.configure(&format!("autosign_grains_dir: {}", grains.display()));
    let reactor = master.root.join("accept.sls");
    files::write(&reactor, REACTOR);
    master.configure(&format!("reactor: [{{'salt/auth': [{}]}}]", reactor.display()));
    // One test's removal must not interrupt another test's `salt-call`.
    master.configure("rotate_aes_key: False");

    let settings = format!("{}ping-interval = 'never'\n[pools.brief]\nretire-after = '2s'", page_settings());
    let site = Site::around(master.started(), &settings);
    site.server.wait_for_master_up();
    site
}

/// A machine with a key of its own that calls itself `id`. The master has not heard of it.
pub fn claimant(site: &Site, id: &str) -> Machine {
    let machine = site.machine().with_key();
    machine.minion.configure(&format!("id: '{id}'"));
    machine
}

/// Signs in once, and says whether the master sent the secret of `id`.
#[track_caller]
pub fn gets_pillar(machine: &Machine, id: &str) -> bool {
    let Some(pillar) = machine.minion.pillar() else { return false };
    assert!(pillar.get(format!("secret-of-{id}")).is_some(), "it is in, but its pillar is {pillar}");
    true
}

/// Requires that a machine gets no pillar, even after the server has judged its first try.
#[track_caller]
pub fn assert_stays_out(site: &Site, machine: &Machine, id: &str) {
    assert!(!gets_pillar(machine, id), "it got the pillar of {id} at its first try");
    // This takes in what the first try wrote.
    site.server.run(&format!("show {id}")).succeeds();
    assert!(!gets_pillar(machine, id), "it got the pillar of {id} at its second try");
}

/// Prunes the keys of machines that have no agent and are switched off.
#[track_caller]
pub fn prune(site: &Site, glob: &str, ids: &[&str]) {
    site.server.wait_for_master_up();
    let filter = format!("--unseen-for 1s --match {glob}");
    wait_until("the keys to be unseen", || site.server.ids(&filter) == ids);
    let report = site.server.json(&format!("prune {filter} --yes"));
    assert_eq!(strings(&report["changed"], "id"), ids, "{report}");
    assert!(ids.iter().all(|id| site.master.accepted(id).is_none()));
}

/// The rows of `list` for an id, in every state.
#[track_caller]
pub fn rows(site: &Site, id: &str) -> Vec<Value> {
    site.server.json(&format!("list --match {id}")).as_array().unwrap().clone()
}

pub fn has_file(site: &Site, folder: Folder, id: &str) -> bool {
    site.master.folder(folder).join(id).exists()
}
