//! Many machines that enrol at once, and many strangers, beside a fleet that heartbeats over HTTPS.

use std::net::Ipv4Addr;
use std::time::Duration;

use saltward_proto::Token;
use saltward_tests::{Master, Salt, Sandbox, Site};
use tokio::task::{JoinSet, block_in_place};
use tokio::time::Instant;

use crate::agent::Agent;
use crate::commands::{DEFAULT_TIMERS, fill};
use crate::keys::keys;
use crate::load::{Fleet, enrol_all};
use crate::measure::{block_on, memory};
use crate::minion::{Minion, minions};

/// Runs `trouble` with 1,000 other minions from one address, while 500 heartbeat each second.
fn beside_heartbeats(trouble: impl AsyncFnOnce(&Site, &Token, Vec<Minion>)) {
    let keys = keys(1500);
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    fill(&master, &keys[..500]);
    let site = Site::around(master, DEFAULT_TIMERS);
    let token = site.server.token("--match *").parse().unwrap();
    let mut enrolled = minions(&keys, &token, site.server.port);
    let mut others = enrolled.split_off(500);
    others.iter_mut().for_each(|minion| minion.source = Ipv4Addr::new(127, 0, 2, 1));
    block_on(async {
        let agents = enrol_all(enrolled, &token, 16).await.into_iter().map(Agent::without_lease).collect();
        let fleet = Fleet::start(agents, Duration::from_secs(1));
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
