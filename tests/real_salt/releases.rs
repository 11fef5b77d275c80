//! Releases of one series differ in how they frame events, and in their word for an acceptance.

use saltward_tests::{Master, Salt, Sandbox, Server, Site, files, on_salt, wait_until};

use crate::scenario::{self, Reactor};

on_salt!(a_machine_lives_its_life: V3006_0, V3006_30, V3007_0, V3007_17, V3008_0, V3008_7);
fn a_machine_lives_its_life(salt: Salt) {
    scenario::run(salt);
}

on_salt!(reactors_hear_an_acceptance_as_they_do_from_salt_key: V3006_9, V3007_1);
fn reactors_hear_an_acceptance_as_they_do_from_salt_key(salt: Salt) {
    let master = Master::new(&Sandbox::default(), salt);
    let reactor = Reactor::on(&master);
    let master = master.started();
    let accept = reactor.word_of_salt_key(&master, "db1");

    let site = Site::around(master, "ping-interval = 'never'");
    site.enrolled("web1", "default");
    wait_until("the reactor to hear of web1", || reactor.acts("web1") == [accept.as_str()]);
    assert_eq!(site.master.errors_about_events(), [""; 0]);
    assert_eq!(site.server.status()["salt_untested"], false);
}

#[test]
fn events_reach_a_master_that_has_not_been_restarted_since_salt_was_upgraded() {
    let master = Master::new(&Sandbox::default(), Salt::V3006_9).started();
    let bus = master.bus();
    let upgraded = Salt::V3006_30.venv().join("bin");
    let site = Site::around(master, &format!("salt-bin-dir = {upgraded:?}\nping-interval = 'never'"));
    site.enrolled("web1", "default");
    site.enrolled("web2", "default");

    bus.wait_for("salt/key", |event| event["id"] == "web2");
    assert_eq!(strings_of(bus.events("salt/key")), ["web1", "web2"]);
    assert_eq!(site.server.status()["salt_version"], "3006.9");
}

fn strings_of(events: Vec<serde_json::Value>) -> Vec<String> {
    saltward_tests::strings(&events.into(), "id")
}

#[test]
fn status_says_when_salt_is_newer_than_any_that_was_tested() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3008_7);
    let version_file = master.with_own_salt().join("_version.txt");
    files::remove(&version_file);
    files::write(&version_file, "3008.8");
    master.start();
    let mut server = Server::new(&master, "");
    server.start();

    server
        .run("status")
        .succeeds()
        .says("3008.8, which is newer than any Salt that this saltward was tested with");
    assert_eq!(server.status()["salt_untested"], true);
}
