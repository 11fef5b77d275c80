//! What reactors see on the master's event bus.

use saltward_tests::{Master, Salt, Sandbox, Site, free_port, wait_until};

on_salt!(every_change_of_a_key_is_announced_on_the_bus: V3006, V3007, V3008);
fn every_change_of_a_key_is_announced_on_the_bus(salt: Salt) {
    let site = Site::live(salt, "");
    let bus = site.master.bus();
    let announced = |event: &str, fingerprint: String| {
        let data = bus.wait_for(&format!("saltward/{event}"), |data| data["fingerprint"] == fingerprint);
        assert_eq!(data["id"], "web1");
    };

    announced("accepted", site.enrolled("web1", "default").fingerprint());
    let accept = bus.wait_for("salt/key", |data| data["id"] == "web1");
    assert_eq!(accept["result"], true);
    assert_eq!(accept["act"], if salt == Salt::V3008 { "accepted" } else { "accept" });

    let rebuilt = site.machine().with_key();
    rebuilt.enroll(&site.server.token("--public"), "--id web1").fails(75);
    announced("held", rebuilt.fingerprint());
    rebuilt.enroll(&site.server.grant("web1"), "").outcome("replaced");
    announced("replaced", rebuilt.fingerprint());

    site.server.run("retire web1").succeeds();
    announced("retired", rebuilt.fingerprint());
    bus.wait_for("salt/key", |data| data["id"] == "web1" && data["act"] == "delete");
}

on_salt!(a_bus_on_tcp_is_heard_too: V3006, V3008);
fn a_bus_on_tcp_is_heard_too(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt);
    master.configure("ipc_mode: tcp");
    for option in ["pub_port", "pull_port", "publish_pull", "workers"] {
        master.configure(&format!("tcp_master_{option}: {}", free_port()));
    }
    let site = Site::around(master.started(), "ping-interval = 'never'");
    let mut machine = site.agentless("web1");
    machine.minion.sign_in();
    wait_until("a job to count", || {
        site.master.answers_ping("web1") && site.server.last_seen("web1").is_some()
    });
}
