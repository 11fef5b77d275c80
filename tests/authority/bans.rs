//! A ban holds beside autosign, and beside a reactor that accepts keys.

use saltward_tests::{Folder, Machine, Salt, Site, wait_until};

use crate::fleet::{AUTOSIGNED, assert_stays_out, claimant, gets_pillar, has_file, shared_site};

/// A machine that has got in by autosign.
#[track_caller]
fn autosigned(site: &Site, id: &str) -> Machine {
    let machine = claimant(site, id);
    machine.minion.configure(AUTOSIGNED);
    assert!(gets_pillar(&machine, id));
    site.server.wait_for_state(id, "unmanaged");
    machine
}

on_salt!(a_ban_holds_beside_autosign_until_it_is_lifted: V3006, V3008);
fn a_ban_holds_beside_autosign_until_it_is_lifted(salt: Salt) {
    let site = shared_site(salt);
    let bus = site.master.bus();
    let machine = autosigned(site, "signed");
    site.server.run("ban signed").succeeds();

    assert_stays_out(site, &machine, "signed");
    machine.minion.install_key(&site.key());
    assert!(!gets_pillar(&machine, "signed"), "a new key got the banned id");
    wait_until("all four sign-ins to be on the bus", || bus.sign_ins("signed").len() >= 4);
    assert!(bus.sign_ins("signed").ends_with(&["reject"; 3].map(String::from)));

    site.server.run("unban signed").succeeds();
    assert!(!has_file(site, Folder::Rejected, "signed"));
    assert!(gets_pillar(&machine, "signed"));
}

on_salt!(a_ban_holds_beside_a_reactor_that_accepts: V3006, V3008);
fn a_ban_holds_beside_a_reactor_that_accepts(salt: Salt) {
    let site = shared_site(salt);
    let machine = claimant(site, "reacted");
    wait_until("the reactor to let it in", || gets_pillar(&machine, "reacted"));
    site.server.wait_for_state("reacted", "unmanaged");
    site.server.run("ban reacted").succeeds();

    let bus = site.master.bus();
    assert_stays_out(site, &machine, "reacted");
    // A pending key would be accepted for a moment, which is enough for a minion that keeps trying.
    wait_until("both sign-ins to be on the bus", || bus.sign_ins("reacted").len() >= 2);
    assert_eq!(bus.sign_ins("reacted"), ["reject"; 2]);
    assert_eq!(site.master.accepted("reacted"), None);
}

on_salt!(a_ban_of_one_key_holds_beside_autosign_and_gives_way_to_a_grant: V3006, V3008);
fn a_ban_of_one_key_holds_beside_autosign_and_gives_way_to_a_grant(salt: Salt) {
    let site = shared_site(salt);
    let stolen = autosigned(site, "stolen");
    site.server.run(&format!("ban stolen --fingerprint {}", stolen.fingerprint())).succeeds();
    assert!(!gets_pillar(&stolen, "stolen"), "autosign let the banned key back in");
    assert!(has_file(site, Folder::Rejected, "stolen"));

    let successor = site.machine().with_key();
    successor.enroll(&site.server.grant("stolen"), "").outcome("accepted");
    assert!(!has_file(site, Folder::Rejected, "stolen"));
    assert!(!gets_pillar(&stolen, "stolen"));
    assert!(gets_pillar(&successor, "stolen"));

    // With the id free again, autosign may take the banned key once. That brings the rejected file back.
    site.server.run("retire stolen --yes").succeeds();
    stolen.minion.pillar();
    wait_until("the rejected file to be back", || has_file(site, Folder::Rejected, "stolen"));
    assert!(!gets_pillar(&stolen, "stolen"), "the ban ended with the successor");

    site.server.run(&format!("unban stolen --fingerprint {}", stolen.fingerprint())).succeeds();
    assert!(gets_pillar(&stolen, "stolen"));
}

on_salt!(a_rejection_by_salt_key_does_not_give_way_to_a_grant: V3006, V3008);
fn a_rejection_by_salt_key_does_not_give_way_to_a_grant(salt: Salt) {
    let site = shared_site(salt);
    let rejected = site.key();
    site.master.place(Folder::Pending, "unwanted", &rejected.public);
    site.master.run("salt-key -y -r unwanted").succeeds();
    site.server.wait_for_state("unwanted", "rejected");

    let successor = claimant(site, "unwanted");
    successor.enroll(&site.server.grant("unwanted"), "").fails(77).says("rejected");
    assert_eq!(site.master.fingerprint(Folder::Rejected, "unwanted"), Some(rejected.fingerprint()));
    assert!(!gets_pillar(&successor, "unwanted"));

    // Nor does a ban make the operator's file saltward's own.
    site.server.run("ban unwanted").succeeds();
    site.server.run("unban unwanted").succeeds();
    assert_eq!(site.master.fingerprint(Folder::Rejected, "unwanted"), Some(rejected.fingerprint()));
}
