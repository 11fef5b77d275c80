//! Salt's configuration, read the way Salt reads it.

mod files;
mod master;
mod minion;
mod yaml_id;

pub use master::{MasterConfig, user_name};
pub use minion::{MinionConfig, OwnSettings};
