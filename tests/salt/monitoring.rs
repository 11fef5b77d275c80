//! Metrics, health, logs and colour.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use saltward_tests::{Folder, Process, Site, files, free_port, run, wait_for, wait_until};
use serde_json::Value;

/// The body of a reply, which must be a 200.
#[track_caller]
pub fn get(port: u16, path: &str) -> String {
    let mut stream = wait_for("the metrics port", || TcpStream::connect(("127.0.0.1", port)).ok());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    assert_eq!(head.split(' ').nth(1), Some("200"), "{reply}");
    body.to_owned()
}

fn site_with_metrics() -> (Site, u16) {
    let port = free_port();
    (Site::offline(&format!("metrics-listen = '127.0.0.1:{port}'")), port)
}

#[test]
fn metrics_count_keys_by_state() {
    let (site, port) = site_with_metrics();
    let count = |state: &str| {
        let name = format!("saltward_keys{{state=\"{state}\"}} ");
        get(port, "/metrics").lines().find_map(|line| line.strip_prefix(&name)?.parse::<f64>().ok())
    };
    let mut machine = site.heartbeating("web1", "default");
    site.master.place(Folder::Pending, "web2", &site.key().public);
    wait_until("one alive and one pending", || (count("alive"), count("pending")) == (Some(1.0), Some(1.0)));
    machine.kill_agent();
    wait_until("none alive and one silent", || (count("alive"), count("silent")) == (Some(0.0), Some(1.0)));
    get(port, "/health");
}

#[test]
fn the_example_alerts_use_only_metrics_that_exist() {
    let (site, port) = site_with_metrics();
    // A metric with labels appears only once it has a value.
    site.enrolled("web1", "default");
    site.server.run("pause").succeeds();
    let metrics = get(port, "/metrics");
    assert!(metrics.lines().all(|line| line.starts_with('#') || line.starts_with("saltward_")), "{metrics}");

    let rules =
        files::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/prometheus/alerts.yml"));
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let used: Vec<_> = words.filter(|word| word.starts_with("saltward_")).collect();
    assert!(!used.is_empty());
    for name in used {
        assert!(metrics.contains(name.trim_end_matches("_total")), "no metric {name} in\n{metrics}");
    }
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
