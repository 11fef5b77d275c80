//! What pings cost a real master whose keys have no agent.

use std::time::{Duration, Instant};

use saltward_tests::{Folder, Master, Salt, Sandbox, Site, files};

use crate::bulk::place;
use crate::commands::DEFAULT_TIMERS;
use crate::measure::{finish, goal, median, time};
use crate::probe::Probe;

pub fn on_3006() {
    ping_and_prune(Salt::V3006, 30_000);
}

pub fn on_3008() {
    ping_and_prune(Salt::V3008, 30_000);
}

pub fn on_3006_at_a_hundred_thousand() {
    ping_and_prune(Salt::V3006, 100_000);
}

fn ping_and_prune(salt: Salt, keys: usize) {
    let mut master = Master::new(&Sandbox::default(), salt).with_workers(3).with_folders();
    files::write(
        &master.config_dir().join("master.d/defaults.conf"),
        "gather_job_timeout: 10\nloop_interval: 60\n",
    );
    place(&master, Folder::Accepted, keys);
    master.start();
    let site = Site::around(master, &format!("{DEFAULT_TIMERS}\nping-interval = 'never'"));
    let (mut probe, mut live) = (Probe::new(&site), site.agentless("live"));
    live.minion.sign_in();
    site.master.wait_for_ping("live");

    let ping = || {
        time(|| {
            assert!(finish(site.master.command("salt").args(["-t60", "live", "test.ping"])).contains("True"))
        })
    };
    let alone: Vec<_> = (0..9).map(|_| ping()).collect();
    let compare = |what: &str, is_done: &dyn Fn() -> bool| {
        let (began, mut times) = (Instant::now(), Vec::new());
        while !is_done() {
            times.push(ping());
        }
        let worst = |times: &[Duration]| times.iter().copied().max().unwrap();
        let [usual, meanwhile] = [&alone, &times].map(|times| median(times.iter().copied()));
        println!(
            "{what} of {keys} keys on {salt:?}: {:.0?}; salt live test.ping: median {meanwhile:.2?}, worst {:.2?} of {}; \
             alone: {usual:.2?}, worst {:.2?}; at worst {:.2} times as long",
            began.elapsed(),
            worst(&times),
            times.len(),
            worst(&alone),
            worst(&times).div_duration_f64(usual),
        );
        let ratio = meanwhile.div_duration_f64(usual);
        goal("at most twice as long", format_args!("{ratio:.2}"), ratio <= 2.0);
    };

    let bus = site.master.bus();
    site.server.configure(DEFAULT_TIMERS);
    site.server.reload();
    compare("the routine ping", &|| {
        let ours = bus.jobs().into_iter().filter(|job| job["tgt_type"] != "glob");
        ours.map(|job| job["minions"].as_array().unwrap().len()).sum::<usize>() > keys
    });
    assert_eq!(site.server.problem("cannot-ping"), None);

    let mut prune = site.server.command("prune --unseen-for 1m --match web* --yes");
    probe.during("prune", || {
        let prune = std::thread::spawn(move || finish(&mut prune));
        compare("prune", &|| prune.is_finished());
        prune.join().unwrap()
    });
    assert!(site.master.ids(Folder::Accepted).iter().all(|id| !id.starts_with("web")));
}
