//! What operators are shown, and the words for the policy's reasons. Views only read.

pub mod access;
pub mod approvals;
pub mod bootstrap;
pub mod census;
pub mod charts;
pub mod evidence;
pub mod inventories;
pub mod key_rotations;
pub mod list;
pub mod log;
pub mod master_key;
pub mod masters;
pub mod obstacles;
pub mod origin;
pub mod pools;
pub mod problems;
pub mod proofs;
mod rows;
pub mod search;
pub mod show;
pub mod status;
pub mod tls_key_users;
pub mod tokens;
pub mod wording;
