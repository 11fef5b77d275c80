//! The two clocks. Wall time is for people and for tokens' expiry. Silence is measured in listen time.

use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many milliseconds servers have spent listening since the registry was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ListenTime(pub u64);

impl Sub for ListenTime {
    type Output = Duration;

    /// Zero if `earlier` is later, as it can be after a crash lost the clock's last advance.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for ListenTime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    pub wall: Timestamp,
    pub listened: ListenTime,
}

impl Now {
    /// Zero for a time that is still to come.
    pub fn age_of(self, time: Timestamp) -> Duration {
        self.wall.duration_since(time).try_into().unwrap_or_default()
    }

    /// By either clock, so that setting the wall clock back keeps nothing alive for long.
    pub fn has_reached(self, end: Self) -> bool {
        self.wall > end.wall || self.listened >= end.listened
    }

    /// Whether someone who began to wait at `since` has had enough. The listen time may be standing still.
    pub fn has_waited(self, since: Self, patience: Duration) -> bool {
        self.has_reached(since.after(patience))
    }

    pub fn after(self, duration: Duration) -> Self {
        Self {
            wall: self.wall.checked_add(duration).unwrap_or(Timestamp::MAX),
            listened: self.listened + duration,
        }
    }

    pub fn before(self, duration: Duration) -> Self {
        let listened = ListenTime(self.listened.0.saturating_sub(millis(duration)));
        Self { wall: self.wall.checked_sub(duration).unwrap_or(Timestamp::MIN), listened }
    }
}
