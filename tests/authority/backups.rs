//! A registry that comes from a backup lets nobody in on its old knowledge, until `resume`.

use saltward_tests::{Folder, Salt, Site, Tpm, files, wait_until};

use crate::fleet::{assert_stays_out, claimant, gets_pillar, own_site, prune};

#[test]
fn a_backup_reinstates_no_pruned_key_until_resume() {
    let mut site = own_site(Salt::V3008, "ping-interval = 'never'");
    site.agentless("bystander");
    let [deleted, kept] = ["laptop-deleted", "laptop-kept"].map(|id| site.agentless(id));
    prune(&site, "laptop-*", &["laptop-deleted", "laptop-kept"]);
    site.server.run("backup backup.db").succeeds();
    wait_until("the laptop to be back", || gets_pillar(&deleted, "laptop-deleted"));
    site.master.run("salt-key -y -d laptop-deleted").succeeds();
    site.server.wait_for_event("laptop-deleted", "revoked");

    site.restore_backup();
    assert_stays_out(&site, &deleted, "laptop-deleted");
    assert_stays_out(&site, &kept, "laptop-kept");
    site.server.run("status").exits(1).says("backup").says("saltward resume");

    site.server.run("resume --dry-run").succeeds().says("laptop-deleted").says("laptop-kept");
    site.server.run("ban laptop-deleted").succeeds();
    site.server.run("resume").succeeds().says("laptop-kept");
    wait_until("the other laptop to be back", || gets_pillar(&kept, "laptop-kept"));
    assert!(!gets_pillar(&deleted, "laptop-deleted"));
}

#[test]
fn a_backups_tokens_give_a_hold_until_resume_and_newer_ones_work_at_once() {
    let mut site = Site::offline("");
    let grant = site.server.json("token create --id db1");
    let pool_token = site.server.json("token create --match web* --pool web");
    site.server.run("backup backup.db").succeeds();
    site.restore_backup();

    let old = [("db1", &grant), ("web1", &pool_token)].map(|(id, token)| (claimant(&site, id), token));
    for (machine, token) in &old {
        machine.enroll(token["token"].as_str().unwrap(), "").fails(75).says("backup");
    }
    assert_eq!(site.server.ids("--state held"), ["db1", "web1"]);
    claimant(&site, "db2").enroll(&site.server.grant("db2"), "").outcome("accepted");
    claimant(&site, "web2").enroll(&site.server.token("--match web* --pool web"), "").outcome("accepted");

    // A restart is no `resume`.
    site.server.stop();
    site.server.start();
    claimant(&site, "web3").enroll(pool_token["token"].as_str().unwrap(), "").fails(75);
    assert_eq!(site.master.ids(Folder::Accepted), ["db2", "web2"]);

    let resumed = site.server.run("resume").succeeds();
    for (machine, token) in &old {
        assert!(resumed.mentions(token["token_id"].as_str().unwrap()), "{token}\n{resumed}");
        machine.enroll(token["token"].as_str().unwrap(), "").outcome("accepted");
    }
}

#[test]
fn a_backups_tpm_binding_gives_a_hold_until_resume() {
    let mut site = Site::offline("");
    let Some(tpm) = Tpm::start(&site.master.sandbox) else { return };
    let machine = tpm.fit(claimant(&site, "rack1"));
    let hash = machine.run("tpm-id").succeeds().stdout;
    site.server.run(&format!("tpm register rack1 {hash}")).succeeds();
    site.server.run("backup backup.db").succeeds();
    site.restore_backup();

    let public = site.server.token("--public");
    machine.enroll(&public, "").fails(75).says("backup");
    assert_eq!(site.master.accepted("rack1"), None);
    site.server.run("resume").succeeds().says("rack1");
    machine.enroll(&public, "").outcome("accepted");
}

#[test]
fn a_backups_credentials_can_keep_machines_out_but_change_nothing_else_until_resume() {
    let mut site = Site::offline("");
    let admin = site.server.operator("alice", "admin");
    let provisioner = site.master.sandbox.path("provisioner.credential");
    files::write(&provisioner, &site.server.token("--match web* --provisioner"));
    let report = site.master.sandbox.path("report.json");
    files::write(&report, r#"{"scope": "lab", "machines": []}"#);
    site.master.place(Folder::Pending, "web1", &site.key().public);
    site.server.run("backup backup.db").succeeds();
    site.restore_backup();

    let report = report.display();
    let as_admin = ["approve web1", "token create --id web2", &format!("inventory report a {report}")];
    let as_provisioner = ["grant web3", &format!("inventory b {report}")]
        .map(|line| format!("{line} --wait 0s --credential-file {}", provisioner.display()));
    for line in as_admin.iter().chain(&["resume"]) {
        site.server.run_with(&admin, line).fails(75).says("from-backup");
    }
    for line in &as_provisioner {
        site.machine().run(line).fails(75).says("from-backup");
    }
    assert_eq!(site.master.accepted("web1"), None);
    site.server.run_with(&admin, "ban web9").succeeds();

    site.server.run("resume").succeeds();
    for line in as_admin {
        site.server.run_with(&admin, line).succeeds();
    }
    for line in &as_provisioner {
        site.machine().run(line).succeeds();
    }
}
