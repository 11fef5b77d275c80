//! The report of what an order did.

use std::collections::BTreeSet;

use saltward_base::Failure;
use saltward_proto::MinionId;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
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
    /// The name under which a preview can be confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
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
