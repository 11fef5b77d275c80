//! What heartbeats say about a machine.

use std::time::Duration;

use crate::model::{ListenTime, Liveness};

/// An agent is silent after missing this many heartbeats.
const MISSED_WHEN_SILENT: u32 = 3;

/// The clone flag outlasts the last alternation by this many heartbeats.
const CLONE_FLAG_BEATS: u32 = 10;

/// A minion that does not heartbeat may be alive for this long after a sign of life: two hourly pings.
const SIGN_OF_LIFE_LASTS: Duration = Duration::from_secs(2 * 3600);

/// The present in listen time, and when this server began to listen.
#[derive(Clone, Copy, Debug)]
pub struct Listening {
    pub now: ListenTime,
    pub since: ListenTime,
}

impl Liveness {
    pub fn silence(&self, now: ListenTime) -> Duration {
        now - self.seen_at
    }

    pub fn is_beating(&self, now: ListenTime) -> bool {
        self.beat_at.is_some_and(|beat| now - beat < MISSED_WHEN_SILENT * self.interval)
            && !self.has_shut_down()
    }

    /// Whether its agent has said so, and nothing has shown that the machine is up since. The last words of that
    /// run, and of its minion, can come a little after the notice.
    pub fn has_shut_down(&self) -> bool {
        let stands =
            |(at, run)| self.run.is_none_or(|(_, last)| last == run) && self.seen_at - at < 2 * self.interval;
        self.shutdown.is_some_and(stands)
    }

    /// The same, beyond doubt. A server that crashed may have lost the heartbeat with which the machine came back.
    pub fn is_surely_down(&self, listening: Listening) -> bool {
        let is_recent = self.shutdown.is_some_and(|(at, _)| at > listening.since);
        self.has_shut_down() && (is_recent || self.could_find_server(listening))
    }

    /// Whether a notice of a shutdown from `run` speaks for every machine that has this key.
    pub fn may_announce(&self, run: Option<u64>, listening: Listening) -> bool {
        !self.is_clone(listening.now) && !self.has_rival(run, listening)
    }

    /// Whether Salt has heard from the minion well after its agent stopped.
    pub fn outlives_its_agent(&self, now: ListenTime) -> bool {
        self.was_seen_after_its_agent() && !self.is_beating(now) && self.silence(now) < SIGN_OF_LIFE_LASTS
    }

    /// Whether its last sign of life, however old, came through Salt and well after its last heartbeat.
    pub fn was_seen_after_its_agent(&self) -> bool {
        self.beat_at.is_some_and(|beat| self.seen_at - beat >= 2 * self.interval)
    }

    /// Whether the machine could still be reading Salt's broadcasts.
    pub fn may_be_listening(&self, now: ListenTime) -> bool {
        let agentless = self.beat_at.is_none() && self.silence(now) < SIGN_OF_LIFE_LASTS;
        self.is_beating(now) || self.outlives_its_agent(now) || agentless
    }

    /// The same, where there is a sign of it. A key that was only noticed may have no machine.
    pub fn is_alive(&self, now: ListenTime) -> bool {
        self.is_beating(now) || (self.last_seen.is_some() && self.may_be_listening(now))
    }

    /// Whether it has been silent for `limit`. However low that is set, a gap between two heartbeats
    /// never counts, nor does the time that agents need to find a server that has just started.
    pub fn is_overdue(&self, limit: Duration, listening: Listening) -> bool {
        self.silence(listening.now) >= limit.max(2 * self.interval) && self.could_find_server(listening)
    }

    fn could_find_server(&self, listening: Listening) -> bool {
        listening.now - listening.since >= MISSED_WHEN_SILENT * self.interval
    }

    /// Whether a run of the agent other than `own` may still be using this key. It is either the
    /// original of a clone that is not flagged yet, or the same machine's last run, which soon passes.
    pub fn has_rival(&self, own: Option<u64>, listening: Listening) -> bool {
        let last = self.run.filter(|&(_, run)| Some(run) != own).map(|(at, _)| at).or(self.other_run_at);
        let lately = |at: ListenTime| listening.now - at < 2 * self.interval;
        // A rival that was heard just before the server stopped needs time to find it again.
        last.is_some_and(|at| {
            lately(at) || (lately(listening.since) && listening.since - at < 2 * self.interval)
        })
    }

    pub fn is_clone(&self, now: ListenTime) -> bool {
        self.cloned_at.is_some_and(|at| now - at < CLONE_FLAG_BEATS * self.interval)
    }
}

/// The latest runs of an agent. One machine's runs follow each other; two machines' alternate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runs {
    latest: [u64; 4],
    /// How many of those there have been.
    known: u8,
    returns: u8,
}

impl Runs {
    /// Notes a heartbeat, and says whether it shows a clone.
    pub fn alternate_with(&mut self, run: u64) -> bool {
        let place = self.latest[..self.known.into()].iter().position(|&known| known == run);
        self.latest[..=place.unwrap_or(3)].rotate_right(1);
        (self.latest[0], self.known) = (run, (self.known + u8::from(place.is_none())).min(4));
        self.returns = match place {
            Some(0) => return false,
            Some(_) => self.returns.saturating_add(1),
            None => 0,
        };
        // The last heartbeat of a run that was killed can arrive late, which makes two returns.
        self.returns > 2
    }
}

/// The one chance that a member's next datagram has, named by when it was offered. That makes a copy worthless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turn(pub ListenTime);

impl Turn {
    /// Says whether a datagram that names `claimed` counts. One that was held back for two intervals does not.
    pub fn take(&mut self, claimed: Self, interval: Duration, now: ListenTime) -> bool {
        let is_open = *self != Self::default() && now - self.0 < 2 * interval;
        let counts = is_open && claimed == *self;
        if counts || !is_open {
            self.pass(now);
        }
        counts
    }

    pub fn pass(&mut self, now: ListenTime) {
        self.0 = now.max(self.0 + Duration::from_millis(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_taken_once_and_within_two_intervals_even_if_the_clock_stands_still() {
        let (mut turn, interval, now) = (Turn::default(), Duration::from_secs(30), ListenTime(5));
        assert!(!turn.take(Turn::default(), interval, now));
        let first = turn;
        assert_eq!([(); 2].map(|()| turn.take(first, interval, now)), [true, false]);
        for (late, counts) in [(59_999, true), (60_000, false)] {
            let offered = turn;
            assert_eq!(turn.take(offered, interval, ListenTime(offered.0.0 + late)), counts);
            assert_ne!(turn, offered);
        }
    }

    fn shows_a_clone(heartbeats: &[u64]) -> bool {
        let mut runs = Runs::default();
        heartbeats.iter().any(|&run| runs.alternate_with(run))
    }

    #[test]
    fn a_sign_of_life_counts_in_the_very_millisecond_of_the_acceptance() {
        let mut stored = Liveness { seen_at: ListenTime(7), ..Liveness::default() };
        let heard = Liveness { last_seen: Some(jiff::Timestamp::UNIX_EPOCH), ..stored };
        stored.merge(&heard);
        assert_eq!(stored, heard);
    }

    #[test]
    fn runs_that_alternate_are_clones() {
        assert!(shows_a_clone(&[1, 2, 1, 2, 1]));
        assert!(shows_a_clone(&[1, 2, 3, 1, 2, 3]));
    }

    #[test]
    fn restarts_are_not_clones_even_with_a_late_heartbeat() {
        assert!(!shows_a_clone(&[1, 1, 2, 2, 3, 4, 5, 6]));
        assert!(!shows_a_clone(&[1, 2, 1, 2, 2, 3, 2, 3, 3]));
    }

    #[test]
    fn no_limit_is_low_enough_to_catch_an_agent_between_heartbeats_or_after_a_restart() {
        let life = Liveness { interval: Duration::from_secs(30), ..Liveness::default() };
        let overdue = |now: u64, since: u64| {
            life.is_overdue(
                Duration::ZERO,
                Listening { now: ListenTime(now * 1000), since: ListenTime(since * 1000) },
            )
        };
        assert_eq!([overdue(59, 0), overdue(90, 0), overdue(1000, 950)], [false, true, false]);
    }
}
