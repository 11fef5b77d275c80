//! The page's screens for a large fleet, and what open pages cost an enrolment.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use rmpv::Value;
use saltward_tests::{Folder, Master, Page, Salt, Sandbox, Site, files, page_settings, public_key};

use crate::commands::DEFAULT_TIMERS;
use crate::keys::keys;
use crate::load::enrol_all;
use crate::measure::{block_on, finish, goal, median, time};
use crate::minion::{minions, name};
use crate::probe::Probe;

const ACCEPTED: usize = 100_000;
const RETIRED: usize = 10_000;
const PENDING: usize = 1000;
const GOAL: Duration = Duration::from_millis(100);
const RUNS: usize = 21;
const PAGES: usize = 10;
const ROUND: Duration = Duration::from_secs(30);

pub fn at_a_hundred_thousand() {
    let site = fleet();
    let key = &site.master.accepted(&name(ACCEPTED / 2)).unwrap()[..23];
    let by_key = format!("/machines?q={key}");
    let screens = [
        "/",
        "/machines",
        "/machines?page=1500",
        "/machines?q=web0777",
        "/machines?q=10.1.134.",
        &by_key,
        "/machines?state=retired",
        "/machines?seen=older",
        "/machine?id=web050000",
        "/approvals",
        "/tokens",
        "/prune",
        "/log",
        "/log?actor=nobody",
    ];
    let [whole, narrow] = ["admin", "admin --match web*"].map(|role| site.server.operator("alice", role));
    // Until the server has taken in the file watcher's news of all that.
    finish(&mut site.server.command("list --ids"));
    let pages = [&whole, &narrow].map(|credential| Page::signed_in(&site.server, credential));
    for url in screens {
        let [(usual, worst), with_glob] = pages.each_ref().map(|page| {
            let times = Vec::from_iter((0..RUNS).map(|_| time(|| assert_eq!(page.get(url).status, 200))));
            (median(times.clone()), times.into_iter().max().unwrap())
        });
        println!(
            "{url}: median {usual:.1?}, worst {worst:.1?}; with a glob {:.1?}, {:.1?}",
            with_glob.0, with_glob.1
        );
        let worst = worst.max(with_glob.1);
        goal(format_args!("under {GOAL:?}"), format_args!("{worst:.1?}"), worst < GOAL);
    }

    let mut probe = Probe::new(&site);
    for _ in 0..2 {
        probe.during("no page open", || std::thread::sleep(ROUND));
        for (how, pause) in [("every 2 s", Duration::from_secs(2)), ("without a pause", Duration::ZERO)] {
            let loads = probe.during(&format!("{PAGES} pages, each loading a screen {how}"), || {
                browse(&site, &whole, &screens, pause)
            });
            println!("  {loads} screens");
        }
    }
}

/// Every machine has enrolled today and has grains, so each screen has the most to go over.
fn fleet() -> Site {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    (0..PENDING)
        .for_each(|number| master.place(Folder::Pending, &format!("web-new{number}"), &public_key(number)));
    let site = Site::around(master, &format!("{}{DEFAULT_TIMERS}", page_settings()));
    let token = site.server.token("--match web*").parse().unwrap();
    block_on(enrol_all(minions(&keys(ACCEPTED + RETIRED), &token, site.server.port), &token, 16));
    files::make_dir(&site.master.cache_dir().join("grains"));
    for number in 0..ACCEPTED + RETIRED {
        let address = std::net::Ipv4Addr::from_bits((10 << 24) + number as u32).to_string();
        let grains = Value::Map(vec![
            ("os".into(), "Debian".into()),
            ("ipv4".into(), vec![Value::from(address)].into()),
        ]);
        let mut file =
            std::fs::File::create(site.master.cache_dir().join(format!("grains/{}.p", name(number))))
                .unwrap();
        rmpv::encode::write_value(&mut file, &grains).unwrap();
    }
    finish(&mut site.server.command("list --ids --history --seen-within 1d"));
    finish(&mut site.server.command("retire --match web1* --yes"));
    assert_eq!(site.master.ids(Folder::Accepted).len(), ACCEPTED);
    finish(&mut site.master.sandbox.command("sync"));
    site
}

/// Returns how many screens were loaded.
fn browse(site: &Site, credential: &str, screens: &[&str], pause: Duration) -> usize {
    let (is_over, loads) = (AtomicBool::new(false), AtomicUsize::new(0));
    std::thread::scope(|scope| {
        for _ in 0..PAGES {
            scope.spawn(|| {
                let page = Page::signed_in(&site.server, credential);
                while !is_over.load(Ordering::Relaxed) {
                    assert_eq!(
                        page.get(screens[loads.fetch_add(1, Ordering::Relaxed) % screens.len()]).status,
                        200
                    );
                    std::thread::sleep(pause);
                }
            });
        }
        std::thread::sleep(ROUND);
        is_over.store(true, Ordering::Relaxed);
    });
    loads.into_inner()
}
