//! What both programs need from their host, and nothing that knows about Salt or the protocol.

pub mod cli;
pub mod durable;
mod errand;
pub mod failpoint;
mod failure;
pub mod schema;
pub mod settings;
pub mod span;
pub mod text;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use errand::Errands;
pub use failure::{Failure, IoContext, Kind, Result};

/// For a lock on plain data that is valid after each statement, so that poisoning can be ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
