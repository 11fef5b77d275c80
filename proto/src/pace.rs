//! When agents ask again, so that a fleet never does so in step.

use std::time::Duration;

pub const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Between `spread` below `duration` and as much above.
pub fn jittered(duration: Duration, spread: f64) -> Duration {
    duration.mul_f64(rand::random_range(1.0 - spread..=1.0 + spread))
}

/// Pauses that double after each failure.
#[derive(Debug, Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn next_pause(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        jittered(self.0, 0.5)
    }
}
