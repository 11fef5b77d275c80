//! What each port answers.

pub mod agents;
pub mod downloads;
pub mod health;
pub mod heartbeats;
mod master_key;
pub mod metrics;
pub mod operators;
mod port;
mod provisioners;
