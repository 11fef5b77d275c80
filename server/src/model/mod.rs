//! The things that the registry remembers.

mod access;
mod findings;
mod inventories;
mod join_rules;
mod listing;
mod liveness;
mod machines;
mod master_key;
mod masters;
mod origin;
mod time;

#[cfg(test)]
pub mod tests;

use std::net::IpAddr;
use std::sync::Arc;

pub use access::{Access, Need, Operator, OperatorName, Reach, Role};
pub use findings::{File, Findings};
pub use inventories::{Freshness, Inventory, PlatformState, Remit, Sighting, Sightings};
use jiff::Timestamp;
pub use join_rules::{JoinRole, JoinRule, KeySource, MinionClaims, is_loopback, is_safe_for_keys, select};
pub use listing::{Listed, Listing};
pub use liveness::{Beat, Liveness};
pub use machines::{KeyRotation, MachineRecord, SeenFile};
pub use master_key::{Following, LagCause, MasterKeyChange, MasterKeyHold, MasterKeyRecord};
pub use masters::{
    AesRotations, Master, MasterState, PingOutcome, PingRequest, Presence, StaleCache, Store, Urgency, Work,
};
pub use origin::{Attested, Origin, Proven, Shown, TpmBinding, Way};
use saltward_base::schema::Time;
use saltward_proto::{IdGlob, KeyId, MinionId, PoolName, TokenKind, ssh};
use saltward_salt::{Fingerprint, KeyText};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use time::{ListenTime, Now, millis};

/// A position in the log. It orders events whatever the clocks do.
pub type Seq = u64;

/// One id with one key.
#[derive(Clone, Debug)]
pub struct Incarnation {
    pub id: String,
    pub minion: MinionId,
    pub key: KeyText,
    pub pool: PoolName,
    /// The token that it last enrolled with.
    pub token: Option<String>,
    /// The last grant that let this key in, or a key that it was rotated from. The token itself may be forgotten.
    pub grant: Option<String>,
    /// Whether an agent has proved that it holds the key.
    pub managed: bool,
    /// It took the place of an agent's key while nobody was watching, and nobody has vouched for it since.
    pub unexplained: bool,
    pub began: Seq,
    pub since: ListenTime,
    pub life: Liveness,
    pub machine: MachineRecord,
    pub origin: Origin,
    pub end: Option<End>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub how: Ending,
    pub seq: Seq,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Silent,
    Pruned,
    /// An inventory said that its machine was destroyed.
    Gone,
    Retired,
    Left,
    Revoked,
    /// It went with many others, and an operator confirmed that.
    Vanished,
    Banned,
    Replaced,
    Rotated,
}

impl Ending {
    /// Whether the key may come back by itself.
    pub fn is_for_silence(self) -> bool {
        matches!(self, Self::Silent | Self::Pruned | Self::Gone)
    }

    /// Whether an operator or a provisioner meant its machine to stay out.
    pub fn is_a_removal(self) -> bool {
        matches!(self, Self::Retired | Self::Revoked | Self::Vanished | Self::Banned)
    }

    /// Completes "this key …".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Silent => "was retired for silence",
            Self::Pruned => "was pruned",
            Self::Gone => "was retired because its machine was gone",
            Self::Retired => "was retired",
            Self::Left => "was given up by its machine",
            Self::Revoked => "was deleted or rejected in Salt",
            Self::Vanished => "vanished with many others",
            Self::Banned => "was banned",
            Self::Replaced => "was replaced",
            Self::Rotated => "was rotated away",
        }
    }
}

/// The SSH keys of an incarnation, and where they came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub keys: ssh::Keys,
    pub source: Option<IpAddr>,
    pub source_is_own: bool,
}

/// What one pool was last told of one incarnation.
#[derive(Clone, Debug)]
pub struct Share {
    pub pool: PoolName,
    pub id: MinionId,
    pub key: KeyId,
    pub stamp: u64,
    /// `None` once it has gone.
    pub member: Option<Arc<ssh::Member>>,
}

/// A Consul token that no machine claims any more.
#[derive(Clone, Debug)]
pub struct OwedToken {
    pub accessor: saltward_consul::Accessor,
    pub auth_method: String,
    pub minion: MinionId,
    pub since: ListenTime,
}

/// A token, less its secret.
#[derive(Clone, Debug)]
pub struct TokenRecord {
    pub id: String,
    pub kind: TokenKind,
    /// The one id of a grant.
    pub minion: Option<MinionId>,
    pub glob: Option<IdGlob>,
    pub pool: PoolName,
    /// The provisioner credential that made this grant.
    pub parent: Option<String>,
    pub made: Seq,
    pub expires: Option<Now>,
    pub uses: u64,
    pub max_uses: Option<u64>,
    pub revoked: bool,
    /// For an operator credential.
    pub operator: Option<Operator>,
    /// The operator credential that made it.
    pub made_by: Option<String>,
}

impl TokenRecord {
    pub fn id_if_grant(&self) -> Option<String> {
        (self.kind == TokenKind::Grant).then(|| self.id.clone())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TokenState {
    Valid,
    Spent,
    Expired,
    Revoked,
}

/// The latest answer to a key that is not in: held for an operator, or waiting for its turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub minion: MinionId,
    pub key: KeyText,
    pub waiting: bool,
    pub reason: String,
    /// Who asked. `None` for a key that no machine presented.
    pub source: Option<String>,
    /// The valid token that came with it, which decides its pool if it is approved.
    pub token: Option<String>,
    pub first_asked: ListenTime,
    pub last_asked: ListenTime,
    /// When it first asked, for people.
    pub asked_at: Timestamp,
    /// Whose allowance it counts against.
    pub origin: Option<String>,
    /// It counts if the key is approved.
    pub shown: Shown,
}

impl Hold {
    /// For a key that no machine has presented.
    pub fn new(id: &MinionId, key: KeyText, reason: String, now: Now) -> Self {
        let (minion, ([source, token, origin], shown)) = (id.clone(), Default::default());
        let (first_asked, last_asked, asked_at) = (now.listened, now.listened, now.wall);
        Self {
            minion,
            key,
            waiting: false,
            reason,
            source,
            token,
            first_asked,
            last_asked,
            asked_at,
            origin,
            shown,
        }
    }

    /// The last word of its `source`.
    pub fn address(&self) -> Option<IpAddr> {
        self.source.as_ref()?.rsplit(' ').next()?.parse().ok()
    }
}

/// An operator's standing decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    BanId,
    /// Under any id.
    BanKey(KeyId),
    Decline(KeyId),
    Protect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Accepted,
    Replaced,
    Rotated,
    Reinstated,
    Adopted,
    Noticed,
    Waiting,
    Held,
    Refused,
    Denied,
    Declined,
    Revoked,
    Retired,
    Restored,
    Overwritten,
    Repaired,
    Archived,
    Banned,
    Unbanned,
    Protected,
    Unprotected,
    Moved,
    Cloned,
    MinionDown,
    MinionUp,
    RotationAsked,
    RotationFailed,
    RotationCancelled,
    TpmBound,
    TpmUnbound,
    Reported,
    InventoryAdded,
    InventoryForgotten,
    SshPublished,
    TokenBound,
    TokenDeleted,
    TokenCreated,
    TokenRevoked,
    TokenExtended,
    Paused,
    Resumed,
    AesRotated,
    MasterJoined,
    MasterForgotten,
    MasterKeyChanged,
    Disagreed,
    DryRun,
    #[serde(other)]
    Unknown,
}

impl Event {
    /// Anyone who reaches the server or the master can cause these.
    pub fn is_from_strangers(self) -> bool {
        matches!(self, Self::Waiting | Self::Held | Self::Refused | Self::Denied)
    }

    /// Unless an operator has asked for one of these, saltward has only found it done.
    pub fn is_found_done(self) -> bool {
        matches!(
            self,
            Self::Noticed
                | Self::Revoked
                | Self::Declined
                | Self::Overwritten
                | Self::Disagreed
                | Self::MasterKeyChanged
        )
    }
}

/// The actor in the log when nobody has asked.
pub const SALTWARD: &str = "saltward";

/// The actor of a change that `salt-key`, or anything else, has made in the key store.
pub const OUTSIDE: &str = "outside saltward";

/// One line of the log.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    pub seq: Seq,
    #[schemars(with = "Time")]
    pub time: Timestamp,
    pub id: Option<MinionId>,
    pub event: Event,
    pub fingerprint: Option<Fingerprint>,
    pub actor: String,
    pub message: String,
    /// What the operator gave as `--reason`.
    pub reason: Option<String>,
}

/// Something to tell Salt's event bus.
#[derive(Clone, Debug)]
pub enum Announcement {
    Logged(Entry),
    KeyAccepted(MinionId),
    KeyDeleted(MinionId),
}
