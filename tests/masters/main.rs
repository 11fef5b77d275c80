//! Several masters, each with its server, on one real PostgreSQL.

mod database;
mod faults;
mod identity;
mod joining;
mod link;
mod liveness;
mod machines;
mod master_key;
mod pair;
mod proofs;
mod sign_in;
mod spread;
mod team;
mod tls;
