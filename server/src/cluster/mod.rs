//! Several masters with one registry. With a single master, all of this has nothing to do.

mod membership;
pub mod ping;
mod replicate;
mod sync;

pub use membership::{begin_to_listen, drop_master, set_presence};
pub use replicate::react;
pub use sync::Cluster;
