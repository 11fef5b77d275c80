//! New machines that keep enrolling, to show how long others wait for the server.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use saltward_proto::Token;
use saltward_tests::Site;

use crate::keys::keys;
use crate::measure::{block_on, goal, median, time};
use crate::minion::{Minion, minions};

const PAUSE: Duration = Duration::from_millis(250);

pub struct Probe {
    token: Token,
    machines: Vec<Minion>,
}

impl Probe {
    /// Their ids start with `probe`.
    pub fn new(site: &Site) -> Self {
        let token = site.server.token("--match probe*").parse().unwrap();
        let mut machines = minions(&keys(4000), &token, site.server.port);
        machines.iter_mut().for_each(|machine| machine.id = format!("probe-{}", machine.id).parse().unwrap());
        Self { token, machines }
    }

    /// Prints how long `work` takes, and how long an enrolment does meanwhile, with its handshake.
    pub fn during<T>(&mut self, what: &str, work: impl FnOnce() -> T) -> T {
        let (is_done, mut result) = (AtomicBool::new(false), None);
        let enrolling = async {
            let mut waits = Vec::new();
            while waits.is_empty() || !is_done.load(Ordering::Relaxed) {
                let (mut machine, began) = (self.machines.pop().expect("a machine to spare"), Instant::now());
                assert!(machine.enrol(&self.token).await.unwrap().outcome.is_enrolled());
                waits.push(began.elapsed());
                tokio::time::sleep(PAUSE).await;
            }
            waits
        };
        let (took, waits) = std::thread::scope(|scope| {
            let waits = scope.spawn(|| block_on(enrolling));
            let took = time(|| result = Some(work()));
            is_done.store(true, Ordering::Relaxed);
            (took, waits.join().unwrap())
        });
        let (count, worst) = (waits.len(), waits.iter().copied().max().unwrap());
        println!(
            "{what}: {took:.1?}; {count} enrolments meanwhile: median {:.0?}, worst {worst:.0?}",
            median(waits)
        );
        goal("each in under 1 s", format_args!("{worst:.0?}"), worst.as_secs() < 1);
        result.unwrap()
    }
}
