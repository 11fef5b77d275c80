//! How one of the generator's minions heartbeats: by datagram while it has a lease, and else over HTTPS.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};
use saltward_proto::datagram::{self, Head, Lease, Verdict};
use tokio::net::UdpSocket;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::minion::{Minion, SOURCES, source};

/// As long as an agent waits for an answer over HTTPS.
pub const PATIENCE: Duration = Duration::from_secs(45);

/// Enough requests at once to fill every connection that the server has. With more, the generator's own
/// lack of CPU would time them out. The wait for a turn counts as latency.
const MOST_UNDER_WAY: usize = 5120;

/// One minion's signature must not keep another from reading its answer, any more than on real machines.
static ELSEWHERE: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// What a fleet shares. A million sockets are not to be had, so there is one for each address.
pub struct Network {
    /// Once this is set, all act as agents that know no datagrams.
    pub https_only: AtomicBool,
    sockets: HashMap<Ipv4Addr, UdpSocket>,
    /// Who waits for an answer, by its nonce.
    waiting: Mutex<HashMap<u64, oneshot::Sender<Vec<u8>>>>,
    room: Semaphore,
    https_tries: AtomicUsize,
}

impl Network {
    pub fn open(tasks: &mut JoinSet<()>) -> Arc<Self> {
        let bind = |address: Ipv4Addr| {
            let socket = std::net::UdpSocket::bind((address, 0)).unwrap();
            socket.set_nonblocking(true).unwrap();
            // It stands for the buffers of thousands of machines.
            setsockopt(&socket, sockopt::RcvBuf, &(4 << 20)).unwrap();
            (address, UdpSocket::from_std(socket).unwrap())
        };
        let (sockets, room) = ((0..SOURCES).map(source).map(bind).collect(), Semaphore::new(MOST_UNDER_WAY));
        let (https_only, waiting, https_tries) = Default::default();
        let network = Arc::new(Self { https_only, sockets, waiting, room, https_tries });
        for &address in network.sockets.keys() {
            tasks.spawn(network.clone().hand_out_answers(address));
        }
        network
    }

    async fn hand_out_answers(self: Arc<Self>, address: Ipv4Addr) {
        let (socket, mut buffer) = (&self.sockets[&address], [0; datagram::MOST_BYTES]);
        loop {
            let length = socket.recv(&mut buffer).await.unwrap();
            let nonce = datagram::nonce_of(&buffer[..length]).unwrap();
            if let Some(waiter) = self.waiting.lock().unwrap().remove(&nonce) {
                waiter.send(buffer[..length].into()).ok();
            }
        }
    }

    pub fn take_https_tries(&self) -> usize {
        self.https_tries.swap(0, Ordering::Relaxed)
    }
}

pub struct Agent {
    lease: Option<Lease>,
    turn: u64,
    source: Ipv4Addr,
    port: u16,
    /// `None` for one that has no private key, and so no way but datagrams.
    https: Option<Box<Minion>>,
}

impl Agent {
    pub fn without_lease(minion: Minion) -> Self {
        Self { lease: None, turn: 0, source: minion.source, port: minion.port, https: Some(minion.into()) }
    }

    pub async fn leasing(mut minion: Minion) -> Self {
        let lease = minion.lease().await.unwrap().expect("a lease");
        Self { lease: Some(lease), ..Self::without_lease(minion) }
    }

    pub fn with_only(lease: Lease, source: Ipv4Addr, port: u16) -> Self {
        Self { lease: Some(lease), turn: 0, source, port, https: None }
    }

    pub async fn rest_until(&mut self, time: Instant) {
        match &mut self.https {
            Some(minion) => Box::pin(minion.rest_until(time)).await,
            None => sleep_until(time).await,
        }
    }

    /// Says whether it was heard.
    pub async fn heartbeat(&mut self, network: &Network, interval: Duration) -> bool {
        let uses_datagrams = self.lease.is_some() && !network.https_only.load(Ordering::Relaxed);
        if uses_datagrams && self.repeat(network, interval).await == Some(Verdict::Well) {
            return true;
        }
        let Some(minion) = &mut self.https else { return false };
        let _room = network.room.acquire().await;
        network.https_tries.fetch_add(1, Ordering::Relaxed);
        if !uses_datagrams {
            let pulse = timeout(PATIENCE, Box::pin(minion.heartbeat())).await;
            return pulse.is_ok_and(|pulse| pulse.is_ok_and(|pulse| pulse.enrolled));
        }
        let mut minion = self.https.take().unwrap();
        let asking = async move { (timeout(PATIENCE, Box::pin(minion.lease())).await, Some(minion)) };
        let lease;
        (lease, self.https) = ELSEWHERE.spawn(asking).await.unwrap();
        let Ok(Ok(Some(lease))) = lease else { return false };
        self.lease = Some(lease);
        true
    }

    async fn repeat(&mut self, network: &Network, interval: Duration) -> Option<Verdict> {
        let mut verdict = Verdict::Again;
        for _ in 0..datagram::MOST_TURNS {
            if verdict == Verdict::Again {
                (verdict, self.turn) = self.ask(network, interval).await?;
            }
        }
        Some(verdict)
    }

    /// Unlike an agent, it is not told of a closed port, and so waits as if a firewall had dropped the datagram.
    async fn ask(&self, network: &Network, interval: Duration) -> Option<(Verdict, u64)> {
        let (lease, nonce, (sender, mut answered)) =
            (self.lease.as_ref()?, rand::random(), oneshot::channel());
        let (datagram, server) =
            (lease.beat(Head { nonce, turn: self.turn }), SocketAddr::from((Ipv4Addr::LOCALHOST, self.port)));
        network.waiting.lock().unwrap().insert(nonce, sender);
        for wait in datagram::waits(interval) {
            network.sockets[&self.source].send_to(&datagram, server).await.unwrap();
            if let Ok(answer) = timeout(wait, &mut answered).await {
                return lease.read_answer(&answer.ok()?, nonce);
            }
        }
        network.waiting.lock().unwrap().remove(&nonce);
        None
    }
}
