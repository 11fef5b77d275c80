//! After a change of the master's key: who has not followed, why, and when to ask again.
//!
//! Only the answer to one of saltward's own pings shows that a minion has followed. One with the former key causes
//! `salt/auth` accept, and on Salt 3006 its beacons still arrive. But it cannot read a new job.

use std::time::Duration;

use saltward_proto::messages::Readiness;

use super::silence::Record;
use crate::model::{LagCause, ListenTime, Seq};

/// The pauses between the pings of one minion double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// What a member's agent reports just now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub cannot_sign_in: bool,
    pub restart_failed: bool,
}

impl Record {
    pub fn has_followed(&self, change: Seq) -> bool {
        self.life.following.answered >= change
    }

    /// Whether its agent must have a turn before it is given the new key.
    pub fn needs_turn(&self, change: Seq) -> bool {
        self.managed && !self.has_followed(change) && self.life.following.offered < change
    }

    /// Whether its agent is silent while its minion answers Salt. What Salt has heard of a minion that has not followed
    /// `change` is no answer.
    pub fn answers_without_its_agent(&self, change: Seq, now: ListenTime) -> bool {
        self.life.outlives_its_agent(now) && self.has_followed(change)
    }

    /// Whether `change` may be all that keeps a live machine silent, since only Salt was hearing from it.
    pub fn may_be_locked_out(&self, change: Seq) -> bool {
        !self.has_followed(change) && (!self.managed || self.life.was_seen_after_its_agent())
    }

    fn readiness(&self) -> Option<Readiness> {
        self.life.following.readiness.map(|(_, readiness)| readiness)
    }
}

/// What would keep it from following, if the key changed now.
pub fn obstacle(member: &Record, faults: Faults, now: ListenTime) -> Option<LagCause> {
    if member.managed && member.readiness() == Some(Readiness::MasterFinger) {
        return Some(LagCause::MasterFinger);
    }
    obstacle_besides_finger(member, faults, now)
}

fn obstacle_besides_finger(member: &Record, faults: Faults, now: ListenTime) -> Option<LagCause> {
    if !member.managed {
        Some(LagCause::NoAgent)
    } else if faults.cannot_sign_in {
        Some(LagCause::CannotSignIn)
    } else if faults.restart_failed || member.readiness() == Some(Readiness::CannotRestart) {
        Some(LagCause::CannotRestart)
    } else if !member.life.is_beating(now) {
        Some(LagCause::AgentSilent)
    } else {
        None
    }
}

/// Why it has not signed in since `change`. `None` if it has.
pub fn lag(member: &Record, faults: Faults, change: Seq, now: ListenTime) -> Option<LagCause> {
    if member.has_followed(change) {
        None
    } else if member.needs_turn(change) {
        obstacle(member, faults, now).or(Some(LagCause::Waiting))
    } else if faults.cannot_sign_in {
        obstacle(member, faults, now)
    } else {
        // An agent that has seen the new key and reports no fault has a `master_finger` that matches it.
        obstacle_besides_finger(member, faults, now).or(Some(LagCause::NoAnswer))
    }
}

/// The pings that one minion has not answered since a change.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnansweredPings {
    change: Seq,
    count: u8,
    last: ListenTime,
}

impl UnansweredPings {
    pub fn count(&self, change: Seq) -> u8 {
        if self.change == change { self.count } else { 0 }
    }

    pub fn add(&mut self, change: Seq, now: ListenTime) {
        *self = Self { change, count: self.count(change).saturating_add(1), last: now };
    }

    /// Minions whose agents wait are asked too, since with signed keys they follow by themselves.
    pub fn is_another_due(
        &self,
        member: &Record,
        change: Seq,
        first_pause: Duration,
        now: ListenTime,
    ) -> bool {
        if member.has_followed(change) {
            return false;
        }
        let Some(doublings) = self.count(change).checked_sub(1) else { return true };
        let pause = first_pause.saturating_mul(2_u32.saturating_pow(doublings.into())).min(LONGEST_PAUSE);
        now - self.last >= pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Following, Liveness};

    const CHANGE: Seq = 7;
    const NOW: ListenTime = ListenTime(1_000_000);

    fn agent(offered: Seq, answered: Seq, readiness: Readiness) -> Record {
        let life = Liveness {
            beat_at: Some(NOW),
            seen_at: NOW,
            interval: Duration::from_secs(30),
            following: Following { offered, answered, readiness: Some((NOW, readiness)) },
            ..Liveness::default()
        };
        Record { managed: true, protected: false, since: ListenTime(0), life }
    }

    fn silent_agent(seen_at: ListenTime) -> Record {
        let mut member = agent(0, 0, Readiness::Ready);
        member.life.beat_at = Some(ListenTime(0));
        member.life.seen_at = seen_at;
        member
    }

    fn no_agent() -> Record {
        Record { managed: false, protected: false, since: ListenTime(0), life: Liveness::default() }
    }

    #[test]
    fn each_minion_that_has_not_answered_has_a_cause() {
        use LagCause::*;
        use Readiness::Ready;
        let none = Faults::default();
        let refused = Faults { cannot_sign_in: true, ..none };
        let not_restarted = Faults { restart_failed: true, ..none };
        for (member, faults, expected) in [
            (agent(0, CHANGE, Ready), none, None),
            (agent(CHANGE - 1, CHANGE - 1, Ready), none, Some(Waiting)),
            (agent(CHANGE, 0, Ready), none, Some(NoAnswer)),
            (agent(CHANGE, 0, Ready), refused, Some(CannotSignIn)),
            (agent(CHANGE, 0, Ready), not_restarted, Some(CannotRestart)),
            (agent(0, 0, Readiness::CannotRestart), none, Some(CannotRestart)),
            (agent(0, 0, Readiness::MasterFinger), none, Some(MasterFinger)),
            (agent(CHANGE, 0, Readiness::MasterFinger), refused, Some(MasterFinger)),
            (agent(CHANGE, 0, Readiness::MasterFinger), none, Some(NoAnswer)),
            (silent_agent(ListenTime(0)), none, Some(AgentSilent)),
            (no_agent(), none, Some(NoAgent)),
        ] {
            assert_eq!(lag(&member, faults, CHANGE, NOW), expected, "{member:?}");
        }
        assert_eq!(lag(&no_agent(), none, 0, NOW), None, "the key has never changed");
    }

    #[test]
    fn a_minion_that_has_not_followed_a_change_is_not_said_to_answer() {
        let mut member = silent_agent(NOW);
        assert!(member.answers_without_its_agent(0, NOW));
        assert!(!member.answers_without_its_agent(CHANGE, NOW));
        member.life.following.answered = CHANGE;
        assert!(member.answers_without_its_agent(CHANGE, NOW));
    }

    #[test]
    fn a_change_explains_the_silence_only_of_a_machine_that_salt_alone_heard_from() {
        let members = [no_agent(), silent_agent(NOW), silent_agent(ListenTime(0))];
        assert_eq!(members.map(|member| member.may_be_locked_out(CHANGE)), [true, true, false]);
        assert_eq!(members.map(|member| member.may_be_locked_out(0)), [false; 3]);
    }

    /// The seconds after `NOW` in which `member` is pinged, within three hours.
    fn pings(member: Record) -> Vec<u64> {
        let mut unanswered = UnansweredPings::default();
        let mut seconds = Vec::new();
        for second in 0..3 * 3600 {
            let now = NOW + Duration::from_secs(second);
            if unanswered.is_another_due(&member, CHANGE, Duration::from_secs(30), now) {
                unanswered.add(CHANGE, now);
                seconds.push(second);
            }
        }
        seconds
    }

    #[test]
    fn pings_become_rare_and_end_with_an_answer() {
        assert_eq!(pings(no_agent()), [0, 30, 90, 210, 450, 930, 1890, 3810, 7410]);
        assert_eq!(pings(agent(0, CHANGE, Readiness::Ready)), [0; 0]);
    }
}
