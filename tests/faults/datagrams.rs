//! Datagrams that no agent would send, and the cases in which a real one must not count.

use std::net::UdpSocket;
use std::time::Duration;

use saltward_proto::datagram::{Head, Lease, MOST_BYTES, Verdict};
use saltward_salt::PlainKey;
use saltward_tests::{Key, Metrics, Process, Server, Site, Wire, files, wait_for, wait_until};
use serde_json::{Value, json};

/// An agent of `web1` that the test steers.
struct Sender {
    lease: Lease,
    turn: u64,
    socket: UdpSocket,
}

fn ask_for_lease(server: &Server, key: &Key, run: u64) -> Value {
    let on_disk = PlainKey::parse(&key.public).unwrap().id();
    let request =
        json!({"id": "web1", "run": run, "key_on_disk": on_disk, "rotation": "ready", "wants_lease": true});
    Wire::to(server, Some(key)).post("/v1/heartbeat", &request).1["lease"].take()
}

fn socket_at(address: &str, server: &Server) -> UdpSocket {
    let socket = UdpSocket::bind((address, 0)).unwrap();
    socket.connect(("127.0.0.1", server.port)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(180))).unwrap();
    socket
}

impl Sender {
    fn new(server: &Server, key: &Key, run: u64) -> Self {
        let lease = serde_json::from_value(ask_for_lease(server, key, run)).unwrap();
        Self { lease, turn: 0, socket: socket_at("127.0.0.1", server) }
    }

    /// The very next datagram that comes must be the answer. Also returns that, and what was sent.
    fn send(&mut self, turn: u64) -> (Verdict, [Vec<u8>; 2]) {
        let (nonce, mut answer) = (rand::random(), vec![0; MOST_BYTES]);
        let request = self.lease.beat(Head { nonce, turn });
        self.socket.send(&request).unwrap();
        let length = self.socket.recv(&mut answer).unwrap();
        answer.truncate(length);
        let (verdict, next) = self.lease.read_answer(&answer, nonce).expect("the answer to that datagram");
        assert!(answer.len() < request.len());
        self.turn = next;
        (verdict, [request, answer])
    }

    /// Also returns the turn that it took.
    fn beat(&mut self) -> (Verdict, u64, [Vec<u8>; 2]) {
        wait_for("its turn", || {
            let (turn, (verdict, datagrams)) = (self.turn, self.send(self.turn));
            (verdict != Verdict::Again).then_some((verdict, turn, datagrams))
        })
    }

    fn verdict(&mut self) -> Verdict {
        self.beat().0
    }
}

fn site_with_web1(settings: &str) -> (Site, Metrics, Key) {
    let metrics = Metrics::default();
    let site = Site::offline(&(metrics.setting() + settings));
    let key = site.enrolled("web1", "default").minion.key();
    (site, metrics, key)
}

#[test]
fn a_forged_replayed_reflected_or_cut_heartbeat_changes_nothing_even_after_a_crash() {
    let (mut site, metrics, key) = site_with_web1("");
    let mut sender = Sender::new(&site.server, &key, 1);
    let (verdict, turn, [request, answer]) = sender.beat();
    assert_eq!(verdict, Verdict::Well);
    let mut forged = request.clone();
    forged[9..17].copy_from_slice(&sender.turn.to_be_bytes());
    let bad = [&forged, &answer, &request[..request.len() - 1], &request[..17], &[], &[1; 2 * MOST_BYTES]];

    let seen = site.server.row("web1")["last_seen"].take();
    wait_until("the machine to fall silent all the same", || {
        bad.iter().for_each(|datagram| _ = sender.socket.send(datagram).unwrap());
        // None of those was answered, or that would be read here.
        assert_eq!(sender.send(turn).0, Verdict::Again);
        site.server.row("web1")["state"] == "silent"
    });
    assert_eq!((metrics.datagram_heartbeats(), &site.server.row("web1")["last_seen"]), (1, &seen));

    let (verdict, last_turn, _) = sender.beat();
    assert_eq!((verdict, metrics.datagram_heartbeats()), (Verdict::Well, 2));
    let unused = sender.turn;
    site.server.kill();
    site.server.start();
    for turn in [turn, last_turn, unused, 0] {
        assert_eq!(sender.send(turn).0, Verdict::Again);
    }
    assert_eq!(metrics.heartbeats(), 0);
    assert_eq!((sender.verdict(), metrics.heartbeats()), (Verdict::Well, 1));
}

#[test]
fn one_that_was_held_back_or_comes_from_elsewhere_does_not_count() {
    let (site, metrics, key) = site_with_web1("heartbeat = '1h'");
    let mut sender = Sender::new(&site.server, &key, 1);
    assert_eq!(sender.verdict(), Verdict::Well);
    ask_for_lease(&site.server, &key, 1);
    assert_eq!(sender.send(sender.turn).0, Verdict::Again);
    sender.socket = socket_at("127.0.0.7", &site.server);
    assert_eq!((sender.verdict(), metrics.datagram_heartbeats()), (Verdict::ComeByHttps, 1));
    assert!(!site.server.row("web1").to_string().contains("127.0.0.7"));
}

#[test]
fn one_from_a_key_that_was_replaced_banned_or_retired_does_not_count() {
    let (site, metrics, first) = site_with_web1("");
    let mut old = Sender::new(&site.server, &first, 1);
    assert_eq!(old.verdict(), Verdict::Well);
    let rebuild = |outcome| {
        let machine = site.machine().with_key();
        machine.enroll(&site.server.grant("web1"), "").outcome(outcome);
        machine.minion.key()
    };
    let second = rebuild("replaced");
    wait_until("the new key to fall silent", || {
        assert_eq!(old.verdict(), Verdict::ComeByHttps);
        site.server.row("web1")["state"] == "silent"
    });
    assert_eq!(ask_for_lease(&site.server, &first, 1), Value::Null);

    let lose = |key: &Key, order: &str| {
        let mut sender = Sender::new(&site.server, key, 2);
        assert_eq!(sender.verdict(), Verdict::Well);
        site.server.run(&format!("{order} web1")).succeeds();
        assert_eq!(sender.verdict(), Verdict::ComeByHttps);
    };
    lose(&second, "retire");
    lose(&rebuild("accepted"), "ban");
    assert_eq!(metrics.datagram_heartbeats(), 3);
}

#[test]
fn clones_that_send_only_datagrams_are_found() {
    let (site, _, key) = site_with_web1("heartbeat = '1h'");
    let mut clones = [1, 2].map(|run| Sender::new(&site.server, &key, run));
    assert!(!site.server.has_flag("web1", "clone"));
    for _ in 0..2 {
        clones.iter_mut().for_each(|clone| assert_eq!(clone.verdict(), Verdict::Well));
    }
    assert!(site.server.has_flag("web1", "clone"));
}

#[test]
fn news_sends_an_agent_to_https() {
    let (site, _, key) = site_with_web1("heartbeat = '1h'");
    let is_news = |what: &str, make: &dyn Fn()| {
        let mut sender = Sender::new(&site.server, &key, 1);
        assert_eq!(sender.verdict(), Verdict::Well);
        make();
        wait_until(what, || sender.verdict() == Verdict::ComeByHttps);
    };
    is_news("another interval", &|| {
        files::write(
            &site.server.config_file(),
            &files::read(&site.server.config_file()).replace("1h", "2h"),
        );
        site.server.reload();
    });
    is_news("another pin", &|| drop(site.server.run("identity rotate").succeeds()));

    let mut sender = Sender::new(&site.server, &key, 1);
    let _waiting = Process::start(&mut site.server.command("rotate web1"));
    wait_until("its turn for a new key", || sender.verdict() == Verdict::ComeByHttps);
}

#[test]
fn a_new_key_of_the_masters_is_news_only_in_the_agents_turn() {
    let (mut site, _, key) = site_with_web1("heartbeat = '1h'");
    let mut sender = Sender::new(&site.server, &key, 1);
    site.server.run("pause").succeeds();
    site.server.stop();
    files::write(&site.master.pki_dir().join("master.pub"), &site.key().public);
    site.server.start();
    assert_eq!(site.server.json("master key")["not_signed_in"][0]["ids"], json!(["web1"]));
    assert_eq!(sender.verdict(), Verdict::Well);
    assert_eq!(Sender::new(&site.server, &key, 1).verdict(), Verdict::Well);

    site.server.run("resume").succeeds();
    wait_until("its turn", || sender.verdict() == Verdict::ComeByHttps);
    assert_eq!(Sender::new(&site.server, &key, 1).verdict(), Verdict::Well);
}

#[test]
fn a_server_that_cannot_or_may_not_take_datagrams_gives_no_lease() {
    let (mut site, _, key) = site_with_web1("datagrams = false");
    assert_eq!(ask_for_lease(&site.server, &key, 1), Value::Null);
    let _taken = UdpSocket::bind(("127.0.0.1", site.server.port)).unwrap();
    site.server.stop();
    site.server.configure("");
    site.server.start();
    assert_eq!(ask_for_lease(&site.server, &key, 1), Value::Null);
    assert_eq!(files::count(&site.server.log_file(), "heartbeats use HTTPS until a restart"), 1);
}
