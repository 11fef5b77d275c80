//! Requests that only read, and their replies.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use jiff::Timestamp;
use saltward_base::Failure;
use saltward_base::schema::Time;
use saltward_base::span::{Limit, Span};
use saltward_consul::Accessor;
use saltward_proto::inventory::InventoryName;
use saltward_proto::{Address, IdGlob, KeyId, MinionId, PoolName};
use saltward_salt::{Fingerprint, Folder, Grains};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Entry, Event, MasterState, PlatformState, Seq, Way};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct List {
    #[serde(rename = "match")]
    pub glob: Option<IdGlob>,
    pub pool: Option<PoolName>,
    /// Any of these.
    pub state: Vec<State>,
    pub unseen_for: Option<Span>,
    pub seen_within: Option<Span>,
    /// Salt's traces count too.
    pub history: bool,
    pub older_than: Option<Span>,
    pub address: Option<IpAddr>,
}

/// Has Salt's cache read afresh. The reply is why it holds no history, if that is so.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReadHistory {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Alive,
    Silent,
    Unmanaged,
    Pending,
    Denied,
    Rejected,
    Held,
    Declined,
    Banned,
    Retired,
}

impl State {
    pub const ALL: [Self; 10] = {
        use State::*;
        [Alive, Silent, Unmanaged, Pending, Denied, Rejected, Held, Declined, Banned, Retired]
    };

    /// Of a file that saltward knows no more about.
    pub fn of(folder: Folder) -> Self {
        match folder {
            Folder::Accepted => Self::Unmanaged,
            Folder::Pending => Self::Pending,
            Folder::Denied => Self::Denied,
            Folder::Rejected => Self::Rejected,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Flag {
    Clone,
    SharedKey,
    Overwritten,
    Protected,
    AgentSilent,
    MinionDown,
    RotationOwed,
    Vanished,
    Waiting,
    ShutDown,
    Stopped,
    Gone,
    /// The text is not a plain key, so it cannot be approved, and its fingerprint is not Salt's.
    Malformed,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyRow {
    pub id: MinionId,
    pub state: State,
    /// `None` for a blank file, or a ban on an id that never had a key.
    pub fingerprint: Option<Fingerprint>,
    pub pool: Option<PoolName>,
    #[schemars(with = "Option<Time>")]
    pub last_seen: Option<Timestamp>,
    pub flags: Vec<Flag>,
    #[schemars(with = "Option<Time>")]
    pub accepted_at: Option<Timestamp>,
    /// When a key that is not accepted was written or held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub asked_at: Option<Timestamp>,
    #[schemars(with = "Option<Time>")]
    pub last_seen_in_salt: Option<Timestamp>,
    /// With the agent's own address first.
    pub machine: Grains,
    /// Null for a key that has never had the id, unless it has shown a proof.
    #[serde(default)]
    pub joined: Option<Joined>,
    #[serde(default)]
    pub platform: Option<Box<Platform>>,
    /// The TPM that a held key has proved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tpm: Option<KeyId>,
}

/// How a machine got in.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Joined {
    /// Null if that was not recorded.
    pub by: Option<Way>,
    /// The join rule that took its proof, and the platform's id of it by that rule.
    pub rule: Option<String>,
    pub machine: Option<String>,
}

/// What an inventory last said of a machine.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Platform {
    pub inventory: InventoryName,
    pub machine: String,
    pub state: PlatformState,
    #[schemars(with = "Time")]
    pub since: Timestamp,
    /// The last report lacks it, and it does not count as gone yet.
    pub missing: bool,
    /// The inventory has had no good report lately.
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Show {
    pub id: MinionId,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub id: MinionId,
    pub keys: Vec<KeyDetail>,
    pub problems: Vec<Problem>,
    /// The TPM that is bound to the id.
    #[serde(default)]
    pub tpm: Option<KeyId>,
    pub consul_tokens: Vec<Accessor>,
    pub log: Vec<Entry>,
    /// Whether the log has earlier entries than those.
    pub has_more_log: bool,
    /// Why Salt's cache says nothing of the machine, if that is so.
    pub no_history: Option<String>,
    /// Such as 3008, if the master could be asked.
    pub master_version: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyDetail {
    #[serde(flatten)]
    pub row: KeyRow,
    /// What `salt-key -f` prints on Salt 3008.
    pub file_fingerprint: Option<Fingerprint>,
    pub detail: String,
}

/// Something that needs an operator, with the command that fixes it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub code: String,
    pub ids: Vec<MinionId>,
    pub message: String,
    pub fix: String,
}

impl Problem {
    pub fn new(
        code: &str,
        ids: impl IntoIterator<Item = MinionId>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            code: code.to_owned(),
            ids: ids.into_iter().collect(),
            message: message.into(),
            fix: fix.into(),
        }
    }

    pub fn from_failure(code: &str, ids: impl IntoIterator<Item = MinionId>, failure: &Failure) -> Self {
        Self::new(code, ids, &failure.message, failure.next.clone().unwrap_or_default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListPools {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolRow {
    pub pool: PoolName,
    pub members: usize,
    pub alive: usize,
    pub replace_after: Limit,
    pub retire_after: Limit,
    pub rotate_after: Limit,
    #[serde(default)]
    pub retire_when_gone: bool,
    pub braked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListSshMembers {
    pub pool: Option<PoolName>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SshMember {
    pub pool: PoolName,
    pub shared: bool,
    pub member: saltward_proto::ssh::Member,
}

/// Asks for the Consul tokens of machines that are alive or may come back, which no sweep may touch.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListClaimedTokens {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReadLog {
    pub id: Option<MinionId>,
    pub since: Option<Span>,
    pub event: Option<Event>,
    /// One or more whole words of it.
    pub actor: Option<String>,
    /// Only entries with a higher `seq`.
    pub after: Seq,
    /// Only entries with a lower one.
    pub before: Option<Seq>,
    pub newest_first: bool,
    /// At most this many, and never more than 2,000.
    pub limit: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetProgress {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetStatus {}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub ok: bool,
    pub version: String,
    pub servers: Vec<Address>,
    pub pins: Vec<KeyId>,
    pub salt_master: MasterState,
    /// The release that the running master last said it is, such as `3008.7`.
    #[serde(default)]
    pub salt_version: Option<String>,
    /// Whether that is newer than any release that this saltward was tested with.
    #[serde(default)]
    pub salt_untested: bool,
    pub paused: bool,
    pub dry_run: bool,
    pub aes_rotation_owed: bool,
    pub consul_tokens_owed: usize,
    pub key_rotations_owed: usize,
    pub counts: BTreeMap<State, usize>,
    /// For the page's chart of accepted keys by the time since they were last seen.
    #[serde(skip)]
    pub ages: Vec<usize>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListMasters {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MasterRow {
    pub name: String,
    /// Whether it is the master of the server that answers.
    pub own: bool,
    pub connected: bool,
    /// Not known while its server is absent.
    pub salt_master: Option<MasterState>,
    pub addresses: Vec<Address>,
    pub pins: Vec<KeyId>,
    /// For how many ids its store has yet to be written.
    pub owed: u64,
    pub disagreements: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GetIdentity {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct IdentityState {
    pub file: PathBuf,
    /// The newest first.
    pub pins: Vec<KeyId>,
    /// `None` if there is no old key.
    pub reliance: Option<TlsKeyUsers>,
}

/// Who may not know the newest TLS key.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct TlsKeyUsers {
    pub masters: Vec<String>,
    pub agents: Vec<MinionId>,
    pub tokens: Vec<String>,
}

impl TlsKeyUsers {
    pub fn is_empty(&self) -> bool {
        self.masters.is_empty() && self.agents.is_empty() && self.tokens.is_empty()
    }
}
