//! saltward beside Salt as sites really run it: other releases, other kinds of key, and operators' own habits.
//!
//! Where a set-up works with Salt alone, its test shows that first.

#[macro_use]
extern crate saltward_tests;

mod agent_doubts;
mod alerts;
mod build_paths;
mod copies;
mod guide;
mod ids;
mod join_recipes;
mod key_kinds;
mod master_key;
mod obstacles;
mod pings;
mod proof_keys;
mod releases;
mod rollout;
mod running_master;
mod scenario;
mod set_ups;
