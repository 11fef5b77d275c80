//! Files that never answer. A named pipe stands for a dead mount.

use std::path::Path;

use saltward_tests::{Master, Salt, Sandbox, Server, Site, files, run};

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
