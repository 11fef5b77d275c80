//! The load generator: a fleet that enrols, and heartbeats with the agent's jitter and backoff.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use saltward_proto::Token;
use saltward_proto::pace::{Backoff, jittered};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::agent::{Agent, Network, PATIENCE};
use crate::minion::Minion;

/// No fleet takes this long to get through.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// As long as `enroll` keeps trying.
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(180);

/// A first heartbeat takes two datagrams and a row, and the generator shares the server's cores.
const NEW_IN_AN_INTERVAL: f64 = 250_000.0;

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    failures: usize,
    /// When each minion was last answered.
    answered: Vec<Option<Instant>>,
    longest_gap: Duration,
}

/// Minions that heartbeat until this is dropped.
pub struct Fleet {
    pub network: Arc<Network>,
    tally: Arc<Mutex<Tally>>,
    _tasks: JoinSet<()>,
}

impl Fleet {
    /// The first heartbeats are spread over one interval, or several for a very large fleet.
    pub fn start(agents: Vec<Agent>, interval: Duration) -> Self {
        let (size, start) = (agents.len(), Instant::now());
        let ramp = interval.mul_f64((size as f64 / NEW_IN_AN_INTERVAL).round().max(1.0));
        let tally = Arc::new(Mutex::new(Tally { answered: vec![None; size], ..Tally::default() }));
        let mut _tasks = JoinSet::new();
        let network = Network::open(&mut _tasks);
        for (number, mut agent) in agents.into_iter().enumerate() {
            let (tally, network) = (tally.clone(), network.clone());
            let (mut due, mut backoff) =
                (start + ramp.mul_f64(number as f64 / size as f64), Backoff::default());
            _tasks.spawn(async move {
                loop {
                    agent.rest_until(due).await;
                    let was_heard = Box::pin(agent.heartbeat(&network, interval)).await;
                    let (tally, now) = (&mut *tally.lock().unwrap(), Instant::now());
                    // The agent's own jitter and backoff.
                    if was_heard {
                        tally.latencies.push(now - due);
                        let gap = tally.answered[number].replace(now).map(|last| now - last);
                        tally.longest_gap = tally.longest_gap.max(gap.unwrap_or_default());
                        (due, backoff) = (now.max(due + jittered(interval, 0.1)), Backoff::default());
                    } else {
                        tally.failures += 1;
                        due = now + backoff.next_pause();
                    }
                }
            });
        }
        Self { network, tally, _tasks }
    }

    pub fn count(&self) -> usize {
        self.tally.lock().unwrap().latencies.len()
    }

    /// Says how heartbeats have fared since it was last asked.
    pub fn report(&self) -> String {
        let tally = &mut *self.tally.lock().unwrap();
        let (mut latencies, failures) =
            (std::mem::take(&mut tally.latencies), std::mem::take(&mut tally.failures));
        latencies.sort();
        let within = |share: usize| latencies[(latencies.len() - 1) * share / 100];
        format!(
            "{} heartbeats, {} tries over HTTPS, {failures} failed; latency median {:.1?}, 99% {:.1?}, worst {:.1?}; longest gap {:.1?}",
            latencies.len(),
            self.network.take_https_tries(),
            within(50),
            within(99),
            within(100),
            std::mem::take(&mut tally.longest_gap)
        )
    }

    pub async fn all_answered_since(&self, time: Instant) {
        while self.tally.lock().unwrap().answered.iter().any(|&at| at < Some(time)) {
            assert!(time.elapsed() < LONGEST_WAIT, "the fleet did not get through");
            sleep(Duration::from_millis(250)).await;
        }
    }
}

pub async fn enrol_all(minions: Vec<Minion>, token: &Token, at_once: usize) -> Vec<Minion> {
    let enrol = |mut minion: Minion| {
        let token = token.clone();
        tokio::spawn(async move {
            let (began, mut backoff) = (Instant::now(), Backoff::default());
            let reply = loop {
                match timeout(PATIENCE, minion.enrol(&token)).await {
                    Ok(Ok(reply)) => break reply,
                    failed => assert!(began.elapsed() < ENROLMENT_PATIENCE, "{failed:?}"),
                }
                sleep(backoff.next_pause()).await;
            };
            assert!(reply.outcome.is_enrolled());
            minion.connection = None;
            minion
        })
    };
    stream::iter(minions).map(enrol).buffered(at_once).map(Result::unwrap).collect().await
}
