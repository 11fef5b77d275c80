//! Whole fleets: heartbeating, enrolling at once, coming back after a restart, and being flooded.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use saltward_proto::Token;
use saltward_proto::pace::{Backoff, jittered};
use saltward_tests::{Master, Salt, Sandbox, Server, Site};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{Instant, sleep, timeout};

use crate::commands::{DEFAULT_TIMERS, fill};
use crate::keys::{Key, keys};
use crate::measure::{block_on, cpu, memory};
use crate::minion::{Minion, minions};

const INTERVAL: Duration = Duration::from_secs(30);

/// Long enough for one of the server's scans of the whole key store.
const STEADY: Duration = Duration::from_secs(300);

/// As long as an agent waits for an answer.
const PATIENCE: Duration = Duration::from_secs(45);

/// As long as `enroll` keeps trying.
const ENROLMENT_PATIENCE: Duration = Duration::from_secs(180);

/// Enough requests at once to fill every connection that the server has. With more, the generator's own
/// lack of CPU would time them out. The wait for a turn counts as latency.
const MOST_UNDER_WAY: usize = 5120;

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    failures: usize,
    /// When each minion was last answered.
    answered: Vec<Option<Instant>>,
    longest_gap: Duration,
}

/// Minions that heartbeat until this is dropped.
struct Fleet {
    tally: Arc<Mutex<Tally>>,
    _tasks: JoinSet<()>,
}

impl Fleet {
    /// The first heartbeats are spread over one interval.
    fn start(minions: Vec<Minion>, interval: Duration) -> Self {
        let (size, start) = (minions.len(), Instant::now());
        let tally = Arc::new(Mutex::new(Tally { answered: vec![None; size], ..Tally::default() }));
        let (mut _tasks, room) = (JoinSet::new(), Arc::new(Semaphore::new(MOST_UNDER_WAY)));
        for (number, mut minion) in minions.into_iter().enumerate() {
            let (tally, room) = (tally.clone(), room.clone());
            let (mut due, mut backoff) =
                (start + interval.mul_f64(number as f64 / size as f64), Backoff::default());
            _tasks.spawn(async move {
                loop {
                    minion.rest_until(due).await;
                    let _room = room.acquire().await;
                    let pulse = timeout(PATIENCE, Box::pin(minion.heartbeat())).await;
                    let (tally, now) = (&mut *tally.lock().unwrap(), Instant::now());
                    // The agent's own jitter and backoff.
                    if pulse.is_ok_and(|pulse| pulse.is_ok_and(|pulse| pulse.enrolled)) {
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
        Self { tally, _tasks }
    }

    /// Says how heartbeats have fared since it was last asked.
    fn report(&self) -> String {
        let tally = &mut *self.tally.lock().unwrap();
        let (mut latencies, failures) =
            (std::mem::take(&mut tally.latencies), std::mem::take(&mut tally.failures));
        latencies.sort();
        let within = |share: usize| latencies[(latencies.len() - 1) * share / 100];
        format!(
            "{} heartbeats, {failures} failed tries; latency median {:.1?}, 99% {:.1?}, worst {:.1?}; longest gap {:.1?}",
            latencies.len(),
            within(50),
            within(99),
            within(100),
            std::mem::take(&mut tally.longest_gap)
        )
    }

    async fn all_answered_since(&self, time: Instant) {
        while self.tally.lock().unwrap().answered.iter().any(|&at| at < Some(time)) {
            assert!(time.elapsed() < 20 * INTERVAL, "the fleet did not get through");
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

fn site_with(keys: &[Key]) -> (Site, Token) {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    fill(&master, keys);
    let site = Site::around(master, &format!("{DEFAULT_TIMERS}\n[pools.default]\nretire-after = '30m'"));
    let token = site.server.token("--match *").parse().unwrap();
    (site, token)
}

/// The most that `status` counts as silent until `end`.
async fn most_silent(site: &Site, end: impl Future<Output = ()>) -> u64 {
    let (mut end, mut most) = (std::pin::pin!(end), 0);
    loop {
        most = most.max(block_in_place(|| site.server.status()["counts"]["silent"].as_u64().unwrap()));
        if timeout(INTERVAL / 3, &mut end).await.is_ok() {
            return most;
        }
    }
}

pub fn at_two_sizes() {
    let keys = keys(100_000);
    let [small, large] = [10_000, 100_000].map(|size| block_on(heartbeating(&keys[..size])));
    println!(
        "ten times the fleet costs {:.1} times the CPU and {:.1} times the memory",
        large.0 / small.0,
        large.1 / small.1
    );
}

/// Returns the cores and the MiB that the server needs.
async fn heartbeating(keys: &[Key]) -> (f64, f64) {
    let ((mut site, token), size) = (site_with(keys), keys.len());
    let minions = minions(keys, &token, site.server.port);
    let began = Instant::now();
    let minions = enrol_all(minions, &token, 16).await;
    println!("{size} minions: adopted in {:.0?}", began.elapsed());
    let fleet = Fleet::start(minions, INTERVAL);
    fleet.all_answered_since(Instant::now()).await;
    fleet.report();

    let (pid, began) = (site.server.pid(), Instant::now());
    let before = cpu(pid);
    let silent = most_silent(&site, sleep(STEADY)).await;
    let (cores, steady_peak) = ((cpu(pid) - before).div_duration_f64(began.elapsed()), memory(pid, "VmHWM"));
    let each = INTERVAL.mul_f64(cores / size as f64);
    println!(
        "  steady: {cores:.3} cores, or {each:.0?} a heartbeat; {steady_peak:.0} MiB at most, {silent} silent; {}",
        fleet.report()
    );

    interrupt(&mut site, &fleet, "restart", Server::stop).await;
    sleep(2 * INTERVAL).await;
    fleet.report();
    interrupt(&mut site, &fleet, "crash", Server::kill).await;
    (cores, steady_peak)
}

/// Starts the server again as soon as `end` has ended it.
async fn interrupt(site: &mut Site, fleet: &Fleet, name: &str, end: fn(&mut Server)) {
    let began = Instant::now();
    block_in_place(|| {
        end(&mut site.server);
        site.server.start();
    });
    let started = began.elapsed();
    let pids = [site.server.pid(), std::process::id()];
    let before = pids.map(cpu);
    let silent = most_silent(site, fleet.all_answered_since(began + started)).await;
    let (back, peak) = (began.elapsed(), memory(site.server.pid(), "VmHWM"));
    let [server, generator] = [0, 1].map(|at| (cpu(pids[at]) - before[at]).div_duration_f64(back - started));
    println!(
        "  {name}: up in {started:.1?}, all back in {back:.0?} on {server:.2} cores (the generator had {generator:.2}), \
         {peak:.0} MiB at most, {silent} silent; {}",
        fleet.report()
    );
}

/// Runs `trouble` with 1,000 other minions from one address, while 500 heartbeat each second.
fn beside_heartbeats(trouble: impl AsyncFnOnce(&Site, &Token, Vec<Minion>)) {
    let keys = keys(1500);
    let (site, token) = site_with(&keys[..500]);
    let mut enrolled = minions(&keys, &token, site.server.port);
    let mut others = enrolled.split_off(500);
    others.iter_mut().for_each(|minion| minion.source = Ipv4Addr::new(127, 0, 2, 1));
    block_on(async {
        let fleet = Fleet::start(enrol_all(enrolled, &token, 16).await, Duration::from_secs(1));
        fleet.all_answered_since(Instant::now()).await;
        fleet.report();
        trouble(&site, &token, others).await;
        println!("meanwhile {}; {:.0} MiB at most", fleet.report(), memory(site.server.pid(), "VmHWM"));
    });
}

pub fn burst() {
    beside_heartbeats(async |_, token, newcomers| {
        let began = Instant::now();
        let enrolled = enrol_all(newcomers, token, usize::MAX).await.len();
        println!("{enrolled} machines at once from one address: all in after {:.1?}", began.elapsed());
    });
}

pub fn flood() {
    const EACH: usize = 100;
    beside_heartbeats(async |site, token, strangers| {
        let (token, began) =
            (Token { secret: Some(saltward_proto::Secret::random()), ..token.clone() }, Instant::now());
        let (mut tasks, total) = (JoinSet::new(), strangers.len() * EACH);
        for (number, mut stranger) in strangers.into_iter().enumerate() {
            let token = token.clone();
            tasks.spawn(async move {
                for attempt in 0..EACH {
                    stranger.id = format!("stranger-{number}-{attempt}").parse().unwrap();
                    assert!(!stranger.enrol(&token).await.is_ok_and(|reply| reply.outcome.is_enrolled()));
                }
            });
        }
        tasks.join_all().await;
        let logged = block_in_place(|| site.server.logged("refused").len());
        println!(
            "{total} enrolments with a wrong secret in {:.1?}, of which {logged} reached the registry",
            began.elapsed()
        );
    });
}
