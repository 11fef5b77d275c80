//! The guardian with a real registry and real files, on a clock that the test turns.

mod histories;
mod limits;
mod outside_writes;
pub mod world;
