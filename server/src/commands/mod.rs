//! One file for each thing that can be asked. Each gathers facts, asks the policy, and records the result.

pub mod admit;
pub mod authority;
pub mod backup;
pub mod consul;
pub mod enrol;
pub mod inventory;
pub mod key_rotation;
pub mod leave;
pub mod machines;
pub mod master_key;
pub mod orders;
pub mod provisioner;
pub mod prune;
pub mod read_back;
pub mod silence;
pub mod ssh;
pub mod syndics;
pub mod tokens;
pub mod upkeep;
