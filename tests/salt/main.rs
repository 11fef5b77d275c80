//! Acceptance tests: what a user sees of both programs, beside real Salt. Run them with `make test`.

#[macro_use]
extern crate saltward_tests;

mod agent_hangs;
mod agentless;
mod backup;
mod bans;
mod batches;
mod caches;
mod clones;
mod config;
mod consent;
mod decisions;
mod disks;
mod doctor;
mod events;
mod failures;
mod grains;
mod hangs;
mod history;
mod holds;
mod ids;
mod key_files;
mod key_rotation;
mod key_safety;
mod layers;
mod lifecycle;
mod limits;
mod lockouts;
mod master_load;
mod minion_down;
mod monitoring;
mod operator;
mod outages;
mod outside_writes;
mod ownership;
mod protocol;
mod races;
mod recipes;
mod retirement;
mod salt_config;
mod samples;
mod sessions;
mod tokens;
mod wording;
