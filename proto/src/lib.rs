//! What agent and server say to each other. `docs/protocol.md` describes it for people.

mod address;
pub mod bootstrap;
pub mod datagram;
mod endorsement;
mod id_glob;
pub mod inventory;
mod key_id;
pub mod messages;
mod names;
pub mod pace;
pub mod proof;
pub mod ssh;
pub mod tls;
mod token;
pub mod tpm;

pub use address::{Address, Contact};
pub use endorsement::Endorsement;
pub use id_glob::IdGlob;
pub use key_id::KeyId;
pub use names::{MinionId, PoolName};
pub use token::{Secret, Token, TokenKind};

/// The port that a server listens on unless told otherwise.
pub const DEFAULT_PORT: u16 = 4507;

/// The largest request body that a server reads, in bytes.
pub const MOST_BODY_BYTES: usize = 64 * 1024;

/// `N` random bytes as hex, for names that must never repeat.
pub fn random_name<const N: usize>() -> String {
    hex::encode(rand::random::<[u8; N]>())
}
