//! The agent: it makes a minion's key on the minion, enrols it, and heartbeats.

mod args;
mod asked_rotation;
mod cli;
mod client;
mod consul;
mod enrol;
mod file_watcher;
mod gate;
mod installation;
mod key_files;
mod lease;
mod leave;
mod machine;
mod master_key;
mod naming;
mod proof;
mod provisioner;
mod restart;
mod restarter;
mod retry;
mod run;
mod run_id;
mod salt_daemons;
mod salt_processes;
mod seal;
mod session;
mod settings;
mod shutdown;
mod sign_in;
mod sign_in_monitor;
mod ssh;
mod state;
mod status;
mod tokens;
mod tpm;

pub use cli::{command, main};
