//! Crashes, and hosts and clients that misbehave.

mod crashes;
mod hardship;
mod operation;
mod silence;
