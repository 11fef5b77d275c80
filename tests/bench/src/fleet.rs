//! What whole fleets cost while they heartbeat, and how they come through a crash.

use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use saltward_salt::{KeyText, PlainKey};
use saltward_tests::{Postgres, Server, Site, files, wait_until};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};

use crate::agent::Agent;
use crate::keys::{Key, keys};
use crate::load::Fleet;
use crate::measure::{block_on, cpu, cpu_with_children, goal, memory, time};
use crate::minion::minions;
use crate::{echo, heartbeat, seed};

const INTERVAL: Duration = Duration::from_secs(30);

/// Long enough for one of the server's looks at the whole key store.
const STEADY: Duration = Duration::from_secs(300);

/// Over HTTPS, that look is lost among the handshakes.
const STEADY_OVER_HTTPS: Duration = Duration::from_secs(90);

const LARGE: usize = 100_000;

/// The largest starts take minutes, which is more than a test would wait.
const LONGEST_START: Duration = Duration::from_secs(900);

/// What that many cost on SQLite, once it has been measured in this run.
static AT_LARGE: OnceLock<Cost> = OnceLock::new();

#[derive(Clone, Copy)]
struct Cost {
    cores: f64,
    each: Duration,
    /// In MiB, since the server's start.
    peak: f64,
    silent: u64,
}

pub fn at_two_sizes() {
    let keys = keys(LARGE);
    block_on(async {
        let (site, fleet) = with_real_keys(&keys[..LARGE / 10]).await;
        let cost = by_datagram(&site.server, &fleet).await;
        goal("at most 50 MiB at 10,000", format_args!("{:.0} MiB", cost.peak), cost.peak <= 50.0);
    });
    let (cost, https) = block_on(async {
        let (site, fleet) = with_real_keys(&keys).await;
        let cost = by_datagram(&site.server, &fleet).await;
        goal("at most 160 MiB at 100,000", format_args!("{:.0} MiB", cost.peak), cost.peak <= 160.0);
        fleet.network.https_only.store(true, Ordering::Relaxed);
        let https =
            steady("over HTTPS", &site.server, &fleet, STEADY_OVER_HTTPS, || vec![cpu(site.server.pid())])
                .await;
        (cost, https)
    });
    AT_LARGE.set(cost).ok();
    let rate = LARGE as f64 / INTERVAL.as_secs_f64();
    for (most, what, theirs) in [
        (0.1, "the same fleet over HTTPS", https.each),
        (0.1, "Consul's TTL check", heartbeat::consul()),
        (3.0, "a bare UDP echo", echo::at_rate(rate)),
    ] {
        let ratio = cost.each.div_duration_f64(theirs);
        let figure = format!("{:.1?} beside {theirs:.1?}, or {ratio:.3} times", cost.each);
        goal(format_args!("a heartbeat at most {most} times {what}"), figure, ratio <= most);
    }
}

pub fn through_a_crash() {
    let keys = keys(LARGE);
    block_on(async {
        let (mut site, fleet) = with_real_keys(&keys).await;
        settle(&fleet).await;
        crash(&mut site.server, &fleet).await;
    });
}

pub fn of_a_million() {
    let Cost { cores, peak, silent, .. } = with_leases_alone(10 * LARGE);
    goal("a million on one core", format_args!("{cores:.3} cores"), cores <= 1.0);
    goal("a million in 1.5 GiB", format_args!("{peak:.0} MiB"), peak <= 1536.0);
    goal("none of a million wrongly silent", silent, silent == 0);
    let tenth = at_large();
    let (cpu, memory) = (cores / tenth.cores, peak / tenth.peak);
    let figure = format!("{cpu:.1} times the CPU and {memory:.1} times the memory");
    goal("ten times the fleet costs at most ten times as much", figure, cpu.max(memory) <= 10.0);
}

/// Each server has a key store of its own, and hears half of the fleet.
pub fn on_postgres() {
    let (alone, keys) = (at_large(), seed::public_keys(LARGE));
    let Site { server: mut first, master } = seed::site_with(&keys);
    let database = Postgres::start(&master.sandbox).expect("PostgreSQL");
    let settings = format!("database = '{}'\n{}", database.url(), seed::settings());
    first.configure(&settings);
    first.run("migrate").succeeds();
    database.sql("saltward", "VACUUM ANALYZE");
    println!("the first server is up in {:.1?}", time(|| first.start()));
    let twin = seed::master_with(&master.sandbox, &keys);
    let mut second = Server::new(&twin, &settings);
    second.patience = LONGEST_START;
    files::write(&second.identity_file(), &files::read(&first.identity_file()));
    println!("the second joins in {:.1?}", time(|| second.start()));
    wait_until("each to know the other", || first.status()["servers"].as_array().unwrap().len() == 2);
    database.reconfigure("fsync = on");

    let cost = block_on(async {
        let fleet = Fleet::start(seed::agents(&keys, &[&first, &second]).await, INTERVAL);
        fleet.all_answered_since(Instant::now()).await;
        // The rows that a fleet's first heartbeats leave would have autovacuum at work for the whole measurement.
        sleep(INTERVAL / 3).await;
        block_in_place(|| database.sql("saltward", "VACUUM ANALYZE"));
        let all = || vec![cpu(first.pid()), cpu(second.pid()), cpu_with_children(database.pid())];
        steady("on two servers and PostgreSQL", &first, &fleet, STEADY, all).await
    });
    let ratio = cost.cores / alone.cores;
    goal(
        "PostgreSQL and two servers at most twice SQLite's CPU",
        format_args!("{ratio:.2} times"),
        ratio <= 2.0,
    );
}

fn at_large() -> Cost {
    *AT_LARGE.get_or_init(|| with_leases_alone(LARGE))
}

fn started_with(keys: &[KeyText]) -> Site {
    let mut site = seed::site_with(keys);
    site.server.patience = LONGEST_START;
    println!("{} minions: the server is up in {:.1?}", keys.len(), time(|| site.server.start()));
    site
}

/// Each minion gets its lease over HTTPS, and goes back there when its datagrams fail.
async fn with_real_keys(keys: &[Key]) -> (Site, Fleet) {
    let site =
        started_with(&Vec::from_iter(keys.iter().map(|key| PlainKey::parse(&key.public).unwrap().into())));
    let minions = minions(keys, &site.server.token("--public").parse().unwrap(), site.server.port);
    let leasing = stream::iter(minions).map(|minion| tokio::spawn(Agent::leasing(minion)));
    let fleet = Fleet::start(leasing.buffered(16).map(Result::unwrap).collect().await, INTERVAL);
    (site, fleet)
}

fn with_leases_alone(size: usize) -> Cost {
    let keys = seed::public_keys(size);
    let site = started_with(&keys);
    block_on(async {
        let fleet = Fleet::start(seed::agents(&keys, &[&site.server]).await, INTERVAL);
        by_datagram(&site.server, &fleet).await
    })
}

async fn by_datagram(server: &Server, fleet: &Fleet) -> Cost {
    steady("by datagram", server, fleet, STEADY, || vec![cpu(server.pid())]).await
}

/// Waits until all have been heard, and the server has saved that.
async fn settle(fleet: &Fleet) {
    fleet.all_answered_since(Instant::now()).await;
    sleep(INTERVAL).await;
    fleet.report();
}

async fn steady(
    way: &str,
    server: &Server,
    fleet: &Fleet,
    time: Duration,
    cpu: impl Fn() -> Vec<Duration>,
) -> Cost {
    settle(fleet).await;
    let (before, began) = (cpu(), Instant::now());
    let silent = most_silent(server, sleep(time)).await;
    let parts: Vec<_> = cpu().into_iter().zip(before).map(|(now, before)| now - before).collect();
    let (used, peak) = (parts.iter().sum::<Duration>(), memory(server.pid(), "VmHWM"));
    let (cores, each) = (used.div_duration_f64(began.elapsed()), used / fleet.count() as u32);
    println!(
        "  {way}: {parts:.1?} of CPU, which is {cores:.3} cores, or {each:.1?} a heartbeat; {peak:.0} MiB at most, {silent} silent; {}",
        fleet.report()
    );
    Cost { cores, each, peak, silent }
}

async fn crash(server: &mut Server, fleet: &Fleet) {
    server.kill();
    let began = Instant::now();
    block_in_place(|| server.start());
    let up = Instant::now();
    let silent = most_silent(server, fleet.all_answered_since(up)).await;
    let (back, peak) = (began.elapsed(), memory(server.pid(), "VmHWM"));
    println!("  after kill -9: up in {:.1?}, {peak:.0} MiB at most; {}", up - began, fleet.report());
    goal("none listed silent after a crash", silent, silent == 0);
    goal("all heard within 45 s of the start", format_args!("{back:.1?}"), back.as_secs() < 45);
}

/// The most that `status` counts as silent until `end`.
async fn most_silent(server: &Server, end: impl Future<Output = ()>) -> u64 {
    let (mut end, mut most) = (std::pin::pin!(end), 0);
    loop {
        most = most.max(block_in_place(|| server.status()["counts"]["silent"].as_u64().unwrap()));
        if timeout(INTERVAL / 3, &mut end).await.is_ok() {
            return most;
        }
    }
}
