//! The saltward server, and the commands that operators give it. `docs/architecture.md` is the map.

mod api;
mod cli;
mod cluster;
mod commands;
mod consul;
mod daemon;
mod doctor;
mod guardian;
mod keys;
mod model;
mod policy;
mod registry;
mod roster;
mod settings;
mod ssh;
mod state_dir;
mod views;
mod web;

pub use cli::{command, main};
