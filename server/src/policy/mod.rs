//! Every decision, as pure functions: state and time in, a decision and its reason out.
//! Nothing here reads a file, a database or a clock.

pub mod access;
pub mod admission;
pub mod adoption;
pub mod aes;
pub mod consul;
pub mod enrolment;
pub mod history;
pub mod holds;
pub mod inventories;
pub mod key_rotation;
pub mod leaving;
pub mod liveness;
pub mod master_key;
pub mod minion_down;
pub mod orders;
pub mod outside;
pub mod pace;
pub mod proofs;
pub mod reconcile;
pub mod sharing;
pub mod silence;
pub mod ssh;
pub mod tokens;
pub mod tpms;
pub mod wipes;
pub mod work;

use std::time::Duration;

/// A pool's policy. `None` is never.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pool {
    pub replace_after: Option<Duration>,
    pub retire_after: Option<Duration>,
    pub rotate_after: Option<Duration>,
    pub retire_when_gone: bool,
    pub brake: bool,
    pub share_ssh_keys: bool,
    pub revoke_consul_tokens_on_silence: bool,
}
