//! A machine's tokens are bound to its incarnation, and go when that ends.

use std::collections::BTreeSet;

use saltward_tests::consul::{Consul, Lab, Realm, Token};
use saltward_tests::{Folder, Machine, Salt, Sandbox, Site, UNHURRIED, files, run, wait_until};
use serde_json::json;

use crate::{assert_no_secret, finding};

/// Enrols `id`, puts each token in a file that its agent watches, and starts the agent.
fn boot(site: &Site, id: &str, pool: &str, tokens: &[&Token]) -> Machine {
    let mut machine = site.machine().with_key();
    machine.enroll(&site.server.token(&format!("--id {id} --pool {pool}")), "").succeeds();
    let paths: Vec<_> = (0..tokens.len()).map(|number| machine.root.join(format!("token{number}"))).collect();
    paths.iter().zip(tokens).for_each(|(path, token)| files::write(path, &token.secret));
    files::append(&machine.config_file(), &format!("consul-token-files = {paths:?}\n"));
    machine.start_agent();
    machine
}

/// A machine that holds one token, which is bound to it.
fn node(site: &Site, id: &str, pool: &str, token: &Token) -> Machine {
    let machine = boot(site, id, pool, &[token]);
    wait_for_binding(site, id, &[token]);
    machine
}

fn log_in(realm: &Realm) -> Token {
    realm.log_in(json!({"component": "client"}))
}

fn bound(site: &Site, id: &str) -> BTreeSet<String> {
    serde_json::from_value(site.server.json(&format!("show {id}"))["consul_tokens"].clone()).unwrap()
}

#[track_caller]
fn wait_for_binding(site: &Site, id: &str, tokens: &[&Token]) {
    let wanted: BTreeSet<_> = tokens.iter().map(|token| token.accessor.clone()).collect();
    wait_until(&format!("exactly {wanted:?} to be bound to {id}"), || bound(site, id) == wanted);
}

fn owed(site: &Site) -> u64 {
    site.server.status()["consul_tokens_owed"].as_u64().unwrap()
}

#[track_caller]
fn wait_for_deletion(site: &Site, consul: &Consul, token: &Token) {
    wait_until("the token to go, and nothing to be owed", || !consul.accepts(token) && owed(site) == 0);
}

/// Everything that the server and the agents have written, the registry's files included.
fn all_written(site: &Site, machines: &[&Machine]) -> String {
    let mut files = files::snapshot(&site.server.state_dir());
    assert!(files.contains_key(&site.server.state_dir().join("registry.db")));
    files.extend(files::snapshot(&site.master.sandbox.path("logs")));
    files.extend(machines.iter().flat_map(|machine| files::snapshot(&machine.state_dir())));
    files.into_values().collect()
}

#[test]
fn a_killed_nodes_token_stops_working_and_its_neighbours_does_not() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("killed");
    let site = Site::live(Salt::V3008, &realm.settings(""));
    let [doomed, neighbours, cautious] = [(); 3].map(|()| log_in(&realm));
    let _neighbour = node(&site, "web2", "web", &neighbours);
    drop(node(&site, "db1", "db", &cautious));
    drop(node(&site, "web1", "web", &doomed));

    let pools = "[pools.web]\nretire-after = '10s'\nrevoke-consul-tokens-on-silence = true\n\
                 [pools.db]\nretire-after = '10s'";
    site.server.configure(&format!("{pools}\n{}", realm.settings("")));
    site.server.reload();
    site.server.wait_for_state("db1", "retired");
    site.server.wait_for_state("web1", "retired");
    wait_for_deletion(&site, &lab.consul, &doomed);
    assert!(lab.consul.accepts(&neighbours));
    assert!(lab.consul.accepts(&cautious), "its pool has not opted in");
    assert_eq!(site.server.logged("token-deleted"), ["web1"]);
}

#[test]
fn a_reused_name_loses_only_its_old_token_despite_an_outage_and_a_crash() {
    let Some(lab) = Lab::shared() else { return };
    let mut consul = Consul::start(&Sandbox::default());
    let (settings, old, new, _files) = {
        let realm = Realm::new(&consul, &lab.kubernetes, "reused");
        (realm.settings(""), log_in(&realm), log_in(&realm), realm.sandbox.clone())
    };
    let mut site = Site::offline(&settings);
    drop(node(&site, "web1", "web", &old));

    consul.kill();
    let rebuilt = boot(&site, "web1", "web", &[&new]);
    assert!(site.server.wait_for_problem("consul-owed").to_string().contains("cannot reach Consul"));
    site.server.kill();
    site.server.start();
    site.server.wait_for_problem("consul-owed");
    assert_eq!(owed(&site), 1);

    consul.restart();
    wait_for_deletion(&site, &consul, &old);
    wait_for_binding(&site, "web1", &[&new]);
    wait_until("the problem to go", || site.server.problem("consul-owed").is_none());
    assert!(consul.accepts(&new));
    assert_no_secret(&all_written(&site, &[&rebuilt]), [&old, &new]);
}

#[test]
fn only_login_tokens_of_listed_methods_are_bound() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("listed");
    let mut site = Site::offline("");
    site.server.stop();
    site.server.configure(&realm.settings("auth-methods.listed = {}"));
    site.server.start_as(site.server.serve_command().env("SALTWARD_LOG", "debug"));
    let (unlisted, listed, revoked) = (log_in(&lab.realm("unlisted")), log_in(&realm), log_in(&realm));
    lab.consul.revoke(&revoked);
    let imitation = lab.consul.hand_made(r#"token created via login: {"component":"client"}"#, None);
    let tokens = [&unlisted, &imitation, &realm.own_token, &revoked, &listed];

    let machine = boot(&site, "web1", "web", &tokens);
    wait_for_binding(&site, "web1", &[&listed]);
    machine.run("leave").succeeds();
    wait_for_deletion(&site, &lab.consul, &listed);
    assert!(tokens[..3].iter().all(|token| lab.consul.accepts(token)));
    assert_eq!(site.server.logged("token-bound"), ["web1"]);
    let written = all_written(&site, &[&machine]);
    assert!(written.contains(&listed.accessor));
    assert_no_secret(&written, tokens);
}

#[test]
fn a_shared_token_goes_only_with_its_last_holder() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("shared");
    let site = Site::offline(&realm.settings(""));
    let (shared, private) = (log_in(&realm), log_in(&realm));
    let _first = boot(&site, "web1", "web", &[&shared, &private]);
    wait_for_binding(&site, "web1", &[&shared, &private]);
    let _second = node(&site, "web2", "web", &shared);

    site.server.run("retire web1").succeeds();
    wait_for_deletion(&site, &lab.consul, &private);
    assert!(lab.consul.accepts(&shared));
    site.server.run("retire web2").succeeds();
    wait_for_deletion(&site, &lab.consul, &shared);
}

#[test]
fn tokens_outlast_a_key_rotation_and_a_new_login_is_noticed() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("rotated");
    let site = Site::offline(&realm.settings(""));
    let (first, second) = (log_in(&realm), log_in(&realm));
    let machine = node(&site, "web1", "web", &first);

    machine.run("rotate --json").outcome("rotated");
    files::write(&machine.root.join("token0"), &format!("{}\r\n", second.secret));
    wait_for_binding(&site, "web1", &[&first, &second]);
    assert!(owed(&site) == 0 && lab.consul.accepts(&first));

    site.server.run("retire web1").succeeds();
    wait_until("both tokens to go", || realm.accessors().is_empty());
}

#[test]
fn a_sweep_spares_a_token_that_a_machine_holds() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("spared");
    let mut site = Site::offline(&realm.settings(""));
    let (held, orphan) = (realm.orphan("held"), realm.orphan("gone"));
    realm.resident("live");

    // The machine claims it between the two looks.
    site.server.configure(&realm.settings("sweep-every = '1h'\nconfirm-after = '15s'"));
    site.server.reload();
    wait_until("the first look", || files::count(&site.server.log_file(), "found 2 orphans") == 1);
    let _machine = node(&site, "web1", "web", &held);
    wait_until("a sweep", || files::count(&site.server.log_file(), "swept Consul") == 1);
    assert!(lab.consul.accepts(&held) && !lab.consul.accepts(&orphan));

    let by_hand = site.server.json("consul sweep --yes");
    assert_eq!(finding(&by_hand, &held)["reason"], "claimed");
    site.server.stop();
    run(&mut site.server.command("consul sweep")).succeeds().says("not spared").says("found 1 orphan");
    run(&mut site.server.command("consul sweep --yes")).fails(69).says("bound to machines");
    assert!(lab.consul.accepts(&held));
}

#[test]
fn a_machine_that_keeps_logging_in_is_remembered_for_its_last_32_tokens() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("many");
    let site = Site::offline(&realm.settings(""));
    let tokens = realm.log_in_all(&vec![json!({"component": "client"}); 33]);
    let tokens: Vec<_> = tokens.iter().collect();
    let machine = boot(&site, "web1", "web", &tokens[..32]);
    wait_for_binding(&site, "web1", &tokens[..32]);

    files::write(&machine.root.join("token0"), &tokens[32].secret);
    wait_for_binding(&site, "web1", &tokens[1..]);
    assert!(owed(&site) == 0 && lab.consul.accepts(tokens[0]));
}

#[test]
fn a_live_machines_token_outlasts_an_unexplained_overwrite_until_that_is_confirmed() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("overwritten");
    let mut site = Site::offline(&format!("{UNHURRIED}\n{}", realm.settings("")));
    let [undone, approved, adopted] = [(); 3].map(|()| log_in(&realm));
    let victims = [("undone", &undone), ("approved", &approved), ("adopted", &adopted)]
        .map(|(id, token)| (id, node(&site, id, "web", token), site.machine().with_key()));
    site.server.stop();
    victims
        .iter()
        .for_each(|(id, _, other)| site.master.place(Folder::Accepted, id, &other.minion.key().public));
    site.server.start();
    assert!(victims.iter().all(|(id, ..)| site.server.has_flag(id, "overwritten")));
    assert_eq!(owed(&site), 0);

    site.server.run(&format!("approve approved --fingerprint {}", victims[1].2.fingerprint())).succeeds();
    victims[2].2.enroll(&site.server.token("--public"), "--id adopted").outcome("adopted");
    [&approved, &adopted].iter().for_each(|token| wait_for_deletion(&site, &lab.consul, token));
    site.server.run("retire undone").succeeds();
    assert_eq!(owed(&site), 0);
    site.server.run(&format!("restore undone --fingerprint {}", victims[0].1.fingerprint())).succeeds();
    wait_for_binding(&site, "undone", &[&undone]);
    assert!(lab.consul.accepts(&undone));
}
