//! Requests that change keys, and the report of what they did.

use std::collections::BTreeSet;

use saltward_base::Failure;
use saltward_base::span::Span;
use saltward_proto::{IdGlob, MinionId, PoolName};
use saltward_salt::{FingerprintPrefix, Folder};
use serde::{Deserialize, Serialize};

use super::Rotate;

/// A request, and how it is to be carried out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instruction<T> {
    pub request: T,
    pub mode: Mode,
    /// For the log.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Act,
    DryRun,
    /// A dry run that the server remembers, since a person is about to be asked.
    Preview,
    /// Do no more than the preview with this name showed.
    Confirm(String),
}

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

impl Selection {
    pub fn covers(&self, id: &MinionId) -> bool {
        match self {
            Self::Id(selected) => selected == id,
            Self::Match(glob) => glob.matches(id),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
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
    ForgetMaster(String),
    Pause,
    Resume,
    /// Lifts only that pool's brake.
    ResumePool(PoolName),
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

    /// Now or, for a rotation, soon.
    pub fn changes_keys(&self) -> bool {
        use Order::*;
        !matches!(self, Unban(_) | Protect { .. } | Move { .. } | CancelRotation(_) | ForgetMaster(_) | Pause)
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
    /// Salt's traces count too.
    pub history: bool,
    /// The keys to clear, instead of accepted ones.
    pub folders: Vec<Folder>,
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
    /// The live or protected machines that lose their key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Note>,
    /// The name under which a [`Mode::Preview`] can be confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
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
        self.warnings.extend(more.warnings);
        self.error = self.error.take().or(more.error);
    }

    pub fn changed_ids(&self) -> BTreeSet<&MinionId> {
        self.changed.iter().filter_map(|note| note.id.as_ref()).collect()
    }

    pub fn did(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.changed.push(Note { id: id.cloned(), message: message.into() });
    }

    pub fn warn(&mut self, id: &MinionId, message: String) {
        self.warnings.push(Note { id: Some(id.clone()), message });
    }

    pub fn left(&mut self, id: Option<&MinionId>, message: impl Into<String>) {
        self.skipped.push(Note { id: id.cloned(), message: message.into() });
    }
}
