//! Crashes, and hosts and clients that misbehave.

mod crashes;
mod datagrams;
mod hardship;
mod networks;
mod operation;
mod silence;
