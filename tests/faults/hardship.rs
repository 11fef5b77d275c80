//! Whatever else goes wrong, the error is clear and enrolled agents are still served.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;

use nix::sys::signal::Signal;
use saltward_tests::{Bare, Disk, Folder, Site, Wire, files, run, wait_for};
use serde_json::json;

#[test]
fn agents_are_served_with_a_full_registry_disk_and_a_read_only_key_folder() {
    let mut site = Site::offline("");
    site.server.stop();
    let (Some(state), Some(keys)) =
        (Disk::under(&site.server.state_dir()), Disk::under(&site.master.pki_dir()))
    else {
        return;
    };
    site.server.start();
    let (web1, grant) = (site.heartbeating("web1", "default"), site.server.grant("web2"));
    state.fill();
    keys.make_read_only();

    site.machine().with_key().enroll(&grant, "").fails(1).says("read-only");
    assert!(site.server.wait_for_problem("cannot-save")["message"].as_str().unwrap().contains("full"));
    site.server.wait_for_heartbeats("web1", 3);
    site.assert_accepts("web1", &web1);
}

#[test]
fn a_damaged_registry_is_named_and_agents_are_still_served() {
    let mut site = Site::offline("");
    let (web1, grant) = (site.heartbeating("web1", "default"), site.server.grant("web2"));
    site.server.stop();
    let path = site.server.state_dir().join("registry.db");
    let pages = "import sqlite3, sys\nfor (page,) in sqlite3.connect(sys.argv[1]).execute(\"SELECT rootpage FROM sqlite_master WHERE tbl_name = 'tokens'\"): print(page)";
    let pages = site.master.python(pages, &[path.to_str().unwrap()]).succeeds().stdout;
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    pages.lines().for_each(|page| {
        file.write_all_at(&[0xff; 4096], (page.parse::<u64>().unwrap() - 1) * 4096).unwrap()
    });
    site.server.start();

    let refused = site.machine().with_key().enroll(&grant, "").fails(1).says("restore a backup");
    assert_eq!(refused.json()["error"]["code"], "registry-damaged");
    site.server.wait_for_heartbeats("web1", 3);
    assert_eq!(site.master.ids(Folder::Accepted), ["web1"]);
    site.assert_accepts("web1", &web1);
}

#[test]
fn a_deletion_that_an_inotify_overflow_hides_is_still_noticed() {
    let site = Site::offline("");
    let _machines = ["web1", "web2"].map(|id| site.heartbeating(id, "default"));
    let queue: usize = files::read("/proc/sys/fs/inotify/max_queued_events".as_ref()).trim().parse().unwrap();
    site.server.signal(Signal::SIGSTOP);
    // The kernel merges an event with the one before if they are alike, so two files take turns.
    let noise =
        ["a", "b"].map(|name| std::fs::File::create(site.master.folder(Folder::Denied).join(name)).unwrap());
    (0..=queue).for_each(|event| noise[event % 2].write_all_at(b" ", 0).unwrap());
    files::remove(&site.master.folder(Folder::Accepted).join("web1"));
    site.server.signal(Signal::SIGCONT);

    site.server.wait_for_event("web1", "revoked");
    site.server.wait_for_heartbeats("web2", 2);
}

/// How many connections a server with 200 descriptors keeps.
pub const ROOM: usize = 72;

pub fn restart_with_little_room(site: &mut Site) {
    site.server.stop();
    let (serve, mut limited) = (site.server.serve_command(), site.master.sandbox.command("prlimit"));
    site.server.start_as(limited.arg("--nofile=200:200").arg(serve.get_program()).args(serve.get_args()));
}

#[test]
fn more_agents_than_connections_are_all_answered() {
    let mut site = Site::offline("heartbeat = '1h'");
    let key = site.enrolled("web1", "default").minion.key();
    restart_with_little_room(&mut site);
    let agents: Vec<_> = (0..ROOM + 10).map(|_| Wire::to(&site.server, Some(&key))).collect();
    for agent in agents.iter().chain(&agents) {
        assert_eq!(agent.post("/v1/heartbeat", &json!({ "id": "web1" })).1["enrolled"], true);
    }
}

#[test]
fn requests_that_wait_get_half_the_connections_and_a_strangers_get_none() {
    let mut site = Site::offline("");
    let (_web1, web2) = (site.heartbeating("web1", "default"), site.enrolled("web2", "default"));
    restart_with_little_room(&mut site);
    let request = json!({ "id": "web2", "has_published": false });
    let wait = |wire: &Wire| wait_for("an answer", || wire.try_post("/v1/ssh/changes", &request).ok());
    assert_eq!(wait(&Wire::to(&site.server, Some(&site.key()))).1["error"]["code"], "not-enrolled");

    let (wire, (tell, answers)) = (Wire::to(&site.server, Some(&web2.minion.key())), mpsc::channel());
    std::thread::scope(|scope| {
        for _ in 0..ROOM {
            scope.spawn(|| tell.send(wait(&wire)).unwrap());
        }
        assert!(answers.iter().take(ROOM / 2).all(|(_, reply)| reply["error"]["code"] == "busy"));
        site.server.wait_for_heartbeats("web1", 2);
        assert_eq!(answers.try_iter().count(), 0, "the heartbeats had to wait for the others");
    });
    assert!(answers.try_iter().all(|(status, _)| status == 200));
}

#[test]
fn more_silent_and_slow_clients_than_descriptors_are_dropped_and_agents_get_through() {
    let mut site = Site::offline("");
    let _web1 = site.heartbeating("web1", "default");
    restart_with_little_room(&mut site);

    let connect = |number| {
        let mut stream = TcpStream::connect(("127.0.0.1", site.server.port)).unwrap();
        // The start of a TLS record that never ends.
        stream.write_all(if number % 2 == 0 { &[] } else { &[22, 3, 1, 2, 0, 1] }).unwrap();
        stream
    };
    let clients: Vec<_> = (0..250).map(connect).collect();
    site.enrolled("web2", "default");
    site.server.wait_for_heartbeats("web1", 2);
    for mut client in clients {
        client.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        // With a timeout, a plain `read` fails whenever another test's child process ends.
        assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}

#[test]
fn a_body_that_never_ends_is_refused_and_holds_nobody_up() {
    let site = Site::offline("");
    let mut slow = Bare::to(&site.server, &site.key()).connect();
    write!(slow, "POST /v1/enroll HTTP/1.1\r\nhost: any\r\ncontent-length: 100\r\n\r\n{{").unwrap();
    site.heartbeating("web1", "default");

    let mut reply = String::new();
    slow.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 408") && reply.contains("too-slow"), "{reply}");
}

#[test]
fn a_flood_of_failed_enrolments_is_cut_off_and_leaves_little_behind() {
    let site = Site::offline("failed-enrolments-per-minute = 100");
    let (_web1, key) = (site.heartbeating("web1", "default"), site.key());
    let stranger = Wire::to(&site.server, Some(&key));
    let ask = |number| {
        stranger.post("/v1/enroll", &json!({ "id": format!("x{number}"), "public_key": key.public })).0
    };
    let statuses: Vec<_> = (0..1000).map(ask).collect();

    let let_through = statuses.iter().filter(|&&status| status == 200).count();
    assert!(statuses.iter().all(|status| [200, 429].contains(status)) && statuses.contains(&429));
    assert_eq!(site.server.ids("--state held").len(), let_through);
    assert_eq!(run(&mut site.server.command("status")).code, Some(1));
    site.server.wait_for_heartbeats("web1", 2);
}
