//! Heartbeating by datagram wherever that works, and over HTTPS wherever it does not.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::datagram::{self, Head, Lease, Verdict};
use saltward_proto::messages::{FullHeartbeat, LeasingHeartbeat, LeasingPulse, Pulse};
use saltward_proto::pace::{Backoff, jittered};
use tokio::net::UdpSocket;
use tokio::time::{Instant, timeout};

use crate::client::Client;

/// A lease is given up after about this long, so that the server's name is looked up again.
const LASTS: Duration = Duration::from_secs(86_400);

/// While datagrams fail and HTTPS works, the pauses between new tries double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// It belongs to one session, whose key and servers it is for.
#[derive(Default)]
pub struct Leasing {
    held: Option<Held>,
    /// How the pauses grow, and when this one ends. `None` once a datagram has counted.
    setback: Option<(Backoff, Instant)>,
    /// The log says that it has left datagrams.
    has_fallen_back: bool,
    /// The last answer over HTTPS had no lease, so the next heartbeat will go that way too.
    needs_connection: bool,
}

struct Held {
    lease: Lease,
    heartbeat: FullHeartbeat,
    pulse: Pulse,
    server: SocketAddr,
    turn: u64,
    until: Instant,
}

impl Leasing {
    /// A lease is kept while no server can be reached, so that a fleet needs no handshakes when one is back.
    pub async fn heartbeat(
        &mut self,
        client: &Client,
        full: FullHeartbeat,
        interval: Duration,
    ) -> Result<Pulse> {
        let held = self.held.as_mut().filter(|held| held.heartbeat == full && Instant::now() < held.until);
        let was_tried = held.is_some();
        if let Some(held) = held
            && held.repeat(interval).await.is_ok_and(|verdict| verdict == Verdict::Well)
        {
            self.setback = None;
            if std::mem::take(&mut self.has_fallen_back) {
                tracing::info!("heartbeating by datagram again");
            }
            return Ok(held.pulse.clone());
        }
        // One failure may be chance or news, so only the second in a row begins a pause.
        let is_second = was_tried && self.setback.is_some();
        let wants_lease = !is_second && self.setback.as_ref().is_none_or(|(_, end)| *end <= Instant::now());
        let request = LeasingHeartbeat { full, wants_lease };
        client.keep_connections(self.needs_connection);
        let (LeasingPulse { pulse, lease }, server) = client.send_and_locate(&request).await?;
        if was_tried {
            self.note_setback(interval);
        }
        if is_second && !std::mem::replace(&mut self.has_fallen_back, true) {
            tracing::info!(
                "heartbeating over HTTPS, since datagrams to the server's UDP port have failed twice"
            );
        }
        // A connection that is not needed for heartbeats would only cost the server memory.
        self.needs_connection = lease.is_none();
        client.keep_connections(self.needs_connection);
        self.held = lease.zip(server).map(|(lease, server)| {
            let (heartbeat, until) = (request.full, Instant::now() + jittered(LASTS, 0.5));
            Held { lease, heartbeat, pulse: pulse.clone(), server, turn: 0, until }
        });
        Ok(pulse)
    }

    fn note_setback(&mut self, interval: Duration) {
        match &mut self.setback {
            Some((backoff, end)) => *end = Instant::now() + backoff.next_pause(),
            None => {
                let backoff = Backoff::between((2 * interval).min(LONGEST_PAUSE), LONGEST_PAUSE);
                self.setback = Some((backoff.with_spread(0.5), Instant::now()));
            }
        }
    }
}

impl Held {
    /// Fails at once if nothing listens there.
    async fn repeat(&mut self, interval: Duration) -> io::Result<Verdict> {
        let any: IpAddr =
            if self.server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).await?;
        socket.connect(self.server).await?;
        let mut verdict = Verdict::Again;
        for _ in 0..datagram::MOST_TURNS {
            if verdict == Verdict::Again {
                (verdict, self.turn) = self.ask(&socket, interval).await?;
            }
        }
        Ok(verdict)
    }

    async fn ask(&self, socket: &UdpSocket, interval: Duration) -> io::Result<(Verdict, u64)> {
        let (nonce, mut buffer) = (rand::random(), [0; datagram::MOST_BYTES]);
        for wait in datagram::waits(interval) {
            socket.send(&self.lease.beat(Head { nonce, turn: self.turn })).await?;
            let answered = async {
                loop {
                    let length = socket.recv(&mut buffer).await?;
                    if let Some(answer) = self.lease.read_answer(&buffer[..length], nonce) {
                        return Ok(answer);
                    }
                }
            };
            if let Ok(answer) = timeout(wait, answered).await {
                return answer;
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}
