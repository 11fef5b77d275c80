//! Minions that Salt has already locked out, or is about to.

use saltward_tests::{Folder, Salt, Site, files, strings, wait_for, wait_until};

on_salt!(a_locked_out_minion_is_explained_approved_and_restarted: V3006, V3008);
fn a_locked_out_minion_is_explained_approved_and_restarted(salt: Salt) {
    let site = Site::live(salt, "");
    let old = site.agentless("web1").fingerprint();
    let mut rebuilt = site.machine().with_key();
    let new = rebuilt.fingerprint();
    rebuilt.minion.configure("id: web1");
    rebuilt.minion.start();
    wait_until("the denied minion to exit", || rebuilt.minion.has_exited());
    assert_eq!(site.master.fingerprint(Folder::Denied, "web1"), Some(new.clone()));

    assert_eq!(site.server.wait_for_problem("locked-out")["ids"][0], "web1");
    rebuilt.enroll(&site.server.token("--public"), "").fails(75);
    rebuilt.start_agent();
    let shown = site.server.run("show web1").says(&old).says(&new).stdout;
    assert!(shown.lines().count() <= 40, "more than one screen");

    let advice = shown.split_once("saltward approve web1 --fingerprint ").expect("the command").1;
    let prefix = advice.split(|c: char| !c.is_ascii_hexdigit() && c != ':').next().unwrap();
    site.server.run(&format!("approve web1 --fingerprint {prefix}")).succeeds();
    site.assert_accepts("web1", &rebuilt);
    site.master.wait_for_ping("web1");
    assert_eq!(rebuilt.minion.restarts(), 1);
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
}

#[test]
fn a_failed_first_install_is_replaced_by_other_hardware() {
    let site = Site::offline("");
    let failed = site.enrolled("web1", "default");
    let second = site.machine();
    second.enroll(&site.server.grant("web1"), "").outcome("replaced");
    site.assert_accepts("web1", &second);

    failed.enroll(&site.server.token("--match web*"), "").fails(75);
    site.assert_accepts("web1", &second);
}

#[test]
fn enrolment_clears_the_pending_and_denied_files_of_its_id_only() {
    let site = Site::offline("");
    for (folder, id) in [(Folder::Pending, "web1"), (Folder::Denied, "web1"), (Folder::Pending, "web10")] {
        site.master.place(folder, id, &site.key().public);
    }
    site.enrolled("web1", "default");
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    assert_eq!(site.master.ids(Folder::Pending), ["web10"]);
    assert_eq!(site.master.ids(Folder::Denied), [""; 0]);
}

on_salt!(a_minion_that_started_before_its_config_gets_the_right_id: V3006, V3008);
fn a_minion_that_started_before_its_config_gets_the_right_id(salt: Salt) {
    let site = Site::live(salt, "");
    let mut machine = site.machine();
    machine.minion.start();
    let host_name = wait_for("a pending key", || {
        let mut ids = site.master.ids(Folder::Pending).into_iter();
        // Salt 3008 stages a key in the same folder.
        ids.find(|id| !id.starts_with("tmp"))
    });

    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    site.master.wait_for_ping("web1");
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);

    let findings = site.server.run("doctor --json").exits(1).json();
    assert_eq!(strings(&findings, "code"), ["stray-hostname-key"]);
    assert!(findings[0]["ids"].as_array().unwrap().contains(&host_name.into()), "{findings}");
}

on_salt!(enroll_mends_a_minion_whose_master_was_rebuilt: V3006, V3008);
fn enroll_mends_a_minion_whose_master_was_rebuilt(salt: Salt) {
    let mut site = Site::live(salt, "");
    let mut machine = site.enrolled("web1", "default");
    machine.minion.sign_in();
    machine.run("status").succeeds();

    site.master.stop();
    let pki_dir = site.master.pki_dir();
    for path in files::names(&pki_dir).iter().map(|name| pki_dir.join(name)).filter(|path| !path.is_dir()) {
        files::remove(&path);
    }
    site.master.start();
    wait_until("the agent's diagnosis", || {
        strings(&machine.run("status --json").json()["problems"], "code")
            .contains(&"master-key-changed".into())
    });
    machine.run("status").exits(1).says("enroll");

    machine.enroll(&site.server.token("--public"), "").succeeds();
    assert_eq!(
        files::read(&machine.minion.pki_dir().join("minion_master.pub")),
        files::read(&pki_dir.join("master.pub")),
    );
    assert_eq!(machine.minion.restarts(), 1);
    site.master.wait_for_ping("web1");
    machine.run("status").succeeds();
}
