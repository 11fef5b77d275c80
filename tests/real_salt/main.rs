//! saltward beside Salt as sites really run it: other releases, other kinds of key, and operators' own habits.
//!
//! Where a set-up works with Salt alone, its test shows that first.

#[macro_use]
extern crate saltward_tests;

mod guide;
mod master_key;
mod alerts;
mod join_recipes;
mod proof_keys;
mod obstacles;
mod key_kinds;
