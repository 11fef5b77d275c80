//! What the server does by itself, and its slow work outside the writer's turn: pings, Consul and Salt's cache.

pub mod aes_rotation;
pub mod announcer;
pub mod bus;
pub mod caches;
pub mod consul_sweep;
pub mod consul_tokens;
pub mod duties;
pub mod file_watcher;
pub mod inventory;
pub mod jobs;
pub mod key_rotation;
pub mod master_starts;
pub mod minion_check;
pub mod peers;
pub mod pinger;
pub mod routine_ping;
pub mod sign_in_check;
pub mod survey;
