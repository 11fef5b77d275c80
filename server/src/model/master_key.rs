//! The master's own key, and how far each minion has followed a change of it.

use jiff::Timestamp;
use saltward_proto::messages::Readiness;
use saltward_salt::KeyText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ListenTime, Seq};

/// The key that one master was last known to use.
#[derive(Clone, Debug)]
pub struct MasterKeyRecord {
    pub master: u64,
    pub key: KeyText,
    /// When its server first learnt it.
    pub since: Timestamp,
}

#[derive(Clone, Debug)]
pub struct MasterKeyChange {
    /// Its entry in the log.
    pub seq: Seq,
    pub noticed_at: Timestamp,
    /// The key that went out of use.
    pub former: KeyText,
}

/// How far one machine has followed. A change is named by its place in the log, and zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Following {
    /// The last change for which its agent has had its turn.
    pub offered: Seq,
    /// The last change after which its minion has answered a ping.
    pub answered: Seq,
    /// What its agent last said, and when. `None` if the agent is too old to say.
    pub readiness: Option<(ListenTime, Readiness)>,
}

impl Following {
    /// For a machine that is new since `change`, and so never had the former key.
    pub fn new_since(change: Seq) -> Self {
        Self { offered: change, answered: change, readiness: None }
    }

    pub fn merge(&mut self, other: &Self) {
        self.offered = self.offered.max(other.offered);
        self.answered = self.answered.max(other.answered);
        self.readiness = self.readiness.max(other.readiness);
    }
}

/// Why a minion has not followed a change of the master's key, or would not follow one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LagCause {
    NoAgent,
    MasterFinger,
    /// Its agent reports something else that keeps it from signing in.
    CannotSignIn,
    CannotRestart,
    AgentSilent,
    /// Its agent has not had its turn.
    Waiting,
    /// Its agent has had its turn.
    NoAnswer,
    #[serde(other)]
    Unknown,
}

/// Why no agent gets its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MasterKeyHold {
    Paused,
    DryRun,
    KeyUnknown,
    MastersDiffer,
    #[serde(other)]
    Unknown,
}
