//! A master that does not run as root.

use std::os::unix::fs::MetadataExt;

use nix::unistd::User;
use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files, is_root, run, skip, wait_until};

fn unprivileged_master() -> Master {
    Master::unprivileged(&Sandbox::default(), Salt::V3008).with_folders()
}

#[test]
fn a_server_run_as_root_gives_its_files_to_the_masters_user() {
    if !is_root() {
        return skip("it needs root");
    }
    let master = unprivileged_master();
    let mut server = Server::new(&master, "");
    server.user = User::from_name("root").unwrap().unwrap();
    server.start();
    let site = Site { server, master };

    site.enrolled("web1", "default");
    let file = site.master.folder(Folder::Accepted).join("web1").metadata().unwrap();
    assert_eq!((file.uid(), file.gid()), (site.master.user.uid.as_raw(), site.master.user.gid.as_raw()));
}

#[test]
fn salts_commands_do_not_give_dev_null_to_the_masters_user() {
    if !is_root() {
        return skip("it needs root");
    }
    let master = unprivileged_master().started();
    let mut server = Server::new(&master, "");
    server.user = User::from_name("root").unwrap().unwrap();
    // In a mount namespace of its own, so that a failure leaves this host's alone.
    let (null, serve) = (master.sandbox.path("null"), server.serve_command());
    files::write(&null, "");
    files::set_mode(&null, 0o666);
    let bus = master.bus();
    master.place(Folder::Accepted, "web1", &master.sandbox.key().public);
    let mut apart = master.sandbox.command("unshare");
    apart.args(["--mount", "sh", "-c", r#"mount --bind "$0" /dev/null && exec "$@""#]).arg(&null);
    server.start_as(apart.arg(serve.get_program()).args(serve.get_args()));

    wait_until("salt to have sent the routine ping", || !bus.jobs().is_empty());
    assert_eq!(null.metadata().unwrap().uid(), 0);
}

#[test]
fn a_folder_that_cannot_be_written_is_named_at_start_with_the_user() {
    let master = unprivileged_master();
    let server = Server::new(&master, "");
    for dir in [master.cache_dir(), master.folder(Folder::Accepted)] {
        files::set_mode(&dir, 0o555);
        run(&mut server.serve_command()).fails(78).says(dir.to_str().unwrap()).says(&master.user.name);
        files::set_mode(&dir, 0o755);
    }
}

#[test]
fn a_missing_key_store_is_named_at_start_and_not_made() {
    let master = Master::new(&Sandbox::default(), Salt::V3008);
    let serve = run(&mut Server::new(&master, "").serve_command());
    serve.fails(78).says(master.pki_dir().to_str().unwrap()).says(&master.user.name);
    assert!(!master.pki_dir().exists());
}

#[test]
fn the_server_has_no_need_to_read_the_masters_private_key() {
    let master = unprivileged_master();
    files::set_mode(&master.pki_dir().join("master.pem"), 0);
    let site = Site::around(master, "");
    let machine = site.enrolled("web1", "default");
    site.assert_accepts("web1", &machine);
}
