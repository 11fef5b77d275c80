//! The agent: it makes a minion's key on the minion, enrols it, and heartbeats.

mod args;
mod cli;
mod client;
mod consul;
mod depart;
mod enrol;
mod key_files;
mod machine;
mod naming;
mod patience;
mod restart;
mod run;
mod run_id;
mod session;
mod settings;
mod ssh;
mod state;
mod status;
mod tokens;
mod watch;

pub use cli::{command, main};
