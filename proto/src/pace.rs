//! When to try again, so that the machines of a fleet do not all retry at the same moment.

use std::time::Duration;

pub const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Between `spread` below `duration` and as much above.
pub fn jittered(duration: Duration, spread: f64) -> Duration {
    duration.mul_f64(rand::random_range(1.0 - spread..=1.0 + spread))
}

/// Pauses that double after each failure.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    spread: f64,
    last: Duration,
}

/// The pauses that an agent uses.
impl Default for Backoff {
    fn default() -> Self {
        Self::between(FIRST_PAUSE, LONGEST_PAUSE).with_spread(0.5)
    }
}

impl Backoff {
    pub const fn between(first: Duration, longest: Duration) -> Self {
        Self { first, longest, spread: 0.0, last: Duration::ZERO }
    }

    /// Has each pause [`jittered`].
    #[must_use]
    pub const fn with_spread(self, spread: f64) -> Self {
        Self { spread, ..self }
    }

    pub fn next_pause(&mut self) -> Duration {
        self.last = (self.last * 2).clamp(self.first, self.longest);
        jittered(self.last, self.spread)
    }

    pub fn reset(&mut self) {
        self.last = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_start_again_after_a_reset() {
        let mut backoff = Backoff::between(Duration::from_secs(5), Duration::from_secs(900));
        let pauses = [(); 10].map(|()| backoff.next_pause().as_secs());
        assert_eq!(pauses, [5, 10, 20, 40, 80, 160, 320, 640, 900, 900]);
        backoff.reset();
        assert_eq!(backoff.next_pause().as_secs(), 5);
    }
}
