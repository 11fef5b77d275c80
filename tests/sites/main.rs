//! Sites that work without saltward, and must go on working with it: `docs/sites.md`, beside real Salt.

#[macro_use]
extern crate saltward_tests;

mod configs;
mod differential;
mod gate;
mod generator;
mod key_readers;
mod key_text;
mod master_key;
mod minion_files;
mod shared_keys;

use saltward_tests::{Machine, Site};

/// A machine whose minion has signed in as `id`, and has never met saltward.
fn working_without_saltward(site: &Site, id: &str) -> Machine {
    let mut machine = site.agentless(id);
    machine.minion.sign_in();
    machine
}

/// Requires that the minion, started afresh beside its running agent, signs in and answers.
#[track_caller]
fn still_signs_in(site: &Site, machine: &mut Machine, id: &str) {
    machine.start_agent();
    site.server.wait_for_heartbeats(id, 2);
    machine.run("enroll --if-needed").succeeds();
    machine.minion.sign_in();
    site.master.wait_for_ping(id);
}
