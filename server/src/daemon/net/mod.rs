//! Ports, connections and requests, and the limits on them.

pub mod budget;
pub mod datagrams;
pub mod http;
pub mod limiter;
pub mod listener;
pub mod pieces;
pub mod queue;
pub mod tickets;
