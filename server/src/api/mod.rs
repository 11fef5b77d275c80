//! What operators ask of the server, and what they are told. The command line, the JSON API and the page all use
//! these. The replies are also what `--json` prints.
//!
//! Released routes and fields stay as they are: see `docs/api.md`.

mod changes;
mod instruction;
mod master_key;
pub mod openapi;
mod orders;
mod proofs;
mod requests;
mod rotations;
mod routes;
mod team;
mod tokens;
mod views;

pub use changes::*;
pub use instruction::*;
pub use master_key::*;
pub use orders::*;
pub use proofs::*;
pub use requests::*;
pub use rotations::*;
pub(crate) use routes::with_routes;
pub use routes::{BACKUP_PATH, Operation};
pub use team::*;
pub use tokens::*;
pub use views::*;
