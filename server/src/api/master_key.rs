//! The master's own key, and the minions that do not follow a change of it.

use jiff::Timestamp;
use saltward_base::schema::Time;
use saltward_proto::MinionId;
use saltward_salt::Fingerprint;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{LagCause, MasterKeyHold};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowMasterKey {}

/// It counts and names only the ids that the caller may see.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MasterKey {
    /// As `master_finger` wants it. Null until the running master has shown which key it uses.
    pub fingerprint: Option<Fingerprint>,
    /// As `minion_master.pub` wants it.
    pub public_key: Option<String>,
    /// When saltward learnt it.
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// The key that went out of use at the last change. Null if there has been none.
    pub former: Option<Fingerprint>,
    /// Null unless something keeps every agent from having its turn.
    pub hold: Option<MasterKeyHold>,
    pub restarts_per_minute: u32,
    pub agents: usize,
    /// Those that have been given the key, and report nothing that keeps the minion from signing in.
    pub agents_with_key: usize,
    /// The minions that have not answered a ping since the last change.
    pub not_signed_in: Vec<MinionGroup>,
    /// The other minions that would not follow a change just now.
    pub would_not_follow: Vec<MinionGroup>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MinionGroup {
    pub cause: LagCause,
    pub count: usize,
    /// The first thousand.
    pub ids: Vec<MinionId>,
    /// The cause in words.
    pub message: String,
}
