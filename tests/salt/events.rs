//! What reactors see on the master's event bus.

use saltward_tests::{Salt, Site};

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
