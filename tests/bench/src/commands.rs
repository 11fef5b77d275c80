//! Whole commands, beside Salt 3006's own.

use std::time::Duration;

use saltward_salt::KeyPair;
use saltward_tests::{Folder, Machine, Master, Salt, Sandbox, Site, files, wait_until};

use crate::keys::{Key, keys};
use crate::measure::{compare, finish, goal, median, memory, time};
use crate::minion::name;

/// The harness shortens these for tests.
pub const DEFAULT_TIMERS: &str = "heartbeat = '30s'\nping-timeout = '10s'";

pub fn fill(master: &Master, keys: &[Key]) {
    keys.iter()
        .enumerate()
        .for_each(|(number, key)| master.place(Folder::Accepted, &name(number), &key.public));
}

pub fn replace() {
    let master = Master::new(&Sandbox::default(), Salt::V3006).with_folders();
    fill(&master, &keys(10_000));
    let salt_key = |arguments: &[&str]| finish(master.command("salt-key").args(arguments));
    let by_salt_key = median((0..5).map(|number| {
        let id = name(number);
        let deleting = time(|| salt_key(&["-y", "-d", &id]));
        master.place(Folder::Pending, &id, &master.sandbox.key().public);
        deleting + time(|| salt_key(&["-y", "-a", &id]))
    }));
    files::remove(&master.dfn());

    // With no master running, there is nobody to rotate the key that each replacement asks for.
    master.configure("id: master");
    let site = Site::around(master, DEFAULT_TIMERS);
    let replace = |number: usize, machine: Machine| {
        let took = time(|| {
            let grant = finish(&mut site.server.command(&format!("token create --id {}", name(number))));
            finish(machine.command("enroll").env("SALTWARD_TOKEN", grant.trim()))
        });
        site.assert_accepts(&name(number), &machine);
        took
    };
    let ready: Vec<_> = (0..41).map(|_| site.machine().with_key()).collect();
    let replacing =
        median(ready.into_iter().enumerate().map(|(number, machine)| replace(100 + number, machine)));
    compare("replace one of 10,000 keys", replacing, "salt-key -d and -a", by_salt_key, Some(100.0));

    // Finding primes takes a very uneven time, hence the mean of many.
    const RUNS: u32 = 400;
    let making =
        (0..RUNS).map(|number| replace(200 + number as usize, site.machine())).sum::<Duration>() / RUNS;
    let alone = (0..RUNS).map(|_| time(|| KeyPair::generate(2048).unwrap())).sum::<Duration>() / RUNS;
    let ratio = making.div_duration_f64(alone);
    println!("the same, making the key: {making:.2?}; making a key alone: {alone:.2?}");
    goal("at most 1.5 times as long", format_args!("{ratio:.2}"), ratio <= 1.5);
}

pub fn prune() {
    const OURS: u32 = 1000;
    const SALTS: u32 = 100;
    let keys = keys((SALTS + OURS) as usize);
    let mut master = Master::new(&Sandbox::default(), Salt::V3006).with_workers(3).with_folders();
    files::write(
        &master.config_dir().join("master.d/defaults.conf"),
        "gather_job_timeout: 10\nloop_interval: 60\n",
    );
    fill(&master, &keys[..SALTS as usize]);
    master.start();
    let theirs = time(|| finish(master.command("salt-run").args(["manage.down", "removekeys=True"])));
    assert_eq!(master.ids(Folder::Accepted), [""; 0]);

    fill(&master, &keys);
    let site = Site::around(master, &format!("{DEFAULT_TIMERS}\nping-interval = 'never'"));
    wait_until("the keys to be unseen", || site.server.ids("--unseen-for 4s").len() == keys.len());
    let prune = |more: &str| {
        time(|| finish(&mut site.server.command(&format!("prune --unseen-for 1s --yes {more}"))))
    };
    let as_many = prune("--match web0000??");
    assert_eq!(site.master.ids(Folder::Accepted).len(), OURS as usize);
    let ours = prune("");
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);
    compare(&format!("prune, {SALTS} keys"), as_many, "manage.down removekeys=True", theirs, None);
    println!("prune, {OURS} keys: {ours:.1?}");
    compare("for each key", ours / OURS, "manage.down", theirs / SALTS, Some(20.0));
}

pub fn idle_agent() {
    let site = Site::live(Salt::V3006, "");
    let machine = site.working("web1", "default");
    site.server.wait_for_heartbeats("web1", 20);
    let minion = files::read(&machine.root.join("minion.pid")).trim().parse().unwrap();
    let [agent, minion] = [machine.agent_pid(), minion].map(|pid| memory(pid, "VmRSS"));
    println!("the idle agent: {agent:.1} MiB resident; salt-minion's main process: {minion:.1} MiB");
    goal("at most 10 MiB", format_args!("{agent:.1} MiB"), agent <= 10.0);
}
