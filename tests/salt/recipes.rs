//! The recipes of the operator's guide.

use saltward_tests::{Folder, Salt, Site, files, wait_until};

#[test]
fn renaming_a_minion() {
    let site = Site::live(Salt::V3008, "");
    let machine = site.working("web1", "web");
    let token = site.master.sandbox.path("shop1.token");

    files::write(&token, &site.server.token("--id shop1 --pool web"));
    machine.run(&format!("enroll --token-file {}", token.display())).succeeds();
    machine.run("verify --wait 3m").succeeds();
    site.server.run("retire web1 --yes --reason 'renamed to shop1'").succeeds();

    site.master.wait_for_ping("shop1");
    assert_eq!(Folder::ALL.map(|folder| site.master.ids(folder).join(" ")), ["shop1", "", "", ""]);
    site.server.wait_for_heartbeats("shop1", 2);
    assert_eq!(site.server.row("shop1")["pool"], "web");
}

#[test]
fn moving_to_a_new_master() {
    let mut old = Site::live(Salt::V3006, "");
    let (machine, grant) = (old.working("web1", "web"), old.server.grant("web2"));
    old.server.run("ban stolen").succeeds();
    let new = old.move_to_new_host(Salt::V3008, |old, new| {
        let address = format!("127.0.0.1:{}", new.server.port);
        old.server.stop();
        let mut serve = old.server.serve_command();
        old.server.start_as(serve.args(["--advertise", &address]));
        wait_until("the agent to learn the address", || machine.run("status").mentions(&address));
    });

    new.master.wait_for_ping("web1");
    new.server.wait_for_heartbeats("web1", 2);
    assert_eq!(
        (&new.server.row("web1")["pool"], new.server.ids("--state banned")),
        (&"web".into(), vec!["stolen".into()])
    );
    assert_eq!((machine.minion.restarts(), new.server.problem("keys-vanished")), (0, None));
    // A token names only the addresses of its own time.
    new.machine().with_key().enroll(&grant, "--wait 1s").fails(69);
    new.machine().with_key().enroll(&new.server.grant("web2"), "").outcome("accepted");
}
