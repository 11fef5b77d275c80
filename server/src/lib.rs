//! The saltward server, and the commands that operators give it. `docs/architecture.md` is the map.

mod admin;
mod cli;
mod daemon;
mod doctor;
mod guardian;
mod hints;
mod identity;
mod ledger;
mod model;
mod policy;
mod registry;
mod roster;
mod settings;
mod state_dir;
mod time;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use cli::{command, main};

/// Every lock here guards plain data that is whole after each statement, so poisoning means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
