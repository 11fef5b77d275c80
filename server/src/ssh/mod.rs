//! SSH trust within a pool.

mod shares;
mod trust_list;

pub use shares::{follow, member, react};
pub use trust_list::TrustList;
