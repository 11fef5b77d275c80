//! Files that never answer. A named pipe stands for a dead mount.

use std::path::Path;

use nix::sys::signal::Signal;
use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files, public_key, run, wait_until};

fn hang(master: &Master, path: &Path) {
    files::write(path, "");
    files::remove(path);
    run(master.sandbox.command("mkfifo").arg(path)).succeeds();
}

#[test]
fn on_one_core_the_server_serves_on_reports_it_and_stops_when_told() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    let autoreject = master.config_dir().join("autoreject");
    master.configure(&format!("autoreject_file: {}", autoreject.display()));
    let mut server = Server::new(&master, "");
    let (serve, mut one_core) = (server.serve_command(), master.sandbox.command("taskset"));
    server.start_as(one_core.args(["--cpu-list", "0"]).arg(serve.get_program()).args(serve.get_args()));
    let mut site = Site { server, master };
    let (_web1, _web2) = (site.heartbeating("web1", "default"), site.enrolled("web2", "default"));

    let (master, server) = (&site.master, &site.server);
    for path in
        [autoreject, master.pki_dir().join("master.pub"), server.identity_file(), server.config_file()]
    {
        hang(master, &path);
    }
    server.reload();
    site.machine().with_key().enroll(&server.grant("web3"), "--wait 0s").fails(69).says("autoreject_file");
    server.run("ban web2").succeeds();
    assert_eq!(master.accepted("web2"), None);
    for code in ["bad-identity", "master-key"] {
        assert!(server.wait_for_problem(code)["message"].as_str().unwrap().contains("gave no answer"));
    }
    server.wait_for_heartbeats("web1", 2);
    site.server.stop();
}

#[test]
fn views_answer_while_the_writer_hangs_and_status_says_that_it_is_stuck() {
    let site = Site::offline("");
    let (_web1, server) = (site.enrolled("web1", "default"), &site.server);
    let cause = || _ = server.run("protect web1");
    server.while_the_writer_hangs(cause, || {
        assert_eq!(server.ids(""), ["web1"]);
        for view in ["show web1", "log"] {
            server.run(view).succeeds().says("web1");
        }
        for view in ["token list", "pool list", "master list"] {
            server.run(view).succeeds();
        }
        site.master.place(Folder::Accepted, "late", &public_key(1));
        server.run("show late").fails(69).says("while a write hangs");
        server.wait_for_problem("stuck");
        server.run("pause").fails(69).says("has not answered for 30s");
        assert_eq!((server.ids(""), &server.status()["counts"]["pending"]), (vec!["web1".into()], &0.into()));
    });
    wait_until("the writer to go on", || server.problem("stuck").is_none());
    server.run("ban web1").succeeds();
    assert_eq!(site.master.accepted("web1"), None);
}

#[test]
fn a_server_whose_writer_hangs_can_be_stopped() {
    let site = Site::offline("");
    let (_web1, server) = (site.enrolled("web1", "default"), &site.server);
    let cause = || _ = server.run("protect web1");
    server.while_the_writer_hangs(cause, || {
        server.signal(Signal::SIGTERM);
        // It stays a zombie until the test ends.
        let stat = format!("/proc/{}/stat", server.pid());
        wait_until("the server to end", || files::read(stat.as_ref()).contains(") Z "));
    });
    assert!(files::count(&server.log_file(), "has not answered for 30s") > 0);
}
