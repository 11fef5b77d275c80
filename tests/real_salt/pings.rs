//! A ping that the master took and never sent costs nobody a key, on each of Salt's transports.

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, run, strings, wait_until};

const SETTINGS: &str = "ping-interval = 'never'\nping-timeout = '8s'";

/// `options` go to both the master and the minion.
fn silence_counts_only_after_a_ping_that_was_sent(master: Master, options: &str) {
    master.configure(options);
    let site = Site::around(master.started(), SETTINGS);
    let mut idle = site.agentless("idle");
    idle.minion.configure(options);
    site.agentless("dead");
    idle.minion.sign_in();
    site.master.wait_for_ping("idle");
    site.server.wait_for_master_up();
    wait_until("both to be unseen", || site.server.ids("--unseen-for 2s").len() == 2);

    site.master.while_publisher_is_frozen(|| {
        site.server.run("prune --unseen-for 1s --yes").fails(69).says("is not known to have sent it");
    });
    assert_eq!(site.master.ids(Folder::Accepted), ["dead", "idle"]);

    // With no other minion in the job, only the publish port can show that it went out.
    let pruned = site.server.json("prune --unseen-for 1s --match dead --yes");
    assert_eq!(strings(&pruned["changed"], "id"), ["dead"]);

    // The freeze may have cost idle its connection, and the prune has it sign in again. A ping ends with the last
    // answer, so from here on its timeout can be long.
    site.server.wait_for_no_rotation_owed();
    site.master.wait_for_ping("idle");
    site.server.reconfigure("ping-interval = 'never'\nping-timeout = '1m'");
    // A minion that was seen within the last second is not pinged at all.
    wait_until("idle to be kept for its answer", || {
        let pruned = site.server.run("prune --unseen-for 1s --yes").succeeds();
        assert_eq!(site.master.ids(Folder::Accepted), ["idle"]);
        pruned.mentions("it answered the ping")
    });
    assert_eq!(site.server.problem("master-unknown"), None);
}

#[test]
fn on_zeromq() {
    // Far more often than by default, so that each ping meets some.
    let heartbeats = "zmq_heartbeat_ivl: 200\nzmq_heartbeat_timeout: 5000";
    silence_counts_only_after_a_ping_that_was_sent(Master::new(&Sandbox::default(), Salt::V3008), heartbeats);
}

#[test]
fn on_tcp() {
    silence_counts_only_after_a_ping_that_was_sent(
        Master::new(&Sandbox::default(), Salt::V3008),
        "transport: tcp",
    );
}

#[test]
fn on_web_sockets() {
    silence_counts_only_after_a_ping_that_was_sent(
        Master::new(&Sandbox::default(), Salt::V3007),
        "transport: ws",
    );
}

#[test]
fn on_tcp_with_client_certificates() {
    let sandbox = Sandbox::default();
    let certificate = sandbox.path("certificate.pem");
    let key = sandbox.path("key.pem");
    let make = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    run(sandbox
        .command("openssl")
        .args(make.split(' '))
        .arg("-out")
        .arg(&certificate)
        .arg("-keyout")
        .arg(&key))
    .succeeds();
    let ssl = format!(
        "certfile: {certificate:?}, keyfile: {key:?}, ca_certs: {certificate:?}, cert_reqs: CERT_REQUIRED"
    );
    let options = format!("transport: tcp\nssl: {{{ssl}}}");
    silence_counts_only_after_a_ping_that_was_sent(Master::new(&sandbox, Salt::V3006), &options);
}
