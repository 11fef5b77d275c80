//! What is known of the machines behind keys. It is for people, and gives no machine any right.

use std::sync::Arc;

use jiff::Timestamp;
use saltward_proto::MinionId;
use saltward_salt::{Folder, Grains, KeyText};

use super::ListenTime;

/// Part of an incarnation, so it outlasts the key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MachineRecord {
    /// When this key first had the id.
    pub accepted_at: Timestamp,
    /// The key was found in the store, and nobody has put it there through saltward since.
    pub was_found: bool,
    /// The latest trace in Salt's cache that saltward did not witness.
    pub traced_at: Option<Timestamp>,
    /// When the last file of grains that was read for the id was written, in Unix nanoseconds.
    pub grains_written: Option<u64>,
    pub grains: Option<Arc<Grains>>,
}

/// A file in a key store, as it was last judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SeenFile {
    pub minion: MinionId,
    pub folder: Folder,
    /// `None` if it is blank.
    pub key: Option<KeyText>,
    /// The file's own time. An accepted key's is in its incarnation instead.
    pub written_at: Option<Timestamp>,
    /// When a machine last tried to sign in with the key, or else when the file was noticed.
    pub seen_at: ListenTime,
    pub last_seen: Option<Timestamp>,
}

/// The request that a machine make a new key. It is met once another incarnation has the id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyRotation {
    pub minion: MinionId,
    pub incarnation: String,
    /// The operator's command that it is part of, which is empty once that has ended. `None` if a pool's `rotate-after` asked.
    pub command: Option<String>,
    pub asked_at: ListenTime,
    /// Why it has not worked.
    pub obstacle: Option<String>,
}
