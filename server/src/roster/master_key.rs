//! Turns at restarting a minion, and how far each member has followed a change of the master's key.

use std::num::NonZeroU32;
use std::time::Duration;

use saltward_base::lock;
use saltward_proto::MinionId;
use saltward_proto::messages::Readiness;

use super::{Member, Roster, Unsaved, to_change};
use crate::model::{ListenTime, Seq};
use crate::policy::master_key::{Faults, UnansweredPings};

impl Roster {
    /// Takes one of this server's turns under `restarts-per-minute`, and says whether there was one.
    pub fn take_restart_turn(&self, per_minute: NonZeroU32, now: ListenTime) -> bool {
        lock(&self.restarts).take_turn(per_minute, now)
    }

    /// Whether the agent of `id` may be given the key that the master has had since `change`. If it needs a turn for
    /// that, `take_turn` is asked, under the roster's lock.
    pub fn offer_master_key(&self, id: &MinionId, change: Seq, take_turn: impl FnOnce() -> bool) -> bool {
        let mut members = self.members();
        let Some(member) = to_change(&mut members, id) else { return false };
        if !member.record.needs_turn(change) {
            return true;
        }
        let has_turn = take_turn();
        if has_turn {
            self.note_offered(id, member, change);
        }
        has_turn
    }

    pub(super) fn note_offered(&self, id: &MinionId, member: &mut Member, change: Seq) {
        member.record.life.following.offered = change;
        member.recent.unanswered_pings = UnansweredPings::default();
        // The minion may have given up long ago, and now has the usual time for a restart.
        member.recent.minion.forget_process();
        self.owe_saving(id, member, Unsaved::Row);
    }

    /// An agent looks at its minion's copy of the master's key only when the replies to its heartbeats change. So one
    /// that was given no key to compare it with gets a reply that names none, and looks again when the next names one.
    pub fn note_terms_without_key(&self, id: &MinionId) {
        if let Some(member) = to_change(&mut self.members(), id) {
            member.recent.omit_master_key = true;
        }
    }

    pub fn note_readiness(&self, id: &MinionId, readiness: Readiness, now: ListenTime) {
        let mut members = self.members();
        let Some(member) = to_change(&mut members, id) else { return };
        let known = &mut member.record.life.following.readiness;
        if known.is_none_or(|(_, known)| known != readiness) {
            *known = Some((now, readiness));
            self.owe_saving(id, member, Unsaved::Row);
        }
    }

    /// A minion that says that it has started may have been given the new key by hand, so it is pinged soon.
    pub fn note_minion_start(&self, id: &MinionId) {
        if let Some(member) = to_change(&mut self.members(), id) {
            member.recent.unanswered_pings = UnansweredPings::default();
        }
    }

    /// Up to `most` minions to ping, of those that have not answered since `change`. Those that have failed the fewest
    /// pings come first.
    pub fn due_for_sign_in_check(
        &self,
        change: Seq,
        first_pause: Duration,
        most: usize,
        now: ListenTime,
    ) -> Vec<MinionId> {
        let mut due = Vec::new();
        self.each_under_lock(|id, member| {
            let pings = &member.recent.unanswered_pings;
            if pings.is_another_due(&member.record, change, first_pause, now) {
                // A minion that has just been restarted is likelier to answer than one whose agent is waiting.
                due.push(((pings.count(change), member.record.needs_turn(change)), id.clone()));
            }
        });
        due.sort_by_key(|&(rank, _)| rank);
        due.into_iter().take(most).map(|(_, id)| id).collect()
    }

    /// Notes the outcome of a ping that was sent after `change`.
    pub fn note_sign_in_check(&self, id: &MinionId, change: Seq, has_answered: bool, now: ListenTime) {
        let mut members = self.members();
        let Some(member) = to_change(&mut members, id) else { return };
        if has_answered {
            let following = &mut member.record.life.following;
            following.answered = following.answered.max(change);
            self.owe_saving(id, member, Unsaved::Row);
        } else {
            member.recent.unanswered_pings.add(change, now);
        }
    }
}

impl Member {
    pub fn faults(&self) -> Faults {
        Faults {
            cannot_sign_in: self.recent.fault.is_some(),
            restart_failed: self.recent.restart_fault.is_some(),
        }
    }
}
