//! A sweep by hand deletes the orphans, and nothing else.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use saltward_tests::consul::{Lab, Token};
use saltward_tests::{Process, files, run, wait_until};
use serde_json::json;

use crate::{assert_no_secret, finding};

fn accessors<'a>(tokens: impl IntoIterator<Item = &'a Token>) -> BTreeSet<String> {
    tokens.into_iter().map(|token| token.accessor.clone()).collect()
}

/// 3,130 bare client tokens and 1,434 pod tokens, of which 20 and 10 belong to the 30 pods that exist.
#[test]
fn every_orphan_among_4564_tokens_goes_and_every_live_token_stays() {
    let Some(lab) = Lab::shared() else { return };
    let (realm, cluster) = (lab.realm("crowd"), &lab.kubernetes);
    let client = json!({"component": "client"});
    // The first ten names come back, as a StatefulSet's do. Half of all the logins give no uid.
    let gone = (0..1424).map(|number| {
        let uid = format!("00000000-0000-4000-8000-{number:012}");
        realm.pod_metadata(&format!("web-{number}"), (number % 2 == 0).then_some(&uid))
    });
    let orphans = realm.log_in_all(&gone.chain(vec![client.clone(); 3110]).collect::<Vec<_>>());

    realm.wait_for_the_next_second();
    let named = |prefix, count| (0..count).map(|number| format!("{prefix}-{number}")).collect::<Vec<_>>();
    cluster.create_pods("crowd", &named("client", 20), "app: crowd, component: client");
    let uids = cluster.create_pods("crowd", &named("web", 10), "app: crowd");
    let living = uids
        .iter()
        .enumerate()
        .map(|(number, uid)| realm.pod_metadata(&format!("web-{number}"), (number < 5).then_some(uid)));
    let live = realm.log_in_all(&living.chain(vec![client; 20]).collect::<Vec<_>>());
    assert_eq!(realm.accessors().len(), 4564);

    let uid = cluster.create_pod("crowd", "leaving", "");
    let terminating = realm.log_in(realm.pod_metadata("leaving", Some(&uid)));
    cluster.terminate_pod("crowd", "leaving");
    let imitation = lab.consul.hand_made(r#"token created via login: {"pod":"crowd/gone"}"#, None);
    let nameless = realm.log_in(realm.pod_metadata("", None));
    let own = realm.log_in_with(&cluster.jwt("saltward"), &[realm.pod_metadata("gone", None)]).remove(0);
    files::write(&realm.token_file(), &own.secret);
    let unlisted = lab.realm("crowd-unlisted").orphan("gone");
    let special = [
        (&terminating, "keep", "pod-exists"),
        (&imitation, "keep", "not-a-login"),
        (&nameless, "undecided", "garbled-pod"),
        (&own, "keep", "own-token"),
        (&unlisted, "keep", "method-not-listed"),
    ];

    let before = realm.accessors();
    let dry_run = run(&mut realm.sweep(&realm.settings(""), "--json")).succeeds();
    let report = dry_run.json();
    assert_eq!((&report["totals"]["orphans"], &report["totals"]["deleted"]), (&json!(4534), &json!(0)));
    for (token, verdict, reason) in special {
        let found = finding(&report, token);
        assert_eq!((&found["verdict"], &found["reason"]), (&json!(verdict), &json!(reason)));
    }
    for (at, reason) in
        [(0, "pod-gone"), (1, "pod-replaced"), (11, "pod-gone"), (2000, "older-than-component")]
    {
        assert_eq!(finding(&report, &orphans[at])["reason"], reason);
    }
    assert_eq!(realm.accessors(), before);

    let swept = run(&mut realm.sweep(&realm.settings(""), "--yes --log-level debug")).succeeds();
    assert!(swept.stdout.ends_with("\ndeleted 4534 orphans\n"));
    assert_eq!(realm.accessors(), accessors(live.iter().chain([&terminating, &nameless, &own])));
    let kept = || live.iter().chain(special.map(|(token, ..)| token));
    assert!(kept().all(|token| lab.consul.accepts(token)));
    assert!(!lab.consul.accepts(&orphans[0]));
    let logged = swept.stderr.lines().filter_map(|line| line.split_once(" accessor=")?.1.split(' ').next());
    assert_eq!(logged.map(str::to_owned).collect::<BTreeSet<_>>(), accessors(&orphans));
    assert_no_secret(&format!("{dry_run}{swept}"), orphans.iter().chain(kept()));

    run(&mut realm.sweep(&realm.settings(""), "--yes")).succeeds().says("no orphans");
}

#[test]
fn a_pod_beyond_the_first_page_keeps_its_token() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("paged");
    let names: Vec<_> = (0..=500).map(|number| format!("pod-{number:03}")).collect();
    let uids = lab.kubernetes.create_pods("paged", &names, "");
    let last = realm.log_in(realm.pod_metadata("pod-500", Some(&uids[500])));
    realm.orphan("gone");

    run(&mut realm.sweep(&realm.settings(""), "--yes")).succeeds().says("deleted 1 orphan");
    assert_eq!(realm.accessors(), accessors([&last]));
}

#[test]
fn only_a_token_that_is_an_orphan_at_both_looks_goes() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("twice");
    let (orphan, vouched) = (realm.orphan("gone"), realm.log_in(realm.pod_metadata("returns", None)));
    let uid = lab.kubernetes.create_pod("twice", "late", "");
    let late = realm.log_in(realm.pod_metadata("late", Some(&uid)));

    let (log, settings) =
        (realm.sandbox.path("log"), realm.settings("confirm-after = '5s'\nclock-margin = '1h'"));
    let sweep = Process::daemon(&mut realm.sweep(&settings, "--yes"), &log);
    wait_until("the first look", || files::count(&log, "found 2 orphans; looking again in 5s") == 1);
    sweep.signal(Signal::SIGSTOP);
    lab.kubernetes.create_pod("twice", "returns", "");
    lab.kubernetes.remove_pod("twice", "late");
    sweep.signal(Signal::SIGCONT);

    sweep.finish().succeeds().says("seen-once").says("deleted 1 orphan");
    assert_eq!(realm.accessors(), accessors([&vouched, &late]));
    assert!(!lab.consul.accepts(&orphan));
}

#[test]
fn the_catalog_saves_a_token_unless_its_node_is_dead() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("catalog");
    // Each minute Consul deregisters the nodes that have a `serfHealth` check and are not really members.
    let nodes = [("up", "alive", "passing"), ("down", "serfHealth", "critical")];
    let [registered, _on_a_dead_node] = nodes.map(|(pod, check, status)| {
        let entry = json!({
            "Node": format!("node-{pod}"), "Address": "127.0.0.1",
            "Service": {"Service": "web", "Meta": {"k8s-namespace": "catalog", "pod-name": pod}},
            "Check": {"CheckID": check, "Name": check, "Status": status},
        });
        lab.consul.put("catalog/register", &entry);
        realm.orphan(pod)
    });

    let report = run(&mut realm.sweep(&realm.settings(""), "--yes --json")).succeeds().json();
    assert_eq!(finding(&report, &registered)["reason"], "in-catalog");
    assert_eq!(realm.accessors(), accessors([&registered]));
}

#[test]
fn young_tokens_and_bare_ones_stay_unless_the_settings_say_otherwise() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("defaults");
    let (young, bare) = (realm.orphan("gone"), realm.log_in(json!({"component": "client"})));
    realm.wait_for_the_next_second();
    lab.kubernetes.create_pod("defaults", "client", "app: defaults, component: client");

    let mut sweep = realm.sweep("[consul.auth-methods.defaults]\nkubeconfig = 'kubeconfig'", "--yes --json");
    sweep.env("CONSUL_HTTP_ADDR", lab.consul.url()).env("CONSUL_HTTP_TOKEN_FILE", realm.token_file());
    let report = run(&mut sweep).succeeds().json();
    assert_eq!(finding(&report, &young)["reason"], "too-young");
    assert_eq!(finding(&report, &bare)["reason"], "component-not-listed");
    assert_eq!(realm.accessors().len(), 2);

    run(&mut realm.sweep(&realm.settings(""), "--yes --limit 1")).succeeds().says("1 beyond the limit");
    assert_eq!(realm.accessors(), accessors([&bare]));
}

#[test]
fn what_a_login_said_of_itself_stays_text() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("odd");
    realm.log_in(json!({"pod": "odd/a\n\u{1b}[2J\u{202e}b"}));

    let mut sweep = realm.sweep(&realm.settings(""), "");
    let output = run(sweep.env("CLICOLOR_FORCE", "1")).succeeds().says(r"pod=odd/a\n\u{1b}[2J\u{202e}b");
    assert!(!output.mentions("\u{1b}[2J") && !output.mentions("\u{202e}"));
}
