//! Whether this machine is still the minion that enrolled.
//!
//! The agent repairs accidents, and never undoes a deliberate act. So everything that would put a key or an id
//! back, or use the enrolled key, has the machine [reviewed](review) first.

mod baseline;
mod finding;
mod follow;
mod forget;
mod linux;
mod marks;
mod rules;

pub use baseline::Baseline;
use finding::Finding;
pub use follow::{follow_salts_id, salts_id};
pub use rules::Verdict;
use rules::{Id, Key};
use saltward_base::{Failure, Result, cli};
use saltward_proto::KeyId;
use saltward_salt::MinionConfig;

use crate::machine::{LockedState, Machine};
use crate::state::{SavedKey, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Command,
    MinionStarts,
    /// The caller already knows which key is on disk, and checking one is costly.
    KeyIsKnown {
        key_on_disk: Option<KeyId>,
    },
}

#[derive(Clone, Debug)]
pub struct Review {
    pub verdict: Verdict,
    /// The same minion has no key in Salt's folder.
    pub is_key_missing: bool,
    doubt: Option<Failure>,
}

impl Review {
    pub const NO_CHANGE: Self = Self { verdict: Verdict::Same, is_key_missing: false, doubt: None };

    fn of(finding: &Finding) -> Self {
        let is_key_missing = finding.verdict == Verdict::Same && finding.key == Key::Removed;
        Self { verdict: finding.verdict, is_key_missing, doubt: finding.doubt.clone() }
    }
}

/// Brings the state into line with what has been done to the machine. It fails only if a new minion could not
/// forget the old one, whose key the caller must then not use.
pub async fn review(machine: &Machine, salt: &MinionConfig, occasion: Occasion) -> Result<Review> {
    let Ok(state) = machine.state() else { return Ok(Review::NO_CHANGE) };
    if forget::id_to_put_back(salt, &state).is_some() {
        forget::put_id_back(machine).await.unwrap_or_else(cli::warn);
    }
    let Some(finding) = Finding::of(salt, &state, occasion) else { return Ok(Review::NO_CHANGE) };
    let has_work = finding.verdict == Verdict::NewMinion
        || state.baseline.as_ref() != Some(&finding.baseline)
        || must_drop_own_id(&finding, salt);
    if !has_work {
        return Ok(Review::of(&finding));
    }
    match review_under_lock(machine, occasion).await {
        // A disk that is full or read-only must not stop the heartbeats.
        Err(failure) if finding.verdict != Verdict::NewMinion => {
            tracing::debug!("this machine's marks are not saved: {failure}");
            Ok(Review::of(&finding))
        }
        result => result,
    }
}

/// A review for a caller that is about to use the enrolled key, so it also fails if the verdict is undecided.
/// Without Salt's config nothing can be judged.
pub async fn review_for_command(machine: &Machine) -> Result<Review> {
    // A machine that has never enrolled has nothing to compare, so Salt's config need not be read.
    if machine.state().is_ok_and(|state| state.enrolled.is_none() && state.new_minion.is_none()) {
        return Ok(Review::NO_CHANGE);
    }
    let Ok(salt) = machine.salt() else { return Ok(Review::NO_CHANGE) };
    let review = review(machine, &salt, Occasion::Command).await?;
    match review.doubt {
        Some(doubt) => Err(doubt),
        None => Ok(review),
    }
}

/// Adds the marks to a state that is about to be saved with a new enrolment, whose key is in Salt's folder. So
/// no disk can be copied with that enrolment and without them.
pub fn take_marks(salt: &MinionConfig, state: &mut State) {
    let key_on_disk = state.enrolled.as_ref().and_then(SavedKey::id);
    if let Some(finding) = Finding::of(salt, state, Occasion::KeyIsKnown { key_on_disk })
        && finding.verdict != Verdict::NewMinion
    {
        state.baseline = Some(finding.baseline);
        state.new_minion = None;
    }
}

/// Whether a review would now find a copy, a clean-up or a rename.
pub fn finds_deliberate_act(salt: &MinionConfig, state: &State) -> bool {
    Finding::of(salt, state, Occasion::Command).is_some_and(|finding| finding.verdict != Verdict::Same)
}

/// The state as a review would leave it, for a command that changes nothing.
pub fn reviewed_state(machine: &Machine) -> Result<State> {
    let state = machine.state()?;
    let finding = machine.salt().ok().and_then(|salt| Finding::of(&salt, &state, Occasion::Command));
    let is_new_minion = finding.is_some_and(|finding| finding.verdict == Verdict::NewMinion);
    Ok(if is_new_minion { forget::what_is_kept(&state) } else { state })
}

/// Looks again, since the first look may have been at an enrolment that another process had half done.
async fn review_under_lock(machine: &Machine, occasion: Occasion) -> Result<Review> {
    let mut locked = machine.lock().await?;
    let salt = machine.salt()?;
    let occasion = if occasion == Occasion::MinionStarts { occasion } else { Occasion::Command };
    let Some(finding) = Finding::of(&salt, &locked.state, occasion) else { return Ok(Review::NO_CHANGE) };
    let review = Review::of(&finding);
    if finding.verdict == Verdict::NewMinion {
        forget::forget(machine, &salt, &mut locked, &finding)?;
    } else {
        remember(&salt, &mut locked, finding)?;
    }
    Ok(review)
}

fn remember(salt: &MinionConfig, locked: &mut LockedState<'_>, mut finding: Finding) -> Result<()> {
    if must_drop_own_id(&finding, salt) {
        salt.forget_own_id()?;
    } else if finding.is_first
        && finding.id == Id::Intact
        && salt.overrules_id_cache()
        && let Some(id) = &locked.state.id
    {
        // Earlier agents kept the id in their own file, where neither a script nor an operator looks for it.
        salt.write_own(id, None).unwrap_or_else(|failure| tracing::debug!("{failure}"));
        finding.baseline.minion_id = salt.cached_id()?;
    }
    locked.state.baseline = Some(finding.baseline);
    locked.state.new_minion = None;
    locked.save()
}

/// Whether the id in saltward's own file hides one that an operator has since written to `minion_id`.
fn must_drop_own_id(finding: &Finding, salt: &MinionConfig) -> bool {
    let is_newer = salt.cached_id().is_ok_and(|id| id.is_some() && id != finding.baseline.minion_id);
    finding.verdict == Verdict::Renamed && salt.overrules_id_cache() && is_newer
}

/// Whether the marks show that this is the machine that enrolled, under the same host name.
pub fn has_same_marks(state: &State) -> bool {
    let marks = linux::read_marks();
    // The time only tells how long ago a rename was.
    state.baseline.as_ref().is_some_and(|baseline| baseline.host(&marks, 0) == rules::Host::Same)
}
