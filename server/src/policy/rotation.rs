//! When to have Salt change its AES key. Until it does, a removed key can read broadcasts;
//! each time it does, the whole fleet signs in again.

use std::time::Duration;

use crate::model::{Ending, Liveness, Rotations, Urgency};
use crate::time::Watch;

pub fn urgency(how: Ending, life: &Liveness, now: Watch) -> Urgency {
    match how {
        Ending::Banned => Urgency::AtOnce,
        // A machine that says it is going is not worth a fleet's sign-ins each time.
        Ending::Silent | Ending::Pruned | Ending::Left => Urgency::Batched,
        _ if life.may_be_listening(now) => Urgency::AtOnce,
        _ => Urgency::Batched,
    }
}

impl Rotations {
    pub fn is_owed(&self) -> bool {
        self.owed > self.done
    }

    pub fn is_due(&self, interval: Duration, now: Watch) -> bool {
        self.urgent > self.done || (self.is_owed() && self.done_at.is_none_or(|at| now - at >= interval))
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
    fn only_an_urgent_rotation_comes_before_the_interval_is_over() {
        let (hour, soon) = (Duration::from_secs(3600), Watch(1000));
        let mut rotations = Rotations { done_at: Some(Watch(0)), ..Rotations::default() };
        assert!(!rotations.is_due(hour, soon + hour));
        rotations.owe(Urgency::Batched);
        assert!(!rotations.is_due(hour, soon) && rotations.is_due(hour, soon + hour));
        rotations.owe(Urgency::AtOnce);
        assert!(rotations.is_due(hour, soon));
    }
}
