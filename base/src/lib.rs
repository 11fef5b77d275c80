//! What both programs need from their host, and nothing that knows about Salt or the protocol.

pub mod cli;
pub mod durable;
mod errand;
pub mod failpoint;
mod failure;
pub mod settings;
pub mod span;
pub mod text;

pub use errand::Errands;
pub use failure::{Failure, IoContext, Kind, Result};
