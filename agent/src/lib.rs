//! The agent: it makes a minion's key on the minion, enrols it, and heartbeats.

mod args;
mod cli;
mod client;
mod consul;
mod depart;
mod enrol;
mod gate;
mod installation;
mod key_files;
mod machine;
mod master_key;
mod naming;
mod neighbours;
mod patience;
mod restart;
mod review;
mod run;
mod run_id;
mod session;
mod settings;
mod sign_in;
mod ssh;
mod state;
mod status;
mod tokens;
mod watch;

pub use cli::{command, main};
