//! The notice that a machine is shutting down. The provisioners' scenarios have it under real systemd.

use saltward_tests::{Site, UNHURRIED, wait_until};

#[test]
fn a_notice_outlasts_a_restart_of_the_server_and_ends_when_the_machine_is_back() {
    let mut site = Site::offline(UNHURRIED);
    let mut machine = site.heartbeating("web1", "web");
    machine.kill_agent();
    machine.run("announce-shutdown").succeeds();
    site.server.stop();
    site.server.start();
    assert_eq!(
        (&site.server.row("web1")["state"], site.server.has_flag("web1", "shut-down")),
        (&"silent".into(), true)
    );

    machine.start_agent();
    site.server.wait_for_state("web1", "alive");
    assert!(!site.server.has_flag("web1", "shut-down"));
}

#[test]
fn a_copy_of_a_live_machine_cannot_say_it_for_the_original() {
    let site = Site::offline(UNHURRIED);
    let original = site.heartbeating("web1", "web");
    site.machine().copied_from(&original).run("announce-shutdown").succeeds().says("not noted");
    assert!(!site.server.has_flag("web1", "shut-down"));

    site.machine().with_key().enroll(&site.server.grant("web1"), "").outcome("replaced");
    wait_until("the old key to be refused", || original.run("announce-shutdown").code == Some(77));
    assert!(!site.server.has_flag("web1", "shut-down"));
}
