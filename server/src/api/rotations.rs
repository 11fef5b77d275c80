//! Following the machines that were asked for new keys.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::requests::RotateKeys;

/// It names the same machines in the same way as the request that it follows.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct FollowRotation(pub RotateKeys);

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RotationProgress {
    UnderWay {
        rotated: usize,
        left: usize,
    },
    /// No machine is left that would rotate just now.
    Ended(Changes),
}
