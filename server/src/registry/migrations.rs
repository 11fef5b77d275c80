//! The versions of the schema. A released migration is never edited; a change is a new one.

pub const MIGRATIONS: &[&str] = &[
    include_str!("001_initial.sql"),
    include_str!("002_flat_costs.sql"),
    include_str!("003_machines.sql"),
    include_str!("004_team.sql"),
    include_str!("005_proofs.sql"),
    include_str!("006_beats.sql"),
    include_str!("007_authority.sql"),
    include_str!("008_master_key.sql"),
];

/// The version that this program writes.
pub const SCHEMA: u64 = MIGRATIONS.len() as u64;
