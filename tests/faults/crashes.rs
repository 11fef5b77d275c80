//! Either program dies at every step of a change, and at random moments.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use saltward_tests::{Folder, Master, Postgres, Process, Salt, Sandbox, Site, files, run, wait_until};

use crate::operation::{Kind, Operation, assert_never_surprised, assert_settled};

const KINDS: [Kind; 5] = [Kind::Enrol, Kind::Replace, Kind::Rotate, Kind::Leave, Kind::Retire];

/// So that the server writes nothing by the clock, and each run has the same steps.
const QUIET: &str = "heartbeat = '1h'";

/// `attempt` runs the command so that something dies at that step, and says whether it did.
fn at_every_step(mut site: Site, kinds: &[Kind], attempt: impl Fn(&mut Site, &Operation, usize) -> bool) {
    for &kind in kinds {
        for step in 1.. {
            let id = format!("{kind:?}-{step}");
            let holder = (kind != Kind::Enrol).then(|| site.enrolled(&id, "default"));
            let operation = Operation::new(&site, kind, &id, holder);
            let has_died = attempt(&mut site, &operation, step);
            operation.assert_harmless(&site);
            assert_settled(&site, &id, site.master.accepted(&id).as_deref());

            run(&mut operation.command(&site)).succeeds();
            assert_settled(&site, &id, operation.result().as_deref());
            assert!(operation.machine.minion.has_a_matching_pair());
            if !has_died {
                assert!(step > 2, "{kind:?} has no failpoints; is this a release build?");
                println!("{kind:?}: {} steps", step - 1);
                break;
            }
        }
    }
    assert_never_surprised(&site);
}

#[test]
fn the_server_dies_at_every_step_on_sqlite() {
    the_server_dies_at_every_step(Site::offline(QUIET));
}

#[test]
fn the_server_dies_at_every_step_on_postgresql() {
    let sandbox = Sandbox::default();
    let Some(database) = Postgres::start(&sandbox) else { return };
    let master = Master::new(&sandbox, Salt::V3008).with_folders();
    the_server_dies_at_every_step(Site::around(master, &format!("{QUIET}\ndatabase = '{}'", database.url())));
}

fn the_server_dies_at_every_step(site: Site) {
    at_every_step(
        site,
        &[&KINDS[..], &[Kind::Ban, Kind::Approve, Kind::Restore]].concat(),
        |site, operation, step| {
            site.server.die_at_step(step);
            let is_acknowledged = run(&mut operation.command(site)).code == Some(0);
            let has_died = site.server.disarm();
            operation.assert_harmless(site);
            if has_died {
                site.server.start();
            }
            if is_acknowledged {
                assert_settled(site, &operation.id, operation.result().as_deref());
            }
            has_died
        },
    );
}

/// Nine keys are one more than the first batch.
#[test]
fn the_server_dies_at_every_step_of_restoring_a_wiped_store() {
    let mut site = Site::offline(QUIET);
    let folder = site.master.folder(Folder::Accepted);
    (0..9).for_each(|number| drop(site.enrolled(&format!("web{number}"), "default")));
    let store = files::snapshot(&folder);
    for step in 1.. {
        site.server.stop();
        store.keys().for_each(|path| files::remove(path));
        site.server.start();
        site.server.die_at_step(step);
        let is_acknowledged = run(&mut site.server.command("restore --since 1h")).code == Some(0);
        assert!(!is_acknowledged || files::snapshot(&folder) == store, "success was reported too early");
        let has_died = site.server.disarm();
        if has_died {
            site.server.start();
        }
        site.server.run("restore --since 1h").succeeds();
        assert_eq!(files::snapshot(&folder), store, "after step {step}");
        if !has_died {
            assert!(step > store.len(), "a restore has no failpoints; is this a release build?");
            println!("Restore: {} steps", step - 1);
            break;
        }
    }
    assert_eq!((site.server.logged("revoked"), site.server.problem("keys-vanished")), (vec![], None));
}

/// Like a retirement for silence, this removes a batch after a last ping by the real master.
#[test]
fn the_server_dies_at_every_step_of_a_prune() {
    const PRUNE: &str = "prune --unseen-for 1s --yes";
    let mut site = Site::live(Salt::V3008, &format!("{QUIET}\nmaster-grace = '0s'\nping-timeout = '1s'"));
    let wait_until_prunable = |site: &Site| {
        site.server.wait_for_master_up();
        wait_until("all to be unseen", || {
            site.server.ids("--state unmanaged --unseen-for 1s") == site.master.ids(Folder::Accepted)
        });
    };
    // The hour's one AES rotation is used up first, or its steps would be counted too.
    site.enrolled("first", "default").run("leave").succeeds();
    site.server.wait_for_no_rotation_owed();

    let mut keys = BTreeMap::new();
    for step in 1.. {
        let batch = ["a", "b"].map(|name| format!("dead{step}{name}"));
        keys.extend(batch.iter().map(|id| (id.clone(), site.agentless(id).fingerprint())));
        wait_until_prunable(&site);
        site.server.die_at_step(step);
        let is_acknowledged = site.server.run(PRUNE).code == Some(0);
        let has_died = site.server.disarm();
        if has_died {
            site.server.start();
        }
        // The batch goes whole, or not at all.
        let is_kept = !is_acknowledged && site.master.accepted(&batch[0]).is_some();
        batch.iter().for_each(|id| assert_settled(&site, id, is_kept.then_some(&keys[id])));

        wait_until_prunable(&site);
        site.server.run(PRUNE).succeeds();
        batch.iter().for_each(|id| assert_settled(&site, id, None));
        if !has_died {
            assert!(step > 2, "a prune has no failpoints; is this a release build?");
            println!("Prune: {} steps", step - 1);
            break;
        }
    }
    // No key was mistaken for one that an operator deleted, which would stay away.
    site.server.run("restore --since 1h").succeeds();
    keys.iter().for_each(|(id, key)| assert_settled(&site, id, Some(key)));
}

#[test]
fn the_agent_dies_at_every_step() {
    at_every_step(Site::offline(QUIET), &KINDS[..4], |site, operation, step| {
        operation.machine.die_at_step(step);
        let has_died = run(&mut operation.command(site)).code == Some(137);
        operation.machine.disarm();
        has_died
    });
}

/// `SALTWARD_SEED` gives another run.
#[test]
fn either_dies_at_a_thousand_random_moments_under_load() {
    const KILLS: usize = 1000;
    let mut random =
        StdRng::seed_from_u64(std::env::var("SALTWARD_SEED").map_or(1, |seed| seed.parse().unwrap()));
    let mut site = Site::offline("");
    let begin = |site: &Site, operation: Operation| (Process::start(&mut operation.command(site)), operation);
    let mut lanes: Vec<_> = (0..3)
        .map(|lane| begin(&site, Operation::new(&site, Kind::Enrol, &format!("lane{lane}"), None)))
        .collect();
    let (mut acknowledged, mut done) = (BTreeMap::new(), Vec::new());

    for kill in 0.. {
        // The moment of the kill is the point of this pause.
        std::thread::sleep(Duration::from_micros(random.random_range(0..60_000)));
        match random.random_range(0..2 * lanes.len()) {
            _ if kill >= KILLS => {}
            lane if lane < lanes.len() && lanes[lane].0.is_running() => {
                lanes[lane].0.signal(nix::sys::signal::SIGKILL)
            }
            _ => {
                site.server.kill();
                lanes.iter().for_each(|(_, operation)| operation.assert_harmless(&site));
                site.server.start();
            }
        }
        for (mut process, operation) in std::mem::take(&mut lanes) {
            operation.assert_harmless(&site);
            if process.is_running() {
                lanes.push((process, operation));
                continue;
            }
            let output = process.finish();
            if output.code != Some(0) {
                assert!(matches!(output.code, None | Some(69)), "{output}");
                lanes.push(begin(&site, operation));
                continue;
            }
            let result = operation.result();
            assert_settled(&site, &operation.id, result.as_deref());
            acknowledged.insert(operation.id.clone(), result.clone());
            done.push(operation.kind);
            if kill < KILLS || !KINDS.iter().all(|kind| done.contains(kind)) {
                // Now and then an id is left alone, to be found the same at the end.
                let (kind, id) = match result.filter(|_| random.random_bool(0.85)) {
                    Some(_) => (KINDS[random.random_range(1..KINDS.len())], operation.id),
                    None => (Kind::Enrol, format!("web{}", done.len())),
                };
                lanes.push(begin(&site, Operation::new(&site, kind, &id, Some(operation.machine))));
            }
        }
        if lanes.is_empty() {
            break;
        }
    }
    acknowledged.iter().for_each(|(id, result)| assert_settled(&site, id, result.as_deref()));
    assert_never_surprised(&site);
    println!("{} changes were acknowledged", done.len());
}
