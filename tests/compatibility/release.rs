//! An earlier release's own programs, each with the other program of this version. See `README.md` beside this.

use std::path::PathBuf;

use saltward_tests::{Machine, Master, Metrics, Salt, Sandbox, Server, Site, program, wait_until};

fn old(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SALTWARD_OLD_BIN_DIR").expect("a run by `make test-release`")).join(name)
}

/// Takes `web1` through a rebuild, a new key and a crash of the server. Returns its working machine.
fn live_through(site: &mut Site, agent: &PathBuf) -> Machine {
    let build = |outcome| {
        let mut machine = site.machine().with_key();
        machine.program.clone_from(agent);
        machine.enroll(&site.server.grant("web1"), "").outcome(outcome);
        machine.start_agent();
        site.server.wait_for_heartbeats("web1", 3);
        machine
    };
    drop(build("accepted"));
    site.server.wait_for_state("web1", "silent");
    let mut machine = build("replaced");
    machine.run("rotate").succeeds();
    machine.minion.sign_in();
    site.master.wait_for_ping("web1");
    site.server.kill();
    site.server.start();
    site.server.wait_for_heartbeats("web1", 3);
    site.assert_accepts("web1", &machine);
    machine
}

fn site_of(server_program: PathBuf, metrics: &Metrics) -> Site {
    let master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let mut server = Server::new(&master, &metrics.setting());
    server.program = server_program;
    server.start();
    Site { server, master }
}

#[test]
fn an_old_agent_works_with_this_server_and_so_does_its_upgrade() {
    let metrics = Metrics::default();
    let mut site = site_of(program("saltward"), &metrics);
    let mut machine = live_through(&mut site, &old("saltward-agent"));

    machine.program = program("saltward-agent");
    machine.kill_agent();
    let before = metrics.datagram_heartbeats();
    machine.start_agent();
    wait_until("heartbeats by datagram", || metrics.datagram_heartbeats() > before + 1);
    site.assert_accepts("web1", &machine);
}

#[test]
fn this_agent_works_with_an_old_server_and_takes_to_datagrams_once_that_is_upgraded() {
    let metrics = Metrics::default();
    let mut site = site_of(old("saltward"), &metrics);
    let machine = live_through(&mut site, &program("saltward-agent"));
    site.server.stop();
    site.server.program = program("saltward");
    site.server.start();
    wait_until("heartbeats by datagram", || metrics.datagram_heartbeats() > 1);
    machine.run("leave").succeeds();
    assert_eq!(site.master.accepted("web1"), None);
}
