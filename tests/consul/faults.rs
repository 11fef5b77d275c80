//! When a sweep cannot be sure, it deletes nothing and says why.

use nix::sys::signal::Signal;
use saltward_tests::consul::{Kubernetes, Lab, Realm};
use saltward_tests::{Output, Process, files, free_port, run, wait_until};
use serde_json::json;

use crate::assert_no_secret;

fn sweep(realm: &Realm, extra: &str) -> Output {
    run(&mut realm.sweep(&realm.settings(extra), "--yes --log-level debug"))
}

#[test]
fn an_empty_cluster_or_a_dead_api_server_costs_no_token() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("outage");
    let orphan = realm.orphan("gone");
    let mut cluster = Kubernetes::start(&lab.etcd);
    files::write(&realm.kubeconfig(), &cluster.kubeconfig("saltward"));
    sweep(&realm, "").fails(1).says("error[no-pods]").says("lists no pods at all");

    cluster.create_pod("default", "idle", "");
    let log = realm.sandbox.path("log");
    let interrupted =
        Process::daemon(&mut realm.sweep(&realm.settings("confirm-after = '5s'"), "--yes"), &log);
    wait_until("the first look", || files::count(&log, "found 1 orphan;") == 1);
    interrupted.signal(Signal::SIGSTOP);
    cluster.kill();
    interrupted.signal(Signal::SIGCONT);
    interrupted.finish().fails(69).says("error[kubernetes-unreachable]");

    sweep(&realm, "").fails(69).says(cluster.url()).says("connection refused");
    assert!(lab.consul.accepts(&orphan));
}

#[test]
fn a_pod_list_that_is_refused_costs_no_token() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("forbidden");
    let orphan = realm.orphan("gone");
    let selector = "auth-methods.forbidden = { kubeconfig = 'kubeconfig', components.client = 'a b c' }";
    sweep(&realm, selector).fails(78).says("label selectors");

    files::write(&realm.kubeconfig(), &lab.kubernetes.kubeconfig("web"));
    sweep(&realm, "").fails(77).says("pods is forbidden").says("ClusterRole");

    files::write(&realm.kubeconfig(), "users: [{name: a, user: {token: hunter2}}\nclusters: 3");
    assert!(!sweep(&realm, "").fails(78).says("not a valid kubeconfig").mentions("hunter2"));
    assert!(lab.consul.accepts(&orphan));
}

#[test]
fn a_consul_token_that_is_revoked_or_too_weak_deletes_nothing() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("revoked");
    let orphan = realm.orphan("gone");
    lab.consul.revoke(&realm.own_token);
    let revoked = sweep(&realm, "").fails(77).says("error[consul-token-invalid]").says("revoked");

    let powerless = lab.consul.hand_made("powerless", None);
    files::write(&realm.token_file(), &powerless.secret);
    let denied = sweep(&realm, "").fails(77).says("cannot list the tokens").says(r#"acl = "read""#);

    lab.consul.put("acl/policy", &json!({"Name": "reader", "Rules": r#"acl = "read""#}));
    let reader = lab.consul.hand_made("reader", Some("reader"));
    files::write(&realm.token_file(), &reader.secret);
    run(&mut realm.sweep(&realm.settings(""), "")).succeeds().says("dry run: found 1 orphan");
    let read_only = sweep(&realm, "").fails(77).says("cannot delete a token").says("1 failed");

    assert!(lab.consul.accepts(&orphan));
    let tokens = [&orphan, &realm.own_token, &powerless, &reader];
    assert_no_secret(&format!("{revoked}{denied}{read_only}"), tokens);
}

#[test]
fn a_consul_that_is_down_is_named() {
    let Some(lab) = Lab::shared() else { return };
    let address = format!("127.0.0.1:{}", free_port());
    sweep(&lab.realm("down"), &format!("address = '{address}'")).fails(69).says(address).says("refused");
}
