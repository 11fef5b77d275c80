//! The running clock of listen time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use saltward_base::lock;

use crate::model::{ListenTime, Now};

/// The most that it advances between two readings. After a longer gap the process was stopped or the machine
/// paused, and nobody was listening.
const LONGEST_GAP: Duration = Duration::from_secs(2);

/// It must be read at least once each [`LONGEST_GAP`].
#[derive(Debug)]
pub struct Clock(Mutex<(Duration, Instant)>);

impl Clock {
    pub fn resume_from(time: ListenTime) -> Self {
        Self(Mutex::new((time - ListenTime(0), Instant::now())))
    }

    /// Sets it forward to another server's reading, if that is later.
    pub fn catch_up(&self, time: ListenTime) {
        self.now();
        let elapsed = &mut lock(&self.0).0;
        *elapsed = (*elapsed).max(time - ListenTime(0));
    }

    pub fn now(&self) -> Now {
        let (elapsed, read_at) = &mut *lock(&self.0);
        let instant = Instant::now();
        *elapsed += (instant - std::mem::replace(read_at, instant)).min(LONGEST_GAP);
        let wall = Timestamp::now();
        Now {
            wall: Timestamp::from_second(wall.as_second()).unwrap_or(wall),
            listened: ListenTime(0) + *elapsed,
        }
    }
}
