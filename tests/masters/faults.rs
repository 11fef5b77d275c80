//! Each part fails in turn, in the middle of enrolments.

use nix::sys::signal::Signal;
use saltward_tests::{Machine, Salt, Site, wait_until};

use crate::pair::{Pair, accepted};

const WAVE: usize = 6;

type Step = fn(&mut Pair);

const FAULTS: [(&str, Step, Step); 6] = [
    ("server-a", |pair| pair.a.server.kill(), |pair| pair.a.server.start()),
    ("server-b", |pair| pair.b.server.kill(), |pair| pair.b.server.start()),
    ("database", |pair| pair.database.crash(), |pair| pair.database.restart()),
    ("link", |pair| pair.link.cut(), |pair| pair.link.repair()),
    ("master-a", |pair| pair.a.master.stop(), |pair| pair.a.master.start()),
    ("master-b", |pair| pair.b.master.stop(), |pair| pair.b.master.start()),
];

#[test]
fn whatever_fails_the_stores_agree_no_enrolment_is_lost_and_no_live_minion_is_retired() {
    let settings = "ping-timeout = '10s'\n[pools.web]\nretire-after = '5s'";
    let Some(mut pair) = Pair::live(Salt::V3008, settings) else { return };
    // These two have no minion that could answer a ping, so only their heartbeats keep their keys.
    let mut machines: Vec<(String, Machine)> = [("at-a", &pair.a), ("at-b", &pair.b)]
        .map(|(id, site)| (id.into(), site.heartbeating(id, "web")))
        .into();
    let tokens = pair.sites().map(|site| site.server.token("--match *"));

    for (name, fault, repair) in FAULTS {
        let wave: Vec<_> =
            (0..WAVE).map(|number| (format!("{name}-{number}"), pair.a.machine().with_key())).collect();
        let ask = |(number, (id, machine)): (usize, &(String, Machine))| {
            machine.start_enrolling(&tokens[number % 2], &format!("--id {id}"))
        };
        let mut claims: Vec<_> = wave.iter().enumerate().take(WAVE - 2).map(ask).collect();
        wait_until("the first of the wave", || {
            pair.a.master.ids(saltward_tests::Folder::Accepted).len() > machines.len()
        });
        fault(&mut pair);
        claims.extend(wave.iter().enumerate().skip(WAVE - 2).map(ask));

        // Each fault but the database's own lasts for longer than the pool allows silence.
        match name {
            "database" => drop(pair.a.server.wait_for_problem("database-down")),
            "server-a" => outlast_the_pool(&pair.b, "at-a"),
            "link" => {
                pair.a.server.wait_for_problem("cannot-retire");
            }
            _ => outlast_the_pool(&pair.a, "at-b"),
        }
        repair(&mut pair);
        claims.into_iter().for_each(|claim| drop(claim.finish().succeeds()));
        machines.extend(wave);

        let expected = machines.iter().map(|(id, machine)| (id.clone(), machine.fingerprint())).collect();
        wait_until(&format!("the stores to agree after {name}"), || {
            pair.sites().iter().all(|site| accepted(&site.master) == expected)
        });
        wait_until("both servers to be well", || {
            pair.sites().iter().all(|site| site.server.problem("database-down").is_none())
        });
        if name == "server-b" {
            // It has failed over, and goes back so that the cut link leaves it unheard.
            machines[1].1.enroll(&pair.b.server.token("--public"), "").outcome("unchanged");
        }
    }
    // Retirement was at work all along.
    pair.a.enrolled("dead", "web");
    pair.wait_for_key("dead", None);
    assert_eq!([pair.a.server.logged("retired"), pair.a.server.logged("revoked")].concat(), ["dead"]);
}

fn outlast_the_pool(site: &Site, id: &str) {
    site.server.wait_for_heartbeats(id, 6);
}

#[test]
fn with_the_database_down_heartbeats_are_answered_and_enrolments_wait() {
    let Some(mut pair) = Pair::offline("") else { return };
    let web1 = pair.a.heartbeating("web1", "default");
    let (web2, grant) = (pair.a.machine().with_key(), pair.a.server.grant("web2"));
    pair.database.crash();

    pair.sites().iter().for_each(|site| drop(site.server.wait_for_problem("database-down")));
    assert_eq!(web1.run("status --json").succeeds().json()["enrolled"], true);
    web2.enroll(&grant, "--wait 1s").fails(69).says("try again");
    pair.a.server.run("retire web1").fails(69);

    let claim = web2.start_enrolling(&grant, "");
    pair.database.restart();
    claim.finish().outcome("accepted");
    pair.wait_for_key("web2", Some(web2.fingerprint()));
    pair.wait_for_key("web1", Some(web1.fingerprint()));
}

#[test]
fn a_server_that_dies_at_any_step_of_following_never_brings_back_a_stale_key() {
    let Some(mut pair) = Pair::offline("") else { return };
    let rebuild = |site: &Site| {
        let machine = site.machine().with_key();
        machine.enroll(&site.server.grant("web1"), "").succeeds();
        machine.fingerprint()
    };
    rebuild(&pair.a);
    for step in 1.. {
        pair.b.server.die_at_step(step);
        rebuild(&pair.a);
        if !pair.b.server.disarm() {
            return assert!(step > 2);
        }
        let latest = rebuild(&pair.a);
        pair.b.server.start();
        pair.wait_for_key("web1", Some(latest));
        assert_eq!([pair.a.server.logged("noticed"), pair.a.server.logged("disagreed")].concat(), [""; 0]);
    }
}

#[test]
fn a_frozen_server_counts_as_absent() {
    let Some(pair) = Pair::offline("") else { return };
    pair.b.server.signal(Signal::SIGSTOP);
    pair.a.server.wait_for_problem("master-absent");
    let web1 = pair.a.enrolled("web1", "default");
    pair.b.server.signal(Signal::SIGCONT);
    pair.wait_for_key("web1", Some(web1.fingerprint()));
}
