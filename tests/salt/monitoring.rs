//! Metrics, health, logs and colour.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use saltward_tests::{Folder, Metrics, Process, Site, files, run, wait_until};
use serde_json::Value;

fn site_with_metrics() -> (Site, Metrics) {
    let metrics = Metrics::default();
    (Site::offline(&metrics.setting()), metrics)
}

#[test]
fn metrics_count_keys_by_state() {
    let (site, port) = site_with_metrics();
    let count = |state: &str| port.value(&format!("keys{{state=\"{state}\"}}"));
    let mut machine = site.heartbeating("web1", "default");
    site.master.place(Folder::Pending, "web2", &site.key().public);
    wait_until("one alive and one pending", || (count("alive"), count("pending")) == (Some(1), Some(1)));
    machine.kill_agent();
    wait_until("none alive and one silent", || (count("alive"), count("silent")) == (Some(0), Some(1)));
    port.get("/health");
}

#[test]
fn both_daemons_can_log_json_and_neither_logs_a_token() {
    let mut site = Site::offline("");
    site.server.stop();
    files::write(&site.server.log_file(), "");
    let mut serve = site.server.serve_command();
    site.server.start_as(serve.args(["--log-format", "json"]));
    let (machine, grant) = (site.machine().with_key(), site.server.grant("web1"));
    machine.enroll(&grant, "").outcome("accepted");
    let agent = Process::daemon(&mut machine.command("run --log-format json"), &machine.agent_log());
    site.server.wait_for_heartbeats("web1", 2);
    agent.terminate().succeeds();
    site.server.stop();

    for log in [site.server.log_file(), machine.agent_log()].map(|path| files::read(&path)) {
        assert!(log.contains("web1") && !log.contains(&grant), "{log}");
        for line in log.lines() {
            assert!(
                serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()),
                "{line}"
            );
        }
    }
}

#[test]
fn colour_is_for_terminals_and_respects_no_color() {
    let site = Site::offline("");
    site.enrolled("web1", "default");
    let in_terminal = |command: &Command| {
        let parts = std::iter::once(command.get_program()).chain(command.get_args());
        let line = shlex::try_join(parts.map(|part| part.to_str().unwrap())).unwrap();
        let mut script = site.master.sandbox.command("script");
        script.args(["--quiet", "--return", "--command", &line, "/dev/null"]).env("TERM", "xterm");
        script
    };
    let coloured = |command: &mut Command| run(command).succeeds().says("web1").stdout.contains('\x1b');

    let mut list = site.server.command("list");
    assert!(coloured(&mut in_terminal(&list)));
    assert!(!coloured(in_terminal(&list).env("NO_COLOR", "1")));
    assert!(!coloured(list.env("TERM", "xterm")));
}

/// salt-cloud and Vagrant put their own lines between the pieces of output that reach them.
#[test]
fn an_error_is_written_in_one_piece_with_or_without_colour() {
    let site = Site::offline("");
    for (variable, coloured) in [("NO_COLOR", false), ("CLICOLOR_FORCE", true)] {
        let (stderr, writes) = UnixDatagram::pair().unwrap();
        let mut show = site.server.command("show web1");
        let status = show.env(variable, "1").stderr(OwnedFd::from(stderr)).status().unwrap();
        assert_eq!(status.code(), Some(1));

        let mut first = [0; 4096];
        let length = writes.recv(&mut first).unwrap();
        let first = String::from_utf8_lossy(&first[..length]);
        assert!(first.contains("error[") && first.contains("web1") && first.ends_with('\n'), "{first:?}");
        assert_eq!(first.contains('\x1b'), coloured, "{first:?}");
    }
}
