//! The two clocks. Wall time is for people and for tokens' expiry; silence is measured on the watch.

use std::ops::{Add, Sub};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::lock;

/// The most that the watch advances between two readings. After a longer gap the process was
/// stopped or the machine paused, and nobody was listening.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// A reading of the watch: how many milliseconds servers have spent listening since the registry was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Watch(pub u64);

impl Sub for Watch {
    type Output = Duration;

    /// Zero if `earlier` is later, as it can be after a crash lost the watch's last advance.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Watch {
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
    pub watch: Watch,
}

impl Now {
    pub fn after(self, duration: Duration) -> Self {
        Self { wall: self.wall.checked_add(duration).unwrap_or(Timestamp::MAX), watch: self.watch + duration }
    }

    pub fn before(self, duration: Duration) -> Self {
        let watch = Watch(self.watch.0.saturating_sub(millis(duration)));
        Self { wall: self.wall.checked_sub(duration).unwrap_or(Timestamp::MIN), watch }
    }
}

/// The running watch. It must be read at least once each [`LONGEST_GAP`].
#[derive(Debug)]
pub struct Clock(Mutex<(Duration, Instant)>);

impl Clock {
    pub fn resume_from(watch: Watch) -> Self {
        Self(Mutex::new((watch - Watch(0), Instant::now())))
    }

    /// Sets it forward to another server's reading, if that is later.
    pub fn catch_up(&self, watch: Watch) {
        self.now();
        let watched = &mut lock(&self.0).0;
        *watched = (*watched).max(watch - Watch(0));
    }

    pub fn now(&self) -> Now {
        let (watched, read_at) = &mut *lock(&self.0);
        let instant = Instant::now();
        *watched += (instant - std::mem::replace(read_at, instant)).min(LONGEST_GAP);
        let wall = Timestamp::now();
        Now { wall: Timestamp::from_second(wall.as_second()).unwrap_or(wall), watch: Watch(0) + *watched }
    }
}
