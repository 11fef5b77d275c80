//! What a request that changes keys comes down to, once it has been checked.

use std::ops::Range;

use saltward_base::span::Span;
use saltward_proto::inventory::InventoryName;
use saltward_proto::{IdGlob, KeyId, MinionId, PoolName};
use saltward_salt::{FingerprintPrefix, PlainKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Reach, Seq};

/// An id, and perhaps one of its keys.
#[derive(Clone, Debug)]
pub struct Target {
    pub id: MinionId,
    pub fingerprint: Option<FingerprintPrefix>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selection {
    Id(MinionId),
    Match(IdGlob),
}

impl Selection {
    pub fn covers(&self, id: &MinionId) -> bool {
        match self {
            Self::Id(selected) => selected == id,
            Self::Match(glob) => glob.matches(id),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Order {
    Admit {
        id: MinionId,
        key: PlainKey,
        pool: Option<PoolName>,
    },
    Approve(Target),
    ApproveMatching(IdGlob),
    ApproveMissing(IdGlob),
    Decline(Target),
    DeclineMatching(IdGlob),
    Retire(Target),
    RetireMatching(IdGlob),
    Ban(Target),
    Unban(Target),
    Restore {
        target: Target,
        replace: bool,
    },
    RestoreSince(RestoreSince),
    Protect {
        selection: Selection,
        protected: bool,
    },
    Move {
        selection: Selection,
        pool: PoolName,
    },
    Rotate(Rotate),
    CancelRotation(Rotate),
    RegisterTpm {
        id: MinionId,
        tpm: KeyId,
        pool: Option<PoolName>,
    },
    ForgetTpm(MinionId),
    ForgetInventory(InventoryName),
    ForgetMaster(String),
    Pause,
    Resume,
    /// Lifts only that pool's brake.
    ResumePool(PoolName),
}

impl Order {
    /// The one id, if it is about that id's keys.
    pub fn named(&self) -> Option<&MinionId> {
        use Order::*;
        match self {
            Approve(it) | Decline(it) | Retire(it) | Ban(it) | Unban(it) | Restore { target: it, .. } => {
                Some(&it.id)
            }
            Admit { id, .. } | RegisterTpm { id, .. } | ForgetTpm(id) => Some(id),
            _ => None,
        }
    }

    /// Now or, for a rotation, soon.
    pub fn changes_keys(&self) -> bool {
        use Order::*;
        !matches!(self, Unban(_) | Protect { .. } | Move { .. } | CancelRotation(_) | ForgetMaster(_) | Pause)
            && !matches!(self, RegisterTpm { .. } | ForgetTpm(_) | ForgetInventory(_))
    }

    /// Without a yes it is only a dry run.
    pub fn needs_yes(&self) -> bool {
        matches!(self, Self::DeclineMatching(_) | Self::RetireMatching(_))
    }

    /// Whether it changes the keys of ids that the operator has not named.
    pub fn is_sweeping(&self) -> bool {
        use Order::*;
        match self {
            ApproveMatching(_) | ApproveMissing(_) | DeclineMatching(_) | RetireMatching(_) => true,
            RestoreSince(_) | Resume => true,
            Rotate(rotate) => !matches!(rotate.selection, Some(Selection::Id(_))),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Rotate {
    /// `None` is every accepted id.
    pub selection: Option<Selection>,
    pub older_than: Option<Span>,
}

impl Rotate {
    /// The same for the same command, which so resumes where it was interrupted. The registry stores it.
    pub fn command(&self, reach: &Reach) -> String {
        let within = reach.glob().map(|glob| format!(" within {glob}")).unwrap_or_default();
        serde_json::to_string(self).unwrap_or_default() + &within
    }
}

#[derive(Clone, Debug)]
pub struct RestoreSince {
    pub since: Span,
    pub glob: Option<IdGlob>,
    pub only: Option<Loss>,
    pub include_deleted: bool,
    /// Only keys whose end is in this part of the log.
    pub entries: Option<Range<Seq>>,
}

/// A way to lose a key that nobody chose for that key alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    Vanished,
    Pruned,
    Silent,
    Gone,
}
