//! The server sweeps by itself, within its cap and only when it may.

use saltward_tests::consul::Lab;
use saltward_tests::{Server, Site, files, wait_until};
use serde_json::json;

use crate::assert_no_secret;

fn wait_for_log(server: &Server, text: &str) {
    wait_until(&format!("the server to log {text}"), || files::count(&server.log_file(), text) > 0);
}

#[test]
fn each_scheduled_sweep_deletes_no_more_than_its_cap() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("capped");
    let orphans = ["a", "b", "c", "d", "e"].map(|pod| realm.orphan(pod));
    let live = realm.resident("live");

    let site = Site::offline(&realm.settings("sweep-every = '1h'\nmost-per-sweep = 2"));
    wait_for_log(&site.server, "orphans=5 deleted=2 failed=0 deferred=3");
    assert_eq!(orphans.each_ref().map(|token| lab.consul.accepts(token)), [false, false, true, true, true]);

    site.server.configure(&realm.settings("sweep-every = '1s'\nmost-per-sweep = 2"));
    site.server.reload();
    wait_for_log(&site.server, "orphans=3 deleted=2 failed=0 deferred=1");
    wait_for_log(&site.server, "orphans=1 deleted=1 failed=0 deferred=0");
    assert_eq!(realm.accessors(), [live.accessor.clone()].into());
    let log = files::read(&site.server.log_file());
    assert!(orphans.iter().all(|token| log.contains(&token.accessor)));
    assert_no_secret(&log, orphans.iter().chain([&live, &realm.own_token]));
}

#[test]
fn a_failing_sweep_shows_in_status_until_one_succeeds() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("failing");
    let orphan = realm.orphan("gone");
    lab.consul.revoke(&realm.own_token);
    let site = Site::offline(&realm.settings("sweep-every = '1s'"));
    assert!(site.server.wait_for_problem("consul-sweep").to_string().contains("revoked"));
    assert!(lab.consul.accepts(&orphan));

    // With no token of any pod that exists, this could be another cluster.
    files::write(&realm.token_file(), &lab.consul.hand_made("renewed", Some("saltward")).secret);
    wait_for_log(&site.server, "right cluster");
    assert!(lab.consul.accepts(&orphan));

    realm.resident("live");
    wait_until("the problem to go", || site.server.problem("consul-sweep").is_none());
    assert!(!lab.consul.accepts(&orphan));
}

#[test]
fn a_server_in_a_dry_run_only_counts() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("watching");
    let orphan = realm.orphan("gone");
    let mut site = Site::offline("");
    site.server.stop();
    site.server.configure(&realm.settings("sweep-every = '1h'"));
    site.server.start_as(site.server.serve_command().arg("--dry-run"));

    wait_for_log(&site.server, "orphans=1 deleted=0 failed=0 deferred=0 dry_run=true");
    assert!(lab.consul.accepts(&orphan));
}

#[test]
fn a_pause_stops_a_sweep_under_way_and_holds_back_the_next() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("paused");
    realm.resident("live");
    let orphan = realm.orphan("gone");
    let site = Site::offline(&realm.settings("sweep-every = '1s'\nconfirm-after = '1h'"));
    wait_for_log(&site.server, "looking again in 1h");
    site.server.run("pause").succeeds();
    wait_for_log(&site.server, "stopped the Consul sweep: saltward is paused");

    site.server.configure(&realm.settings("sweep-every = '1s'"));
    site.server.reload();
    let _clock = site.heartbeating("clock", "default");
    site.server.wait_for_heartbeats("clock", 3);
    assert_eq!(files::count(&site.server.log_file(), "Consul has"), 1);
    assert!(lab.consul.accepts(&orphan));

    site.server.run("resume").succeeds();
    wait_until("the orphan to go", || !lab.consul.accepts(&orphan));
}

#[test]
fn a_cluster_in_which_every_pod_is_newer_than_every_token_may_be_the_wrong_one() {
    let Some(lab) = Lab::shared() else { return };
    let (bare, named) = (json!({"component": "client"}), json!({"pod": "newer-named/client-0"}));
    for (name, metadata) in [("newer-bare", bare), ("newer-named", named)] {
        let realm = lab.realm(name);
        let old = realm.log_in(metadata.clone());
        realm.wait_for_the_next_second();
        lab.kubernetes.create_pod(name, "client-0", &format!("app: {name}, component: client"));
        let site = Site::offline(&realm.settings("sweep-every = '1s'"));
        assert!(site.server.wait_for_problem("consul-sweep").to_string().contains("right cluster"));
        assert!(lab.consul.accepts(&old));

        let live = realm.log_in(metadata);
        wait_until("the orphan to go", || !lab.consul.accepts(&old));
        assert!(lab.consul.accepts(&live));
    }
}
