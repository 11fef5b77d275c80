//! Rotating the deployment's TLS key.

use saltward_tests::{files, wait_until};
use serde_json::json;

use crate::pair::Pair;

#[test]
fn the_tls_key_is_rotated_without_locking_out_an_agent_or_a_token() {
    let Some(mut pair) = Pair::offline("") else { return };
    let (_running, mut off) = (pair.a.heartbeating("running", "default"), pair.a.enrolled("off", "default"));
    let (old_grant, old_public) = (pair.a.server.grant("late"), pair.a.server.token("--public"));
    let copy_to_b = |pair: &Pair| {
        files::write(&pair.b.server.identity_file(), &files::read(&pair.a.server.identity_file()))
    };
    let reliance = |pair: &Pair| pair.a.server.json("identity show")["reliance"].clone();

    let pins = pair.a.server.json("identity rotate")["pins"].clone();
    assert_eq!((pins.as_array().unwrap().len(), &pair.a.server.json("identity rotate")["pins"]), (2, &pins));
    assert_eq!(reliance(&pair)["masters"], json!([pair.name_of_b()]));
    copy_to_b(&pair);
    wait_until("only the machine that is off to be left", || {
        let reliance = reliance(&pair);
        (&reliance["masters"], &reliance["agents"]) == (&json!([]), &json!(["off"]))
    });
    pair.a.server.run("identity drop-old").fails(77).says("(off)").says("1 token");

    // Both know only the old key.
    let mut late = pair.a.machine().with_key();
    late.enroll(&old_grant, "").outcome("accepted");
    off.start_agent();
    wait_until("the agent to have stored the new pin", || {
        files::read(&off.state_dir().join("state.json")).contains(pins[0].as_str().unwrap())
    });
    let new_grant = pair.a.server.grant("new");
    assert_eq!(pair.a.server.json("identity drop-old")["pins"], json!([pins[0]]));
    copy_to_b(&pair);

    pair.a.server.stop();
    pair.b.server.stop();
    pair.b.server.start();
    late.start_agent();
    ["running", "off", "late"].iter().for_each(|id| pair.b.server.wait_for_heartbeats(id, 2));
    pair.b.machine().with_key().enroll(&new_grant, "").outcome("accepted");
    pair.a.server.start();
    pair.b.machine().with_key().enroll(&old_public, "--id stranded").fails(77).says("pins");
}
