//! Random histories with a stranger who knows every public key, and with outsiders who write the store between
//! any two steps of a command, which may also be killed.
//!
//! - Authority: the stranger's key is never in an accepted file, nor is any text that no honest machine sends.
//! - Archive: a key that was on disk is there or in the registry, unless an outsider destroyed it unseen.
//! - Decisions: saltward accepts no banned or declined key until `unban`, and autosign accepts no banned one.
//! - Agreement: once all is quiet, each store holds what the registry says, or `status` names the id.

mod cases;
mod history;
mod outsiders;
mod site;
mod steps;
mod stranger;

use std::cell::RefCell;
use std::collections::HashSet;

use history::History;

use super::world::World;

const SETTINGS: &str = "heartbeat = '1s'";

/// Returns what kinds of thing happened. `masters` makes those of each history.
fn try_histories(cases: u32, masters: impl Fn() -> Vec<World>) -> HashSet<String> {
    let seen = RefCell::new(HashSet::new());
    let result = super::runner(cases).run(&steps::steps(), |steps| {
        let mut history = History::new(masters());
        for step in steps {
            history.take(step);
        }
        history.quieten();
        seen.borrow_mut().extend(history.site.borrow_mut().seen.drain());
        Ok(())
    });
    result.unwrap();
    seen.into_inner()
}

#[test]
fn no_stranger_gets_in_and_no_key_is_lost_in_any_history() {
    let seen = try_histories(128, || vec![World::new(SETTINGS)]);
    // Promises are easily kept where nothing happens.
    for command in ["Enrol", "Approve", "ApproveAll", "Decline", "RetireAll", "BanId", "BanKey", "Prune"] {
        for event in [command, &format!("{command} was raced")] {
            assert!(seen.contains(event), "no history had: {event}");
        }
    }
    for event in ["killed", "StrangerEnrols", "closed to autosign"] {
        assert!(seen.contains(event), "no history had: {event}");
    }
}

/// `masters` makes two masters from the settings that give them one registry.
fn try_with_two_masters(masters: impl Fn(&str) -> [World; 2]) {
    let Some(server) = saltward_tests::Postgres::start(&Default::default()) else { return };
    let seen = try_histories(6, || {
        let database = server.create(&format!("d{}", saltward_proto::random_name::<4>()));
        masters(&format!("database = '{database}'\n{SETTINGS}")).into()
    });
    assert!(seen.contains("killed") && seen.iter().any(|event| event.ends_with("was raced")), "{seen:?}");
}

#[test]
fn no_stranger_gets_in_and_no_key_is_lost_beside_a_second_master() {
    try_with_two_masters(|settings| [1, 2].map(|master| World::numbered(master, settings)));
}

#[test]
fn no_stranger_gets_in_and_no_key_is_lost_in_a_salt_cluster() {
    try_with_two_masters(World::cluster);
}
