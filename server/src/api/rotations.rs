//! Asking machines for new keys, and following how that goes.

use saltward_base::span::Span;
use serde::{Deserialize, Serialize};

use super::{Changes, Selection};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rotate {
    /// `None` is every accepted id.
    pub selection: Option<Selection>,
    pub older_than: Option<Span>,
}

impl Rotate {
    /// The same for the same command, which so resumes where it was interrupted.
    pub fn command(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FollowRotation(pub Rotate);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RotationProgress {
    UnderWay {
        rotated: usize,
        left: usize,
    },
    /// No machine is left that would rotate just now.
    Ended(Changes),
}
