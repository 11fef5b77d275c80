//! When to ask whether the minion beside a heartbeating agent works.
//!
//! The agent says whether its minion's process runs, but only a ping sets or clears the flag. An agent can miss a
//! process, and a process that runs may not have signed in.

use std::time::Duration;

use crate::model::{ListenTime, Liveness};

/// While the agent and the pings disagree, the pauses between pings double from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(3600)];

/// What this server has heard of one minion.
#[derive(Clone, Copy, Debug, Default)]
pub struct Watch {
    /// Whether its agent says that it runs, and since when it has said so.
    runs: Option<(bool, ListenTime)>,
    /// When Salt last heard something in its name. `salt-call` is enough for that.
    stirred_at: ListenTime,
}

impl Watch {
    pub fn note_process(&mut self, runs: Option<bool>, now: ListenTime) {
        self.runs = runs.map(|runs| self.runs.filter(|known| known.0 == runs).unwrap_or((runs, now)));
    }

    pub fn forget_process(&mut self) {
        self.runs = None;
    }

    pub fn note_stirring(&mut self, now: ListenTime) {
        self.stirred_at = now;
    }

    /// Whether no restart explains that it does not run.
    pub fn is_missing(&self, life: &Liveness, grace: Duration, now: ListenTime) -> bool {
        matches!(self.runs, Some((false, since)) if now - since >= grace.max(2 * life.interval))
    }

    pub fn is_due_for_ping(&self, life: &Liveness, grace: Duration, now: ListenTime) -> bool {
        let (checked_at, is_down) = (life.minion_check.unwrap_or_default().0, life.has_failed_check());
        let has_paused = |since: ListenTime| {
            checked_at < since || now - checked_at >= (checked_at - since).clamp(PAUSES[0], PAUSES[1])
        };
        life.is_beating(now)
            && match self.runs {
                _ if is_down && self.stirred_at > checked_at && now - checked_at >= grace => true,
                Some((true, since)) => is_down && has_paused(since),
                Some((false, since)) => !is_down && self.is_missing(life, grace, now) && has_paused(since),
                None => false,
            }
    }
}

impl Liveness {
    pub fn has_failed_check(&self) -> bool {
        self.minion_check.is_some_and(|(_, answered)| !answered)
    }

    pub fn is_minion_down(&self, now: ListenTime) -> bool {
        self.has_failed_check() && self.is_beating(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> ListenTime {
        ListenTime(second * 1000)
    }

    /// The seconds of the first five pings, while `runs` is what the agent says and `answers` what a ping finds.
    fn pings(runs: impl Fn(u64) -> Option<bool>, answers: impl Fn(u64) -> bool, stirs_at: u64) -> Vec<u64> {
        let (mut watch, mut life) =
            (Watch::default(), Liveness { interval: Duration::from_secs(10), ..Liveness::default() });
        let mut is_pinged = |second| {
            life.beat_at = Some(at(second));
            watch.note_process(runs(second), at(second));
            (second == stirs_at).then(|| watch.note_stirring(at(second)));
            let is_due = watch.is_due_for_ping(&life, Duration::from_secs(30), at(second));
            life.minion_check = life.minion_check.max(is_due.then(|| (at(second), answers(second))));
            is_due
        };
        (1..2000).filter(|&second| is_pinged(second)).take(5).collect()
    }

    #[test]
    fn a_restart_and_an_agent_that_cannot_tell_cost_no_ping() {
        assert_eq!(pings(|second| Some(!(100..130).contains(&second)), |_| false, 110), [0; 0]);
        assert_eq!(pings(|_| None, |_| false, 110), [0; 0]);
    }

    #[test]
    fn a_dead_minion_is_pinged_once_and_again_until_it_answers_when_it_is_back() {
        let runs = |second| Some(!(100..500).contains(&second));
        assert_eq!(pings(runs, |second| second >= 510, 0), [130, 500, 503, 506, 512]);
        assert_eq!(pings(|second| Some(second < 100), |_| false, 700), [130, 700]);
    }

    #[test]
    fn a_minion_that_its_agent_cannot_see_is_pinged_less_and_less() {
        assert_eq!(pings(|second| Some(second < 100), |_| true, 0), [130, 160, 220, 340, 580]);
    }
}
