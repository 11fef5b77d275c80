//! What Salt's traces add to what saltward has seen for itself.
//!
//! A trace is only a lower bound, since an idle minion leaves none. So it counts only where an operator says so.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use saltward_salt::Grains;

use crate::model::{Incarnation, Liveness, MachineRecord, Now, SeenFile};

/// A trace that is this close to a sign of life is the same event.
const WITNESSED_WITHIN: Duration = Duration::from_secs(60);

/// All that says when a key was last in use.
#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    silence: Duration,
    /// How long ago the last sign of life was, by the wall clock.
    seen: Option<Duration>,
    traced: Option<Duration>,
    was_found: bool,
}

impl Evidence {
    pub fn of_holder(life: &Liveness, machine: &MachineRecord, with_history: bool, now: Now) -> Self {
        Self {
            silence: life.silence(now.listened),
            seen: life.last_seen.map(|time| now.age_of(time)),
            traced: with_history.then(|| now.age_of(last_trace(machine))),
            was_found: machine.was_found,
        }
    }

    pub fn of_file(file: &SeenFile, with_history: bool, now: Now) -> Self {
        Self {
            silence: now.listened - file.seen_at,
            seen: file.last_seen.map(|time| now.age_of(time)),
            traced: file.written_at.filter(|_| with_history).map(|time| now.age_of(time)),
            was_found: true,
        }
    }

    pub fn unseen_for(&self) -> Duration {
        match self.traced {
            Some(traced) if self.was_found && self.seen.is_none() => traced,
            // A sign of life, or an operator who has let the key in, is a later word than an old trace.
            Some(traced) => traced.min(self.silence),
            None => self.silence,
        }
    }

    pub fn is_seen_within(&self, time: Duration) -> bool {
        self.seen.into_iter().chain(self.traced).any(|age| age < time)
    }
}

pub fn last_trace(machine: &MachineRecord) -> Timestamp {
    machine.traced_at.unwrap_or(machine.accepted_at)
}

/// The record of a key that takes an id. `earlier` is its own from before, and `last` that of the id's last key.
pub fn for_new_holder(
    earlier: Option<&Incarnation>,
    last: Option<&Incarnation>,
    is_same_machine: bool,
    was_found: bool,
    now: Now,
) -> MachineRecord {
    let last = last.map(|last| last.machine.clone()).unwrap_or_default();
    let new = MachineRecord { accepted_at: now.wall, was_found, ..MachineRecord::default() };
    match earlier {
        Some(earlier) => MachineRecord { was_found: false, ..earlier.machine.clone() },
        None if is_same_machine => {
            MachineRecord { grains: last.grains, grains_written: last.grains_written, ..new }
        }
        // The last machine's grains may stay in the cache, and must not pass for this one's.
        None => MachineRecord { grains_written: last.grains_written, ..new },
    }
}

/// What Salt's files say of one id.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub key_written: Option<Timestamp>,
    pub trace: Option<Timestamp>,
    /// A file of grains that had not been read yet, and what could be read of it.
    pub grains: Option<(Timestamp, Option<Grains>)>,
}

pub fn are_new_grains(machine: &MachineRecord, written: Timestamp) -> bool {
    nanoseconds(written) > machine.grains_written
}

/// The record with `reading` taken in, or `None` if that is no news.
pub fn updated(known: &MachineRecord, life: &Liveness, reading: Reading, now: Now) -> Option<MachineRecord> {
    // A file from a clock that was ahead must not outrank all that come after it.
    let past = |time: Timestamp| Timestamp::from_second(time.min(now.wall).as_second()).ok();
    let is_witnessed = |trace: &Timestamp| {
        known.traced_at.is_some() && life.last_seen.is_some_and(|seen| *trace <= seen + WITNESSED_WITHIN)
    };
    let mut new = known.clone();
    new.traced_at = new.traced_at.max(reading.trace.and_then(past).filter(|trace| !is_witnessed(trace)));
    if let Some(written) = reading.key_written.and_then(past).filter(|_| known.was_found) {
        new.accepted_at = new.accepted_at.min(written);
    }
    if let Some((written, grains)) = reading.grains.filter(|&(written, _)| are_new_grains(known, written)) {
        new.grains_written = nanoseconds(written.min(now.after(Duration::from_secs(1)).wall));
        new.grains = grains.map(Arc::new).or(new.grains);
    }
    (new != *known).then_some(new)
}

fn nanoseconds(time: Timestamp) -> Option<u64> {
    Some(time.as_nanosecond().try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ListenTime;
    use crate::model::tests::incarnation;

    const DAY: Duration = Duration::from_secs(86_400);

    fn now() -> Now {
        Now { wall: "2030-01-01T00:00:00Z".parse().unwrap(), listened: ListenTime(0) + 100 * DAY }
    }

    fn ago(days: u32) -> Now {
        now().before(days * DAY)
    }

    fn debian() -> Grains {
        Grains::read(&b"\x81\xa2os\xa6Debian"[..]).unwrap()
    }

    #[test]
    fn a_trace_lengthens_only_the_silence_of_a_key_that_was_found_and_never_seen() {
        // Days of silence, whether it was seen then, found, days since its trace; unseen without and with history.
        for (silence, was_seen, was_found, traced, expected) in [
            (1, false, true, Some(400), [1, 400]),
            (1, false, true, None, [1, 900]),
            (1, true, true, Some(400), [1, 1]),
            (1, false, false, Some(400), [1, 1]),
            (40, false, true, Some(3), [40, 3]),
            (40, true, false, Some(3), [40, 3]),
        ] {
            let (seen_at, last_seen) = (ago(silence).listened, was_seen.then_some(ago(silence).wall));
            let life = Liveness { seen_at, last_seen, ..Liveness::default() };
            let (accepted_at, traced_at) = (ago(900).wall, traced.map(|days| ago(days).wall));
            let machine = MachineRecord { accepted_at, was_found, traced_at, ..MachineRecord::default() };
            let unseen = [false, true]
                .map(|history| Evidence::of_holder(&life, &machine, history, now()).unseen_for());
            assert_eq!(
                unseen,
                expected.map(|days| days * DAY),
                "{silence} {was_seen} {was_found} {traced:?}"
            );
        }
    }

    #[test]
    fn a_reading_never_takes_away_what_is_known() {
        let found = for_new_holder(None, None, false, true, now());
        let read = |known: &MachineRecord, days, grains| {
            let time = ago(days).wall;
            let reading =
                Reading { key_written: Some(time), trace: Some(time), grains: Some((time, grains)) };
            updated(known, &Liveness::default(), reading, now())
        };
        let known = read(&found, 50, Some(debian())).unwrap();
        assert_eq!((known.accepted_at, last_trace(&known)), (ago(50).wall, ago(50).wall));
        assert_eq!(
            (read(&known, 50, None), updated(&known, &Liveness::default(), Reading::default(), now())),
            (None, None)
        );

        let damaged = read(&known, 10, None).unwrap();
        assert_eq!((damaged.accepted_at, last_trace(&damaged)), (ago(50).wall, ago(10).wall));
        assert_eq!(damaged.grains, Some(debian().into()));
    }

    #[test]
    fn a_file_from_the_future_does_not_hide_later_ones() {
        let future = now().after(DAY).wall;
        let reading = Reading { trace: Some(future), grains: Some((future, None)), ..Reading::default() };
        let known = updated(&MachineRecord::default(), &Liveness::default(), reading, now()).unwrap();
        assert_eq!(last_trace(&known), now().wall);
        assert!(are_new_grains(&known, now().after(DAY / 2).wall));
    }

    #[test]
    fn grains_follow_a_machine_to_its_next_key_and_not_to_its_successor() {
        let reading = Reading { grains: Some((ago(5).wall, Some(debian()))), ..Reading::default() };
        let machine = updated(&MachineRecord::default(), &Liveness::default(), reading, now()).unwrap();
        let last = Incarnation { machine, ..incarnation("web1", 1) };
        for is_same_machine in [true, false] {
            let new = for_new_holder(None, Some(&last), is_same_machine, false, now());
            assert_eq!(new.grains.is_some(), is_same_machine);
            assert!(!are_new_grains(&new, ago(5).wall) && are_new_grains(&new, ago(4).wall));
        }
    }
}
