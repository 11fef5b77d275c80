//! What an operator has decided is not undone in passing.

use saltward_tests::{Folder, Site, files};

#[test]
fn a_key_that_is_removed_and_at_once_placed_anew_stands() {
    let site = Site::offline("");
    let (_web1, chosen) = (site.heartbeating("web1", "default"), site.key());
    files::remove(&site.master.folder(Folder::Accepted).join("web1"));
    site.master.place(Folder::Accepted, "web1", &chosen.public);
    site.server.wait_for_state("web1", "unmanaged");
    assert_eq!(site.master.accepted("web1"), Some(chosen.fingerprint()));
}

#[test]
fn approving_by_glob_leaves_out_a_key_that_was_deleted() {
    let site = Site::offline("");
    let _web1 = site.heartbeating("web1", "default");
    files::remove(&site.master.folder(Folder::Accepted).join("web1"));
    site.master.place(Folder::Pending, "web2", &site.key().public);
    site.server.wait_for_state("web1", "held");

    site.server.run("approve --match web*").succeeds().says("saltward approve web1");
    assert_eq!(site.master.ids(Folder::Accepted), ["web2"]);
}

#[test]
fn a_machines_token_does_not_undo_a_move_to_another_pool() {
    let site = Site::offline("");
    let (machine, token) = (site.machine().with_key(), site.server.token("--match web* --pool web"));
    machine.enroll(&token, "--id web1").outcome("accepted");
    site.server.run("pool set default web1").succeeds();
    machine.enroll(&token, "").outcome("unchanged");
    assert_eq!(site.server.row("web1")["pool"], "default");
}

#[test]
fn a_grant_that_names_no_pool_follows_its_id_to_another() {
    let site = Site::offline("");
    site.enrolled("web1", "web");
    let grant = site.server.token("--id web1");
    site.server.run("pool set shop web1").succeeds();
    site.machine().with_key().enroll(&grant, "").outcome("replaced");
    assert_eq!(site.server.row("web1")["pool"], "shop");
}
