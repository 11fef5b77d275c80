//! What a sweep found and did.

use jiff::Timestamp;
use saltward_base::Failure;
use serde::Serialize;

use crate::{Accessor, Reason, Verdict};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub dry_run: bool,
    pub totals: Totals,
    /// Every token, in the order of their reasons, and then oldest first.
    pub tokens: Vec<Finding>,
    /// Why a deletion failed, if any did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Failure>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub accessor: Accessor,
    pub auth_method: Option<String>,
    /// The login's metadata, such as `pod=default/web-0`. It is untrusted text.
    pub owner: Option<String>,
    pub created: Option<Timestamp>,
    pub verdict: Verdict,
    pub reason: Reason,
    /// Only for an orphan, and not in a dry run.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Deleted,
    Failed,
    /// Beyond the cap.
    Deferred,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Totals {
    pub kept: usize,
    pub undecided: usize,
    pub orphans: usize,
    pub deleted: usize,
    pub failed: usize,
    pub deferred: usize,
}

impl Report {
    pub(crate) fn new(mut tokens: Vec<Finding>, dry_run: bool, error: Option<Failure>) -> Self {
        tokens.sort_by_key(|finding| (finding.reason, finding.created));
        let judged = |verdict| tokens.iter().filter(|finding| finding.verdict == verdict).count();
        let ended = |outcome| tokens.iter().filter(|finding| finding.outcome == Some(outcome)).count();
        let totals = Totals {
            kept: judged(Verdict::Keep),
            undecided: judged(Verdict::Undecided),
            orphans: judged(Verdict::Orphan),
            deleted: ended(Outcome::Deleted),
            failed: ended(Outcome::Failed),
            deferred: ended(Outcome::Deferred),
        };
        Self { dry_run, totals, tokens, error }
    }
}
