//! Salt masters, and what each is owed.

use saltward_base::{Failure, Result};
use saltward_proto::{Address, KeyId, MinionId};
use saltward_salt::Folder;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ListenTime, Seq};

/// The number of a key store.
pub type Store = u64;

/// A Salt master with its server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Master {
    /// Random, and kept in the server's state folder, so that a rebuilt host is a new master.
    pub number: u64,
    pub name: String,
    pub store: Store,
    /// Salt's `cluster_id`. Masters that have the same one share a store.
    pub cluster: Option<String>,
    pub listening_since: ListenTime,
    /// When its server last gained a TLS key, in listen time and in the log.
    pub gained_key: (ListenTime, Seq),
    pub presence: Presence,
    /// The newest version of the registry that its server knows.
    pub server_schema: u64,
}

/// What a server tells the others of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub addresses: Vec<Address>,
    /// Its TLS keys, the newest first.
    pub pins: Vec<KeyId>,
    pub salt_master: MasterState,
    pub master_key: Option<KeyId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MasterState {
    Up,
    Starting,
    #[default]
    #[serde(other)]
    Down,
}

/// A ping that every master is to send.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PingRequest {
    pub id: String,
    pub minions: Vec<MinionId>,
    /// Whether silence can cost a key. If not, it only checks that minions have signed in.
    pub is_last: bool,
}

/// Who answered one master's ping, or why it could not be sent.
pub type PingOutcome = Result<Vec<MinionId>>;

/// How soon Salt's AES key should change after a key is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    #[default]
    Never,
    Batched,
    AtOnce,
}

/// What a master is owed for one id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Make the accepted file hold the current incarnation's key, or go if there is none.
    pub set_accepted: bool,
    pub clear_pending: bool,
    pub clear_denied: bool,
    pub forget_cache: bool,
    pub rotation: Urgency,
    /// Reject the id as another master has, or lift that.
    pub rejected: Option<bool>,
    /// Write the file that has Salt enforce a ban, or remove it.
    pub ban_file: Option<bool>,
    /// The key that an interrupted try may have written already.
    pub attempted: Option<KeyId>,
}

impl Work {
    pub const NOTHING: Self = Self {
        set_accepted: false,
        clear_pending: false,
        clear_denied: false,
        forget_cache: false,
        rotation: Urgency::Never,
        rejected: None,
        ban_file: None,
        attempted: None,
    };

    /// All that a key needs in order to sign in.
    pub const ACCEPT: Self =
        Self { set_accepted: true, clear_pending: true, clear_denied: true, ..Self::NOTHING };

    pub fn reject(rejected: bool) -> Self {
        Self { rejected: Some(rejected), clear_pending: rejected, ..Self::NOTHING }
    }

    pub fn clear(folder: Folder) -> Self {
        Self {
            clear_pending: folder == Folder::Pending,
            clear_denied: folder == Folder::Denied,
            ..Self::NOTHING
        }
    }

    /// Where the two differ, `self` is the later word.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            set_accepted: self.set_accepted || other.set_accepted,
            clear_pending: self.clear_pending || other.clear_pending,
            clear_denied: self.clear_denied || other.clear_denied,
            forget_cache: self.forget_cache || other.forget_cache,
            rotation: self.rotation.max(other.rotation),
            rejected: self.rejected.or(other.rejected),
            ban_file: self.ban_file.or(other.ban_file),
            attempted: self.attempted.or(other.attempted),
        }
    }
}

/// An id whose last machine's data may still be in a master's cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaleCache {
    pub minion: MinionId,
    pub owed: Seq,
    /// Why the last try did not remove it.
    pub failure: Option<Failure>,
}

/// A master's AES rotations. Each removal takes a number; a rotation covers all numbers taken before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AesRotations {
    pub owed: u64,
    /// The last number that cannot wait for the interval.
    pub urgent: u64,
    pub done: u64,
    pub done_at: Option<ListenTime>,
}
