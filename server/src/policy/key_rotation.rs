//! Having machines make new keys: who can, whose turn it is, and when to give up.

use std::time::Duration;

use saltward_proto::messages::Rotation;

use crate::model::ListenTime;

/// For how long a command that is given again leaves alone what it has done.
pub const RESUMABLE_FOR: Duration = Duration::from_secs(86_400);

/// An agent that was asked and has done nothing is asked again after this long, and this many times in all.
const REPEAT_AFTER: Duration = Duration::from_secs(15);
const MOST_TRIES: u8 = 8;

/// The batch's AES rotation waits for an agent that says that it is at work, but no longer than this.
const LONGEST_WORK: Duration = Duration::from_secs(900);

/// One that has failed gets another try this often.
const RETRY_AFTER: Duration = Duration::from_secs(3600);

/// With this many new keys whose minions could not be restarted, nobody else is asked.
const MOST_FAILED_RESTARTS: usize = 3;

/// Whether the same mistake may be about to cut off a whole fleet. It takes the age of each such key.
pub fn is_braked(failed_restarts: impl Iterator<Item = Duration>) -> bool {
    failed_restarts.filter(|&age| age < RESUMABLE_FOR).count() >= MOST_FAILED_RESTARTS
}

/// Whether the agent of a key of that `age` is still to say how its minion's restart went.
pub fn is_restarting(has_heartbeated: bool, is_busy: bool, age: Duration) -> bool {
    (!has_heartbeated || is_busy) && age < LONGEST_WORK
}

/// Why a holder is not asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    NoAgent,
    Clone,
    SharedKey,
}

pub fn unfit(managed: bool, is_clone: bool, key_is_ambiguous: bool) -> Option<Unfit> {
    let faults = [(Unfit::NoAgent, !managed), (Unfit::Clone, is_clone), (Unfit::SharedKey, key_is_ambiguous)];
    faults.into_iter().find_map(|(unfit, applies)| applies.then_some(unfit))
}

/// How often one agent has been asked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tries {
    pub has_failed: bool,
    last: Option<ListenTime>,
    count: u8,
}

/// What to make of a heartbeat from an agent that owes a new key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Ask,
    Wait,
    AgentTooOld,
    AgentDoesNothing,
}

impl Tries {
    pub fn next(&mut self, agent: Option<Rotation>, now: ListenTime) -> Step {
        if agent.is_some_and(|agent| agent != Rotation::Ready) {
            // Another server may have asked it.
            self.last.get_or_insert(now);
        }
        let has_waited = |time| self.last.is_none_or(|last| now - last >= time);
        match agent {
            Some(Rotation::Ready) if self.has_failed && has_waited(RETRY_AFTER) => Step::Ask,
            _ if self.has_failed => Step::Wait,
            None => Step::AgentTooOld,
            Some(Rotation::Ready) if !has_waited(REPEAT_AFTER) => Step::Wait,
            Some(Rotation::Ready) if self.count < MOST_TRIES => Step::Ask,
            Some(Rotation::Ready) => Step::AgentDoesNothing,
            Some(_) if has_waited(LONGEST_WORK) => Step::AgentDoesNothing,
            Some(_) => Step::Wait,
        }
    }

    pub fn note_asked(&mut self, now: ListenTime) {
        (self.last, self.count) = (Some(now), self.count.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> ListenTime {
        ListenTime(second * 1000)
    }

    /// What happens, and in which second, to an agent that says the same in each of two hours' heartbeats.
    fn steps(agent: Option<Rotation>) -> Vec<(u64, Step)> {
        let mut tries = Tries::default();
        let mut step = |second| {
            let step = tries.next(agent, at(second));
            match step {
                Step::Ask => tries.note_asked(at(second)),
                Step::AgentTooOld | Step::AgentDoesNothing => tries.has_failed = true,
                Step::Wait => return None,
            }
            Some((second, step))
        };
        (0..7200).filter_map(&mut step).collect()
    }

    #[test]
    fn an_agent_that_does_nothing_is_given_up_and_then_asked_hourly() {
        let mut expected: Vec<_> = (0..8).map(|number| (15 * number, Step::Ask)).collect();
        expected.extend([(120, Step::AgentDoesNothing), (3705, Step::Ask)]);
        assert_eq!(steps(Some(Rotation::Ready)), expected);
    }

    #[test]
    fn an_old_agent_is_named_at_once_and_a_busy_one_after_a_quarter_of_an_hour() {
        assert_eq!(steps(None), [(0, Step::AgentTooOld)]);
        assert_eq!(steps(Some(Rotation::UnderWay)), [(900, Step::AgentDoesNothing)]);
    }

    #[test]
    fn three_failed_restarts_within_a_day_stop_the_others() {
        for (ages, expected) in [(vec![0, 0], false), (vec![0, 0, 86_399], true), (vec![0, 0, 86_400], false)]
        {
            assert_eq!(is_braked(ages.into_iter().map(Duration::from_secs)), expected);
        }
    }
}
