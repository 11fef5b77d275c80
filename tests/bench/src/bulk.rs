//! Commands for a whole large store, while machines enrol.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use saltward_proto::messages::Leave;
use saltward_tests::{Folder, Master, Salt, Sandbox, Site, files, public_key, wait_until};
use tokio::task::JoinSet;

use crate::commands::DEFAULT_TIMERS;
use crate::keys::keys;
use crate::measure::{block_on, cpu, finish, memory, time};
use crate::minion::{minions, name};
use crate::probe::Probe;

const KEYS: usize = 100_000;

pub fn place(master: &Master, folder: Folder, keys: usize) {
    (0..keys).for_each(|number| master.place(folder, &name(number), &public_key(number)));
}

pub fn at_a_hundred_thousand() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).with_folders();
    master.configure("id: master");
    place(&master, Folder::Pending, KEYS);
    let site = Site::around(master, DEFAULT_TIMERS);
    let (mut probe, pid) = (Probe::new(&site), site.server.pid());
    let command = |line: &str| finish(&mut site.server.command(line));
    let file = |number| site.master.folder(Folder::Accepted).join(name(number));
    let all_are_in = || assert!((0..KEYS).all(|number| files::read(&file(number)) == public_key(number)));
    let wipe = || (0..KEYS).for_each(|number| files::remove(&file(number)));

    for line in [
        "status --json",
        "approve --match web*",
        "pool set web --match web*",
        "protect --match web*",
        "list",
        "backup b.db",
    ] {
        probe.during(line, || command(line));
    }
    all_are_in();

    probe.during("the wipe, until status names it", || {
        (wipe(), site.server.wait_for_problem("keys-vanished"))
    });
    site.enrolled("victim", "default");
    probe.during("restore --since 1h", || {
        std::thread::scope(|scope| {
            let mut restore = site.server.command("restore --since 1h");
            scope.spawn(move || finish(&mut restore));
            wait_until("the restore to be under way", || file(KEYS / 10).exists());
            println!("a ban in the middle of it: {:.0?}", time(|| command("ban victim")));
        });
    });
    all_are_in();

    wipe();
    probe.during("resume, right after another wipe", || command("resume"));
    probe.during("restore --since 1h, from the archive", || command("restore --since 1h"));
    all_are_in();
    println!("all {KEYS} were back each time; {:.0} MiB at most", memory(pid, "VmHWM"));

    let cpu_for = |work: &dyn Fn()| {
        wait_until("the server to be idle", || {
            cpu_within(pid, Duration::from_secs(2)) <= Duration::from_millis(200)
        });
        let before = cpu(pid);
        (time(work), cpu(pid) - before)
    };
    let (took, used) = cpu_for(&|| {
        files::remove(&file(7));
        wait_until("the revocation", || files::count(&site.server.log_file(), "deleted in Salt") > 0);
    });
    let idle = cpu_for(&|| std::thread::sleep(took)).1;
    println!(
        "one key deleted outside: believed after {took:.1?}, for {used:.0?} of CPU; idle for as long: {idle:.0?}"
    );
}

fn cpu_within(pid: u32, span: Duration) -> Duration {
    let before = cpu(pid);
    std::thread::sleep(span);
    cpu(pid) - before
}

/// Strangers at one address ask again as soon as they are answered.
pub fn nagging() {
    const STRANGERS: usize = 200;
    const FOR: Duration = Duration::from_secs(10);
    // With no limit on failures, only the order of turns protects the others.
    let site = Site::offline(&format!("{DEFAULT_TIMERS}\nfailed-enrolments-per-minute = 1000000000"));
    let (mut probe, token) = (Probe::new(&site), site.server.token("--public").parse().unwrap());
    for route in ["leave", "health"] {
        let strangers = minions(&keys(STRANGERS), &token, site.server.port);
        let asked: usize = probe.during(&format!("{STRANGERS} strangers ask for {route}"), || {
            block_on(async {
                let (mut tasks, began) = (JoinSet::new(), Instant::now());
                for mut stranger in strangers {
                    stranger.source = Ipv4Addr::new(127, 0, 2, 1);
                    tasks.spawn(async move {
                        let (leave, mut asked) = (Leave { id: stranger.id.clone(), run: None }, 0);
                        while began.elapsed() < FOR {
                            match route {
                                "leave" => assert!(!stranger.ask(&leave).await.unwrap().retired),
                                _ => stranger.get("/v1/health").await.unwrap(),
                            }
                            asked += 1;
                        }
                        asked
                    });
                }
                tasks.join_all().await.into_iter().sum()
            })
        });
        println!("  they were answered {asked} times");
    }
}
