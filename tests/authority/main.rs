//! No stranger gets an id, no key is lost, and a decision holds.
//!
//! Where a test is about who gets in, it signs in to real Salt and asks for the pillar.

#[macro_use]
extern crate saltward_tests;

mod backups;
mod bans;
mod consent;
mod decisions;
mod fleet;
mod key_text;
mod races;
