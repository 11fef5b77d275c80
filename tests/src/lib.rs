//! Runs the real programs against real Salt, on loopback and in temporary folders.
//!
//! Most tests start from a [`Site`]: one master and its saltward server. [`Site::machine`] adds a host with a
//! minion and an agent. Everything stops when it is dropped, and a failing test prints every log.

mod bus;
pub mod consul;
mod disk;
pub mod files;
mod issuer;
mod key;
mod machine;
mod manual;
mod master;
mod metrics;
mod minion;
mod network;
mod output;
mod page;
mod port;
pub mod postgres;
mod process;
mod programs;
mod reaper;
mod sandbox;
mod server;
mod site;
mod skip;
mod steps;
mod tpm;
mod wait;
mod wire;

pub use bus::Bus;
pub use disk::Disk;
pub use issuer::Issuer;
pub use key::{Key, fingerprint, public_key};
pub use machine::Machine;
pub use manual::documented;
pub use master::{Folder, Master};
pub use metrics::Metrics;
pub use minion::Minion;
pub use network::Network;
pub use output::{Output, strings};
pub use page::{Page, Reply, page_settings};
pub use port::free_port;
pub use postgres::Postgres;
pub use process::{Process, run, words};
pub use programs::{Salt, program, tool};
pub use sandbox::Sandbox;
pub use server::{Server, UNHURRIED};
pub use site::Site;
pub use skip::{is_root, skip};
pub use tpm::Tpm;
pub use wait::{wait_for, wait_until};
pub use wire::{Bare, Wire};
