//! Networks that lose datagrams, and a server that is too busy to listen. No live machine is ever listed as silent.

use std::net::TcpStream;

use saltward_tests::{
    Machine, Master, Metrics, Network, Salt, Sandbox, Server, Site, UNHURRIED, files, wait_until,
};

use crate::hardship::{ROOM, restart_with_little_room};

struct Fleet {
    site: Site,
    metrics: Metrics,
    machines: Vec<Machine>,
    network: Network,
}

impl Fleet {
    /// Its server listens on `listen`, and is reached at `address`. No agent runs yet.
    fn at(listen: &str, address: &str) -> Option<Self> {
        let (network, metrics) = (Network::enter()?, Metrics::default());
        let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
        let mut server = Server::new(&master, &(metrics.setting() + UNHURRIED));
        let serve = format!("serve --listen {listen}:4507 --advertise {address}:4507");
        server.start_as(&mut server.command(&serve));
        Some(Self { site: Site { server, master }, metrics, machines: Vec::new(), network })
    }

    fn new() -> Option<Self> {
        Self::at("127.0.0.1", "127.0.0.1")
    }

    fn start_agents(&mut self, count: usize) {
        for number in 0..count {
            let mut machine = self.site.enrolled(&format!("web{number}"), "default");
            machine.start_agent();
            self.machines.push(machine);
        }
    }

    #[track_caller]
    fn stays_alive_until(&self, what: &str, condition: impl Fn() -> bool) {
        wait_until(what, || {
            assert_eq!(self.site.server.ids("--state alive").len(), self.machines.len());
            condition()
        });
    }

    /// For longer than a machine takes to fall silent.
    #[track_caller]
    fn stays_alive(&self) {
        let enough = self.metrics.heartbeats() + 5 * self.machines.len() as u64;
        self.stays_alive_until("five more heartbeats each", || self.metrics.heartbeats() >= enough);
    }

    #[track_caller]
    fn takes_to_datagrams(&self) {
        let before = self.metrics.datagram_heartbeats();
        self.stays_alive_until("a heartbeat by datagram", || self.metrics.datagram_heartbeats() > before);
    }
}

#[test]
fn datagrams_are_blocked_from_the_start_and_used_once_they_are_not() {
    let Some(mut fleet) = Fleet::new() else { return };
    fleet.network.filter("udp dport 4507 counter drop;");
    fleet.start_agents(3);
    fleet.stays_alive();
    assert!(fleet.network.counted() > 0 && fleet.metrics.datagram_heartbeats() == 0);
    let has_logged = |words| files::count(&fleet.machines[0].agent_log(), words) == 1;
    let is_shown = || fleet.site.server.json("show web0").to_string().contains("by datagram");
    fleet.stays_alive_until("an agent to say so", || has_logged("heartbeating over HTTPS"));
    assert!(!is_shown());
    fleet.network.filter("");
    fleet.stays_alive_until("its return to datagrams", || has_logged("by datagram again") && is_shown());
}

#[test]
fn datagrams_are_dropped_or_refused_midway() {
    let Some(mut fleet) = Fleet::new() else { return };
    fleet.start_agents(4);
    fleet.takes_to_datagrams();
    fleet.network.filter("udp dport 4507 counter numgen inc mod 6 0 reject; udp dport 4507 drop;");
    fleet.stays_alive();
    assert!(fleet.network.counted() > 0);
}

#[test]
fn the_answers_are_lost() {
    let Some(mut fleet) = Fleet::new() else { return };
    fleet.start_agents(3);
    fleet.takes_to_datagrams();
    fleet.network.filter("udp sport 4507 counter drop;");
    fleet.stays_alive();
    assert!(fleet.network.counted() > 0);
}

#[test]
fn three_datagrams_in_ten_are_lost_each_way() {
    let Some(mut fleet) = Fleet::new() else { return };
    fleet.network.filter("meta l4proto udp numgen random mod 10 < 3 counter drop;");
    fleet.start_agents(6);
    fleet.stays_alive();
    fleet.takes_to_datagrams();
    fleet.stays_alive_until("a datagram to be lost", || fleet.network.counted() > 0);
}

#[test]
fn a_server_with_several_addresses_answers_from_the_one_that_was_asked() {
    for (listen, address) in [("0.0.0.0", "127.0.0.9"), ("[::]", "127.0.0.9"), ("[::]", "[::1]")] {
        let Some(mut fleet) = Fleet::at(listen, address) else { return };
        fleet.start_agents(1);
        fleet.takes_to_datagrams();
    }
}

#[test]
fn time_in_which_the_server_could_let_nobody_in_is_not_silence() {
    let mut site = Site::offline("heartbeat = '3s'");
    restart_with_little_room(&mut site);
    let mut machine = site.enrolled("web1", "default");
    // Each holds a place for 3 s, so the queue behind them lasts for half a minute.
    let crowd =
        Vec::from_iter((0..10 * ROOM).map(|_| TcpStream::connect(("127.0.0.1", site.server.port)).unwrap()));
    machine.start_agent();
    // That takes longer than three heartbeats.
    site.server.wait_for_problem("too-busy");
    assert_eq!(site.server.ids("--state alive"), ["web1"]);

    drop(crowd);
    site.server.wait_for_heartbeats("web1", 1);
    assert_eq!(site.server.problem("too-busy"), None);
    machine.kill_agent();
    site.server.wait_for_state("web1", "silent");
}
