//! Spacing out work that restarts minions.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::model::ListenTime;

/// Heartbeats come unevenly, so turns that nobody took are kept for this long.
const BURST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    next: ListenTime,
}

impl Pace {
    /// Says whether there was one to take.
    pub fn take_turn(&mut self, per_minute: NonZeroU32, now: ListenTime) -> bool {
        let is_free = self.next <= now + BURST;
        if is_free {
            self.next = self.next.max(now) + Duration::from_secs(60) / per_minute.get();
        }
        is_free
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> ListenTime {
        ListenTime(second * 1000)
    }

    #[test]
    fn turns_keep_to_the_rate_after_a_short_burst() {
        for (per_minute, expected) in [(300, [26, 5, 26]), (60, [6, 1, 6]), (1, [1, 0, 1])] {
            let mut pace = Pace::default();
            let rate = NonZeroU32::new(per_minute).unwrap();
            let turns =
                [0, 1, 600].map(|second| (0..100).filter(|_| pace.take_turn(rate, at(second))).count());
            assert_eq!(turns, expected);
        }
    }

    #[test]
    fn a_large_fleet_gets_all_the_turns_of_each_minute_and_no_more() {
        let mut pace = Pace::default();
        let rate = NonZeroU32::new(300).unwrap();
        // 100,000 agents that heartbeat every 30 s, for ten minutes.
        let heartbeats = (0..2_000_000).map(|number| ListenTime(number * 3 / 10));
        assert_eq!(heartbeats.filter(|&now| pace.take_turn(rate, now)).count(), 3000 + 25);
    }
}
