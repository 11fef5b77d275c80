//! Signs of life.

use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use saltward_proto::{KeyId, MinionId};
use serde::{Deserialize, Serialize};

use super::{Following, ListenTime, Now};

/// When an incarnation was last heard of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Liveness {
    /// The agent's last heartbeat or enrolment.
    pub beat_at: Option<ListenTime>,
    /// The interval that the agent was last told to keep.
    pub interval: Duration,
    /// The last sign of life of any kind, or else when the key was first noticed or restored.
    pub seen_at: ListenTime,
    pub last_seen: Option<Timestamp>,
    /// When two runs of the agent last alternated.
    pub cloned_at: Option<ListenTime>,
    /// The run of the agent that heartbeated last, and when.
    pub run: Option<(ListenTime, u64)>,
    /// The last heartbeat of any other run.
    pub other_run_at: Option<ListenTime>,
    /// The last heartbeat which said that this key is also the one on the minion's disk.
    pub sound_at: Option<ListenTime>,
    /// Where the agent was last heard from.
    pub address: Option<IpAddr>,
    /// The last ping that was to show whether the agent's minion works, and whether it was answered.
    pub minion_check: Option<(ListenTime, bool)>,
    /// When the agent last said that its machine was shutting down, and in which run.
    pub shutdown: Option<(ListenTime, u64)>,
    pub following: Following,
}

impl Liveness {
    pub fn note_seen(&mut self, now: Now) {
        self.seen_at = self.seen_at.max(now.listened);
        self.last_seen = Some(now.wall);
    }

    pub fn beat(&mut self, now: Now, interval: Duration) {
        self.note_seen(now);
        self.beat_at = self.beat_at.max(Some(now.listened));
        self.interval = interval;
    }

    pub fn heard_from(&mut self, run: (ListenTime, u64)) {
        if let Some(known) = self.run.filter(|known| known.1 != run.1) {
            self.other_run_at = self.other_run_at.max(Some(known.0.min(run.0)));
        }
        self.run = self.run.filter(|known| known.0 > run.0).or(Some(run));
    }

    /// Takes in what was learnt elsewhere.
    pub fn merge(&mut self, other: &Self) {
        self.address = if other.beat_at >= self.beat_at {
            other.address.or(self.address)
        } else {
            self.address.or(other.address)
        };
        if other.beat_at > self.beat_at {
            (self.beat_at, self.interval) = (other.beat_at, other.interval);
        }
        // A key can be accepted and first heard within one millisecond.
        if (other.seen_at, other.last_seen) > (self.seen_at, self.last_seen) {
            (self.seen_at, self.last_seen) = (other.seen_at, other.last_seen.or(self.last_seen));
        }
        other.run.into_iter().for_each(|run| self.heard_from(run));
        self.other_run_at = self.other_run_at.max(other.other_run_at);
        self.cloned_at = self.cloned_at.max(other.cloned_at);
        self.sound_at = self.sound_at.max(other.sound_at);
        self.minion_check = self.minion_check.max(other.minion_check);
        self.shutdown = self.shutdown.max(other.shutdown);
        self.following.merge(&other.following);
    }
}

/// A heartbeat that told nothing new. It is stored as a JSON array: the id, the start of the key's identity, the
/// listen time, the Unix second and the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Beat(MinionId, u32, ListenTime, i64, u64);

impl Beat {
    /// `None` unless the last sign of life was a heartbeat which said that `key` is on the minion's disk.
    pub fn last_of(id: &MinionId, key: KeyId, life: &Liveness) -> Option<Self> {
        let ((at, run), second) = (life.run?, life.last_seen?.as_second());
        let is_last = [life.beat_at, life.sound_at, Some(life.seen_at)] == [Some(at); 3];
        is_last.then(|| Self(id.clone(), key.start() as u32, at, second, run))
    }

    pub fn id(&self) -> &MinionId {
        &self.0
    }

    pub fn is_by(&self, key: KeyId) -> bool {
        self.1 == key.start() as u32
    }

    pub fn at(&self) -> ListenTime {
        self.2
    }

    pub fn wall(&self) -> Timestamp {
        Timestamp::from_second(self.3).unwrap_or_default()
    }

    /// What it shows of an agent that keeps that `interval`.
    pub fn life(&self, interval: Duration) -> Liveness {
        let &Self(_, _, at, _, run) = self;
        Liveness {
            beat_at: Some(at),
            interval,
            seen_at: at,
            last_seen: Some(self.wall()),
            run: Some((at, run)),
            sound_at: Some(at),
            ..Liveness::default()
        }
    }
}
