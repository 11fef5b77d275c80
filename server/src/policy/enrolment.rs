//! The enrolment table. The first row that fits decides; `docs/enrolment.md` has it in words.

use std::time::Duration;

use saltward_proto::KeyId;

use super::Pool;
use super::liveness::Listening;
use super::tokens::{Authority, EarlierKey, TokenFault};
use crate::model::{End, Ending, File, Incarnation, ListenTime};

/// An agent asks for an id with a key that it has proved to hold.
#[derive(Clone, Debug)]
pub struct Claim {
    pub key: KeyId,
    pub authority: Authority,
    /// The key that signed for this one.
    pub endorsed_by: Option<KeyId>,
    pub first_asked: ListenTime,
    /// The asking machine's own run of the agent.
    pub run: Option<u64>,
    /// The agent says that this key has enrolled before, with this very token.
    pub is_repeat: bool,
}

/// All else that bears on a claim.
#[derive(Clone, Debug)]
pub struct Facts {
    pub bar: Option<Bar>,
    /// `None` if the id is free.
    pub holder: Option<Holder>,
    pub autorejected: bool,
    /// How the claim's key ended under this id, if it ever had it.
    pub past: Option<Past>,
    pub key_of_another_id: bool,
    /// Some master accepts another key for the id than `holder`, or none.
    pub masters_disagree: bool,
    pub listening: Listening,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub incarnation: Incarnation,
    pub pool: Pool,
    pub file: File,
    pub shares_key: bool,
    pub protected: bool,
    /// Its platform says so.
    pub is_gone: bool,
    pub halt: Option<Halt>,
    pub ping: Option<Ping>,
}

#[derive(Clone, Copy, Debug)]
pub struct Past {
    pub end: End,
    pub is_latest: bool,
    pub token_revoked: bool,
    /// Only a restored backup knows of this end. The key may have come back, and been removed for good, since.
    pub is_from_backup: bool,
}

/// The result of a recent Salt ping of the holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ping {
    Answered,
    Unanswered,
}

/// Why nothing may lose its key to silence just now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Paused,
    KeysVanished,
    Brake,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    IdBanned,
    KeyBanned,
    Rejected,
    Declined,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Adopt,
    Reinstate,
    Rotate,
    Accept,
    Replace,
    NeedNewKey,
    Wait(Wait),
    Hold(HoldReason),
    Refuse(Refusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    ForSilence,
    /// For the least silence that ever counts.
    ForHeartbeats,
    ForPing,
    ForRival,
    Halted(Halt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldReason {
    KeyEnded(Ending),
    /// The same for an earlier key of the machine that the proof names.
    MachineRemoved(Ending),
    MachineHasHadKey,
    Clone,
    SharedKey,
    SharedTpm,
    OtherPool,
    HolderAlive,
    HolderAnswers,
    HolderHasNoAgent,
    HolderProtected,
    NeverReplaced,
    FileInDoubt,
    Forgotten,
    FromBackup,
    MastersDisagree,
    NoSecret,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Barred(Bar),
    Autorejected,
    Token(TokenFault),
    Proof,
}

pub fn decide(claim: &Claim, facts: &Facts) -> Decision {
    let holder = facts.holder.as_ref();
    if let Some(bar) = facts.bar {
        return Decision::Refuse(Refusal::Barred(bar)); // Row 1
    }
    if holder.and_then(Holder::accepted_key) == Some(claim.key) {
        return Decision::Adopt; // Row 2
    }
    if holder.is_none() && facts.autorejected {
        return Decision::Refuse(Refusal::Autorejected); // Row 3
    }
    if holder.is_none() && !facts.masters_disagree && facts.past.is_some_and(Past::may_return) {
        return Decision::Reinstate; // Row 4
    }
    if facts.key_of_another_id {
        return Decision::NeedNewKey; // Row 5
    }
    if let Some(past) = facts.past.filter(|past| past.still_stands(&claim.authority)) {
        return Decision::Hold(HoldReason::KeyEnded(past.end.how)); // Row 6
    }
    if facts.masters_disagree
        && !matches!(
            claim.authority,
            Authority::Grant { by_provisioner: false, .. } | Authority::Invalid(_) | Authority::Unproven
        )
    {
        return Decision::Hold(HoldReason::MastersDisagree);
    }
    if let Some(holder) = holder
        .filter(|holder| !facts.masters_disagree && claim.endorsed_by == Some(holder.incarnation.key.id()))
    {
        return rotate(claim, holder, facts.listening); // Row 7
    }
    // The registry is older than this enrolment, so it cannot know why the key went.
    if claim.is_repeat && facts.past.is_none() && claim.authority.pool().is_some() {
        return Decision::Hold(HoldReason::Forgotten);
    }
    match (&claim.authority, holder) {
        (Authority::Grant { .. }, None) => Decision::Accept, // Row 8
        (Authority::Grant { pool, by_provisioner: true, .. }, Some(holder))
            if *pool != holder.incarnation.pool =>
        {
            Decision::Hold(HoldReason::OtherPool)
        }
        (Authority::Grant { .. }, Some(_)) => Decision::Replace,
        (Authority::Proof { earlier: Some(EarlierKey { ended: Some(how) }), .. }, _)
            if how.is_a_removal() =>
        {
            Decision::Hold(HoldReason::MachineRemoved(*how)) // Row 8a
        }
        (Authority::Proof { names_key: false, earlier: Some(_), .. }, _) if facts.past.is_none() => {
            Decision::Hold(HoldReason::MachineHasHadKey)
        }
        (Authority::Pool(_) | Authority::Proof { .. } | Authority::Tpm(_), None) => Decision::Accept, // Row 9
        (Authority::FromBackup, _) => Decision::Hold(HoldReason::FromBackup), // Row 9a
        (_, None) if facts.past.is_some_and(Past::waits_for_resume) => Decision::Hold(HoldReason::FromBackup),
        (Authority::Invalid(fault), _) => Decision::Refuse(Refusal::Token(*fault)), // Row 11
        (Authority::Unproven, _) => Decision::Refuse(Refusal::Proof),
        (_, Some(holder)) if holder.file != File::Intact => Decision::Hold(HoldReason::FileInDoubt),
        (Authority::Pool(_) | Authority::Proof { .. }, Some(holder)) => {
            contest(claim, holder, facts.listening)
        } // Row 10
        (Authority::Tpm(_), Some(holder)) => succeed(claim, holder, facts.listening), // Row 10a
        (Authority::SharedTpm, _) => Decision::Hold(HoldReason::SharedTpm),           // Row 12
        (Authority::None, _) => Decision::Hold(HoldReason::NoSecret),
    }
}

fn rotate(claim: &Claim, holder: &Holder, listening: Listening) -> Decision {
    let life = &holder.incarnation.life;
    match holder {
        _ if life.is_clone(listening.now) => Decision::Hold(HoldReason::Clone),
        Holder { shares_key: true, .. } => Decision::Hold(HoldReason::SharedKey),
        _ if life.has_rival(claim.run, listening) => Decision::Wait(Wait::ForRival),
        Holder { file: File::Intact, .. } => Decision::Rotate,
        _ => Decision::Hold(HoldReason::FileInDoubt),
    }
}

/// Decides whether a pool token, or a proof, may take an id that `holder` has.
fn contest(claim: &Claim, holder: &Holder, listening: Listening) -> Decision {
    let is_gone = holder.is_gone && holder.pool.retire_when_gone;
    let Some(replace_after) = is_gone.then_some(Duration::ZERO).or(holder.pool.replace_after) else {
        return Decision::Hold(HoldReason::NeverReplaced);
    };
    if !holder.incarnation.managed && !is_gone {
        Decision::Hold(HoldReason::HolderHasNoAgent)
    } else if claim.authority.pool() != Some(&holder.incarnation.pool) {
        Decision::Hold(HoldReason::OtherPool)
    } else {
        after_silence(claim, holder, replace_after, holder.halt, listening)
    }
}

/// Decides whether a new key from the id's own TPM may. A virtual TPM can be cloned, so the holder must have gone.
fn succeed(claim: &Claim, holder: &Holder, listening: Listening) -> Decision {
    let (life, halt) = (&holder.incarnation.life, holder.halt.filter(|&halt| halt != Halt::Brake));
    // A key that asked while the holder still heartbeated is not that machine's after its reboot.
    if life.is_surely_down(listening) && life.beat_at <= Some(claim.first_asked) {
        return halt.map_or(Decision::Replace, |halt| Decision::Wait(Wait::Halted(halt)));
    }
    after_silence(claim, holder, Duration::ZERO, halt, listening)
}

fn after_silence(
    claim: &Claim,
    holder: &Holder,
    limit: Duration,
    halt: Option<Halt>,
    listening: Listening,
) -> Decision {
    let life = &holder.incarnation.life;
    // One with no agent has no heartbeats to miss, and would be pinged again at once.
    let overdue = life.is_overdue(limit, listening)
        && (holder.incarnation.managed || holder.ping != Some(Ping::Answered));
    match (halt, holder.ping) {
        _ if life.beat_at > Some(claim.first_asked) => Decision::Hold(HoldReason::HolderAlive),
        _ if holder.protected => Decision::Hold(HoldReason::HolderProtected),
        (_, Some(Ping::Answered)) if !overdue => Decision::Hold(HoldReason::HolderAnswers),
        (Some(halt), _) => Decision::Wait(Wait::Halted(halt)),
        _ if !overdue => Decision::Wait(if limit.is_zero() { Wait::ForHeartbeats } else { Wait::ForSilence }),
        (None, Some(Ping::Unanswered)) => Decision::Replace,
        (None, _) => Decision::Wait(Wait::ForPing),
    }
}

impl Holder {
    fn accepted_key(&self) -> Option<KeyId> {
        match self.file {
            File::Intact => Some(self.incarnation.key.id()),
            File::Overwritten(key) => key,
            File::Vanished => None,
        }
    }
}

impl Past {
    /// Row 4, given that the id is free.
    pub fn may_return(self) -> bool {
        self.end.how.is_for_silence() && self.is_latest && !self.token_revoked && !self.is_from_backup
    }

    /// Whether it could return, but for the backup.
    pub fn waits_for_resume(self) -> bool {
        self.is_from_backup && Self { is_from_backup: false, ..self }.may_return()
    }

    /// The later grant must come with the claim. If its mere existence were enough, a revoked
    /// machine would get back in with its pool token as soon as its successor was ordered.
    fn still_stands(self, authority: &Authority) -> bool {
        !self.end.how.is_for_silence()
            && !matches!(authority, Authority::Grant { made, .. } if *made > self.end.seq)
    }
}

#[cfg(test)]
mod tests;
