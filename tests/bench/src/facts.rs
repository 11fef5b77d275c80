//! Reading every minion's facts from the cache, beside Salt's own runner.

use nix::sys::signal::Signal;
use saltward_tests::{Folder, Master, Salt, Sandbox, Server, Site, files, run};

use crate::commands::{DEFAULT_TIMERS, fill};
use crate::keys::keys;
use crate::measure::{compare, finish, median, time};
use crate::minion::name;
use crate::probe::Probe;

const MINIONS: usize = 10_000;

pub fn on_both_layouts() {
    beside_salt_run(Salt::V3006, |id| format!("minions/{id}/data.p"));
    beside_salt_run(Salt::V3008, |id| format!("grains/{id}.p"));
}

fn beside_salt_run(salt: Salt, file_of: fn(&str) -> String) {
    let master = Master::new(&Sandbox::default(), salt).started();
    let mut site = Site { server: Server::new(&master, DEFAULT_TIMERS), master };
    site.agentless("real").minion.call("pillar.items");
    site.master.stop();
    files::remove(&site.master.folder(Folder::Accepted).join("real"));
    let real = std::fs::read(site.master.cache_dir().join(file_of("real"))).unwrap();
    fill(&site.master, &keys(MINIONS));
    for path in (0..MINIONS).map(|number| site.master.cache_dir().join(file_of(&name(number)))) {
        files::make_dir(path.parent().unwrap());
        std::fs::write(path, &real).unwrap();
    }
    files::backdate(&site.master.cache_dir(), 10);
    run(&mut site.master.sandbox.command("sync")).succeeds();

    let assert_all = |output: String, fact: &str| assert!(output.matches(fact).count() >= MINIONS);
    let runner = || finish(site.master.command("salt-run").args(["cache.grains", "*"]));
    let theirs = median((0..3).map(|_| time(|| assert_all(runner(), "saltversion:"))));

    let list = |server: &Server| finish(&mut server.command("list --json --seen-within 30d --history"));
    let (mut starts, mut reads) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        starts.push(time(|| site.server.start()));
        reads.push(time(|| assert_all(list(&site.server), r#""salt_version":"300"#)));
        site.server.stop();
        files::remove(&site.server.state_dir());
    }
    let first_start = median(starts.iter().zip(&reads).map(|(start, read)| *start + *read));
    println!("{salt:?}, with {} bytes of cache for each minion", real.len());
    println!("the first start alone, which records the keys: {:.2?}", median(starts));
    compare(
        "from the first start to a list of all facts",
        first_start,
        "salt-run cache.grains",
        theirs,
        None,
    );

    site.server.start();
    list(&site.server);
    if salt == Salt::V3006 {
        let salt_key = median((0..5).map(|_| time(|| finish(site.master.command("salt-key").arg("-F")))));
        let list = || finish(&mut site.server.command("list --json"));
        assert_all(list(), r#""salt_version":"300"#);
        let ours = median((0..21).map(|_| time(list)));
        compare("list --json, 10,000 keys with their facts", ours, "salt-key -F", salt_key, Some(50.0));
    }
    let mut probe = Probe::new(&site);
    let again = median((0..5).rev().map(|days| {
        // Frozen, so that it does not read the files while they change.
        site.server.signal(Signal::SIGSTOP);
        files::backdate(&site.master.cache_dir(), days);
        site.server.signal(Signal::SIGCONT);
        probe.during("reading all facts again", || time(|| list(&site.server)))
    }));
    compare("reading all facts again", again, "salt-run cache.grains", theirs, Some(10.0));
}
