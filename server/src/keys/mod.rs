//! Salt's key store: an observer that judges outside writes, and a reconciler that does owed work.

pub mod bans;
pub mod caches;
pub mod displaced;
mod hints;
pub mod lifecycle;
mod observer;
mod origin;
mod reconciler;
pub mod tpms;

pub use hints::{Hint, Hints};
pub use observer::{Observer, UNSETTLED, Unchanged, all_ids, check_settled, unsettled};
pub use reconciler::Reconciler;
