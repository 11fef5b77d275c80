//! When to have Salt change its AES key. Until it does, a removed key can read broadcasts;
//! each time it does, the whole fleet signs in again.

use std::time::Duration;

use crate::model::{AesRotations, Ending, ListenTime, Liveness, Urgency};

pub fn urgency(how: Ending, life: &Liveness, now: ListenTime) -> Urgency {
    match how {
        Ending::Banned => Urgency::AtOnce,
        // A machine that says it is going is not worth a fleet's sign-ins each time.
        Ending::Silent | Ending::Pruned | Ending::Gone | Ending::Left => Urgency::Batched,
        _ if life.may_be_listening(now) => Urgency::AtOnce,
        _ => Urgency::Batched,
    }
}

/// For a cause that a minion can repeat at will, and that `last` came about. Only the first of a run is urgent.
pub fn limit_repeats(
    urgency: Urgency,
    last: Option<ListenTime>,
    interval: Duration,
    now: ListenTime,
) -> Urgency {
    if last.is_some_and(|last| now - last < interval) { urgency.min(Urgency::Batched) } else { urgency }
}

impl AesRotations {
    pub fn is_owed(&self) -> bool {
        self.owed > self.done
    }

    pub fn is_urgent(&self) -> bool {
        self.urgent > self.done
    }

    pub fn is_due(&self, interval: Duration, now: ListenTime) -> bool {
        self.is_urgent() || (self.is_owed() && self.done_at.is_none_or(|at| now - at >= interval))
    }

    pub fn owe(&mut self, urgency: Urgency) {
        self.owed += u64::from(urgency != Urgency::Never);
        if urgency == Urgency::AtOnce {
            self.urgent = self.owed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_repeats_within_the_interval_is_urgent_only_once() {
        let urgency = |last: Option<u64>| {
            limit_repeats(Urgency::AtOnce, last.map(ListenTime), Duration::from_secs(1), ListenTime(5000))
        };
        assert_eq!(
            [None, Some(4000), Some(4001)].map(urgency),
            [Urgency::AtOnce, Urgency::AtOnce, Urgency::Batched]
        );
    }

    #[test]
    fn only_an_urgent_rotation_comes_before_the_interval_is_over() {
        let (hour, soon) = (Duration::from_secs(3600), ListenTime(1000));
        let mut rotations = AesRotations { done_at: Some(ListenTime(0)), ..AesRotations::default() };
        assert!(!rotations.is_due(hour, soon + hour));
        rotations.owe(Urgency::Batched);
        assert!(!rotations.is_due(hour, soon) && rotations.is_due(hour, soon + hour));
        rotations.owe(Urgency::AtOnce);
        assert!(rotations.is_due(hour, soon));
    }
}
