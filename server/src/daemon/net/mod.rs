//! Ports, connections and requests, and the limits on them.

pub mod allowance;
pub mod budget;
pub mod datagrams;
pub mod fields;
pub mod http;
pub mod large_bodies;
pub mod limiter;
pub mod listener;
pub mod pieces;
pub mod queue;
pub mod tickets;
