//! How a machine got in, and what it has proved of itself.

use std::sync::Arc;

use jiff::Timestamp;
use saltward_proto::{KeyId, MinionId, PoolName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Seq, Sightings};

/// Part of an incarnation. It follows the machine through a key rotation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// `None` where a release that did not record it has left no trace.
    pub way: Option<Way>,
    pub proof: Option<Arc<Attested>>,
    pub sightings: Sightings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Way {
    Grant,
    PoolToken,
    Proof,
    Tpm,
    Approval,
    Admit,
    /// It was accepted in Salt, outside saltward.
    Salt,
}

/// What a platform has signed for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attested {
    pub rule: String,
    /// The platform's own name for the machine, which it never uses again.
    pub machine: String,
}

/// A minion's proof that a join rule has accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proven {
    pub attested: Arc<Attested>,
    pub pool: PoolName,
}

/// What a key has shown besides a token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shown {
    pub proof: Option<Proven>,
    /// The hash of the endorsement key.
    pub tpm: Option<KeyId>,
}

/// A TPM whose new keys may have an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TpmBinding {
    pub minion: MinionId,
    pub tpm: KeyId,
    /// For its next key. `None` keeps the id's own.
    pub pool: Option<PoolName>,
    pub bound_at: Timestamp,
    pub bound: Seq,
    /// The token or the operator credential that vouched for it. Revoking that ends the binding.
    pub token: Option<String>,
}
