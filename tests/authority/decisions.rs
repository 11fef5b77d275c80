//! A decline, a revocation, a removal and a choice of pool are not undone in passing.

use saltward_tests::{Folder, Page, Salt, Site, Tpm, files, strings, wait_until};
use serde_json::json;

use crate::fleet::{claimant, gets_pillar, own_site, rows, shared_site};

on_salt!(a_declined_minion_that_keeps_asking_stays_out_until_unban: V3006, V3008);
fn a_declined_minion_that_keeps_asking_stays_out_until_unban(salt: Salt) {
    let site = shared_site(salt);
    let bus = site.master.bus();
    let mut machine = claimant(site, "declined");
    machine.minion.configure("rejected_retry: True");
    machine.minion.start();
    site.server.wait_for_state("declined", "pending");
    let page = Page::signed_in(&site.server, &site.server.operator("carol", "admin"));
    let open_page = page.get("/approvals?q=declined");
    let button = open_page.after(r#"class="decision" method="post" action=""#).expect("an Approve button");

    site.server.run("decline declined").succeeds();
    let tries = bus.sign_ins("declined").len();
    wait_until("the minion to ask again", || bus.sign_ins("declined").len() > tries + 1);

    site.server.run("approve --match declin* --yes");
    assert_eq!(site.master.accepted("declined"), None, "approve --match let it in");
    let reply = page.post(&button, &[]);
    assert_eq!(site.master.accepted("declined"), None, "the open page let it in");
    assert!(reply.text.contains("has been declined"), "{}", reply.text);
    for command in ["approve", "restore"] {
        let line = format!("{command} declined --yes --fingerprint {}", machine.fingerprint());
        site.server.run(&line).fails(77).says("error[declined]");
    }

    assert_eq!(strings(&json!(rows(site, "declined")), "state"), ["declined"]);
    assert_eq!(strings(&site.server.json("show declined")["keys"], "state"), ["declined"]);
    assert!(site.server.status()["counts"]["declined"].as_u64() >= Some(1));
    machine.minion.stop();
    assert!(!bus.sign_ins("declined").contains(&"accept".to_owned()));

    site.server.run("unban declined").succeeds();
    assert!(!gets_pillar(&machine, "declined"), "unban approves nothing");
    site.server.run("approve declined").succeeds();
    assert!(gets_pillar(&machine, "declined"));
}

#[test]
fn revoking_a_token_ends_the_tpm_bindings_that_it_vouched_for_and_no_others() {
    let site = shared_site(Salt::V3008);
    let Some(revoked_tpm) = Tpm::start(&site.master.sandbox) else { return };
    let Some(kept_tpm) = Tpm::start(&site.master.sandbox) else { return };
    let revoked = site.server.json("token create --match tpm-* --pool brief");
    let revoked_token = revoked["token"].as_str().unwrap();
    let kept_token = site.server.token("--match tpm-* --pool brief");
    revoked_tpm.fit(claimant(site, "tpm-revoked")).enroll(revoked_token, "").outcome("accepted");
    kept_tpm.fit(claimant(site, "tpm-kept")).enroll(&kept_token, "").outcome("accepted");

    site.server.run(&format!("token revoke {}", revoked["token_id"])).succeeds();
    site.server.wait_for_state("tpm-revoked", "retired");
    site.server.wait_for_state("tpm-kept", "retired");

    let public = site.server.token("--public");
    let returning = revoked_tpm.fit(claimant(site, "tpm-revoked"));
    let with_the_old_token = returning.enroll(revoked_token, "--wait 0s");
    let with_no_secret = returning.enroll(&public, "--wait 0s");
    assert!(!gets_pillar(&returning, "tpm-revoked"), "the TPM let a new key in");
    with_the_old_token.fails(77).says("revoked");
    with_no_secret.fails(75).says("no secret");

    let mut kept = kept_tpm.fit(claimant(site, "tpm-kept"));
    kept.enroll(&public, "").outcome("accepted");
    kept.start_agent();
    assert!(gets_pillar(&kept, "tpm-kept"));
}

on_salt!(removing_a_live_minions_key_file_cuts_it_off: V3006, V3008);
fn removing_a_live_minions_key_file_cuts_it_off(salt: Salt) {
    let site = own_site(salt, "");
    let bus = site.master.bus();
    let mut machine = site.agentless("web1");
    machine.minion.start();
    // This uses up the hour's one ordinary AES rotation.
    site.enrolled("web0", "default").run("leave").succeeds();
    wait_until("the first rotation", || bus.aes_rotations() == 1);
    site.server.wait_for_no_rotation_owed();
    site.master.wait_for_ping("web1");
    site.agentless("bystander");

    files::remove(&site.master.folder(Folder::Accepted).join("web1"));
    site.server.wait_for_event("web1", "revoked");
    wait_until("a rotation for the removal", || bus.aes_rotations() == 2);

    // The minion cannot read this job, so it signs in again.
    site.master.run("salt --async * cmd.run 'touch $MACHINE_ROOT/ran'").succeeds();
    bus.wait_for("salt/auth", |event| event["id"] == "web1" && event["act"] == "pend");
    assert!(!machine.root.join("ran").exists());
}

#[test]
fn a_rebuild_keeps_its_pool_unless_the_grant_names_another() {
    let site = Site::offline("");
    site.enrolled("web1", "web");
    for (arguments, pool) in [("", "web"), ("--pool db", "db"), ("--pool default", "default")] {
        let grant = site.server.token(&format!("--id web1 {arguments}"));
        site.machine().with_key().enroll(&grant, "").outcome("replaced");
        assert_eq!(site.server.row("web1")["pool"], pool, "after a grant with {arguments:?}");
    }

    site.machine().with_key().enroll(&site.server.grant("new"), "").outcome("accepted");
    assert_eq!(site.server.row("new")["pool"], "default");
}
