//! Requests that change keys, and the report of what they did.

use saltward_base::Failure;
use saltward_base::span::Span;
use saltward_proto::{IdGlob, MinionId, PoolName};
use saltward_salt::FingerprintPrefix;
use serde::{Deserialize, Serialize};

/// An id, and perhaps one of its keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub id: MinionId,
    pub fingerprint: Option<FingerprintPrefix>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Selection {
    Id(MinionId),
    Match(IdGlob),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Approve(Target),
    ApproveMatching(IdGlob),
    ApproveMissing(IdGlob),
    Decline(Target),
    Retire(Target),
    Ban(Target),
    Unban(Target),
    Restore { target: Target, replace: bool },
    RestoreSince(RestoreSince),
    Protect { selection: Selection, protected: bool },
    Move { selection: Selection, pool: PoolName },
    ForgetMaster(String),
    Pause,
    Resume,
}

impl Order {
    pub fn target(&self) -> Option<&Target> {
        use Order::*;
        match self {
            Approve(it) | Decline(it) | Retire(it) | Ban(it) | Unban(it) | Restore { target: it, .. } => {
                Some(it)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreSince {
    pub since: Span,
    pub glob: Option<IdGlob>,
    pub only: Option<Loss>,
    pub include_deleted: bool,
}

/// A way to lose a key that nobody chose for that key alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Loss {
    Vanished,
    Pruned,
    Silent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prune {
    pub unseen_for: Span,
    pub glob: Option<IdGlob>,
    pub exclude: Vec<IdGlob>,
    pub pool: Option<PoolName>,
    pub yes: bool,
}

impl Prune {
    pub fn covers(&self, id: &MinionId) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(id))
            && !self.exclude.iter().any(|it| it.matches(id))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetProgress {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub dry_run: bool,
    /// Each has been read back from Salt's store.
    pub changed: Vec<Note>,
    pub skipped: Vec<Note>,
    /// What was decided, and is not in Salt's store.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Note>,
    /// Why an order for many ids was not carried out in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    pub id: Option<MinionId>,
    pub message: String,
}

impl Changes {
    pub fn absorb(&mut self, more: Self) {
        self.changed.extend(more.changed);
        self.skipped.extend(more.skipped);
        self.failed.extend(more.failed);
        self.error = self.error.take().or(more.error);
    }

    pub fn did(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.changed.push(Note { id: id.cloned(), message: message.into() });
    }

    pub fn left(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.skipped.push(Note { id: id.cloned(), message: message.into() });
    }
}
