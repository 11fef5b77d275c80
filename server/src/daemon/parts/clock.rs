//! The running clock of listen time.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use saltward_base::{Kind, Result, lock};

use crate::model::{ListenTime, Now};

/// How long it runs on after each winding. Beyond that the process is stopped, the machine is paused, or more
/// agents are calling than can be let in. One of them may well go unheard.
const RUNS_FOR: Duration = Duration::from_secs(2);

/// A stop of this length is a problem for `status`.
const LONG_STOP: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Clock(Mutex<State>);

#[derive(Debug)]
struct State {
    /// What it showed when it was last wound.
    shown: Duration,
    wound_at: Instant,
}

impl State {
    fn elapsed(&self, instant: Instant) -> Duration {
        self.shown + (instant - self.wound_at).min(RUNS_FOR)
    }
}

impl Clock {
    pub fn resume_from(time: ListenTime) -> Self {
        Self(Mutex::new(State { shown: time - ListenTime(0), wound_at: Instant::now() }))
    }

    /// Notes that whoever called just now would be heard.
    pub fn wind(&self) {
        let (mut state, wound_at) = (lock(&self.0), Instant::now());
        *state = State { shown: state.elapsed(wound_at), wound_at };
    }

    /// Sets it forward to another server's reading, if that is later.
    pub fn catch_up(&self, time: ListenTime) {
        let mut state = lock(&self.0);
        let behind = (time - ListenTime(0)).saturating_sub(state.elapsed(Instant::now()));
        state.shown += behind;
    }

    pub fn now(&self) -> Now {
        let (state, wall) = (lock(&self.0), Timestamp::now());
        Now {
            wall: Timestamp::from_second(wall.as_second()).unwrap_or(wall),
            listened: ListenTime(0) + state.elapsed(Instant::now()),
        }
    }

    pub fn check_running(&self) -> Result<()> {
        if lock(&self.0).wound_at.elapsed() < RUNS_FOR + LONG_STOP {
            return Ok(());
        }
        let cause =
            "more is calling the agents' port than the server can let in, so no silence counts just now";
        let next = "If that lasts, find who is calling, let agents' datagrams through to that port, or add a server.";
        Err(Kind::Unreachable.because("too-busy", cause).next(next))
    }
}
