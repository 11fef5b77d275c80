//! When silence costs a machine its key.

use std::time::Duration;

use super::Pool;
use super::inventories::Word;
use super::liveness::Listening;
use crate::model::{Ending, ListenTime, Liveness};

/// The fewest machines whose silence can set the brake.
const FEWEST_SILENT: usize = 10;

/// Machines fall silent together if their last heartbeats lie within this many intervals.
const TOGETHER_BEATS: u32 = 10;

/// What these rules need to know of a current incarnation.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub managed: bool,
    pub protected: bool,
    pub since: ListenTime,
    pub life: Liveness,
}

/// Why a pool would retire it, should it also fail a last ping. `word` is its platform's.
pub fn due(member: &Record, word: Option<Word>, pool: &Pool, listening: Listening) -> Option<Ending> {
    let is_overdue = |limit| member.life.is_overdue(limit, listening);
    match word {
        _ if member.protected => None,
        Some(Word::Stopped) => None,
        Some(Word::Gone { silence })
            if pool.retire_when_gone && !member.life.is_beating(listening.now) && is_overdue(silence) =>
        {
            Some(Ending::Gone)
        }
        _ => (member.managed && pool.retire_after.is_some_and(is_overdue)).then_some(Ending::Silent),
    }
}

/// Whether it will be, if it stays as silent as it is.
pub fn may_become_due(member: &Record, word: Option<Word>, pool: &Pool, now: ListenTime) -> bool {
    let is_timed = member.managed && pool.retire_after.is_some() && word != Some(Word::Stopped);
    let is_gone = pool.retire_when_gone && matches!(word, Some(Word::Gone { .. }));
    (is_timed || is_gone) && !member.protected && !member.life.is_beating(now)
}

/// Why `prune` leaves a key that has been unseen for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    Protected,
    Heartbeats,
    Stopped,
    ServerJustStarted,
}

pub fn spared_from_prune(member: &Record, word: Option<Word>, listening: Listening) -> Option<Spared> {
    match member {
        Record { protected: true, .. } => Some(Spared::Protected),
        Record { life, .. } if life.is_beating(listening.now) => Some(Spared::Heartbeats),
        _ if word == Some(Word::Stopped) => Some(Spared::Stopped),
        Record { life, .. } if !life.is_overdue(Duration::ZERO, listening) => Some(Spared::ServerJustStarted),
        _ => None,
    }
}

/// What the brake needs to know of a pool. That is little of those who heartbeat, who are nearly all.
#[derive(Debug, Default)]
pub struct Attendance {
    /// When each of those joined.
    present: Vec<ListenTime>,
    missing: Vec<LastBeat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LastBeat {
    at: ListenTime,
    interval: Duration,
    joined: ListenTime,
}

impl LastBeat {
    /// Half an interval late counts here, so that the brake is on before the first of them is due.
    fn is_missing_at(&self, time: ListenTime) -> bool {
        time - self.at > self.interval * 3 / 2
    }
}

impl Attendance {
    /// A machine counts neither way if it has never heartbeated, or if its silence has an explanation.
    pub fn add(&mut self, member: &Record, word: Option<Word>, now: ListenTime) {
        let counts = member.managed && word.is_none() && !member.life.has_shut_down();
        let Some(at) = member.life.beat_at.filter(|_| counts) else { return };
        let beat = LastBeat { at, interval: member.life.interval, joined: member.since };
        if beat.is_missing_at(now) { self.missing.push(beat) } else { self.present.push(beat.joined) }
    }

    /// How many fell silent together, if that is enough to suspect the network.
    ///
    /// It is worked out from their last heartbeats alone, so it survives a restart, and lifts as they
    /// return. `resumed_at` is when an operator last accepted the silence of those then missing.
    pub fn brake(self, resumed_at: Option<ListenTime>) -> Option<usize> {
        let Self { present: mut joined, missing: mut silent } = self;
        silent.retain(|beat| !resumed_at.is_some_and(|at| beat.is_missing_at(at)));
        if silent.len() < FEWEST_SILENT {
            return None;
        }
        silent.sort_unstable();
        joined.extend(silent.iter().map(|beat| beat.joined));
        joined.sort_unstable();

        let together =
            silent.iter().enumerate().filter_map(|(first, &LastBeat { at: start, interval, .. })| {
                let count =
                    silent.partition_point(|beat| beat.at <= start + TOGETHER_BEATS * interval) - first;
                let end = silent[first + count - 1].at;
                // Machines that were started afterwards, perhaps to replace these, do not outvote them.
                let alive_then = joined
                    .partition_point(|&since| since <= end)
                    .saturating_sub(silent.partition_point(|beat| beat.at < start));
                (count >= FEWEST_SILENT && count * 2 > alive_then).then_some(count)
            });
        together.max()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn brake(members: &[Record], now: ListenTime, resumed_at: Option<ListenTime>) -> Option<usize> {
        let mut pool = Attendance::default();
        members.iter().for_each(|member| pool.add(member, None, now));
        pool.brake(resumed_at)
    }

    const NOW: u64 = 100_000;

    fn at(second: u64) -> ListenTime {
        ListenTime(second * 1000)
    }

    fn member(since: u64, last_beat: u64) -> Record {
        let life = Liveness {
            beat_at: Some(at(last_beat)),
            seen_at: at(last_beat),
            interval: Duration::from_secs(30),
            ..Liveness::default()
        };
        Record { managed: true, protected: false, since: at(since), life }
    }

    fn pool(silent: u64, apart: u64, alive: usize) -> Vec<Record> {
        (0..silent).map(|n| member(0, 1000 + n * apart)).chain(vec![member(0, NOW); alive]).collect()
    }

    #[test]
    fn the_brake_needs_ten_and_over_half() {
        let brake = |silent, alive| brake(&pool(silent, 1, alive), at(NOW), None);
        assert_eq!(
            [brake(9, 0), brake(10, 9), brake(10, 10), brake(11, 10)],
            [None, Some(10), None, Some(11)]
        );
    }

    #[test]
    fn machines_that_died_one_by_one_set_no_brake() {
        assert_eq!(brake(&pool(50, 60, 0), at(NOW), None), None);
    }

    #[test]
    fn neither_newcomers_nor_the_long_dead_lift_the_brake() {
        let others = [vec![member(5000, NOW); 100], (0..8).map(|n| member(0, n * 80)).collect()].concat();
        assert_eq!(brake(&[pool(10, 1, 5), others].concat(), at(NOW), None), Some(10));
    }

    #[test]
    fn resume_lifts_the_brake_for_those_then_missing_only() {
        assert_eq!(brake(&pool(20, 1, 0), at(NOW), Some(at(2000))), None);
        assert_eq!(brake(&pool(20, 1, 0), at(NOW), Some(at(900))), Some(20));
    }

    #[test]
    fn a_pool_retires_only_managed_unprotected_keys_and_only_if_told_to() {
        let listening = Listening { now: at(NOW), since: at(0) };
        let retiring =
            Pool { replace_after: None, retire_after: Some(Duration::from_secs(600)), ..Pool::default() };
        let dead = member(0, 0);
        assert_eq!(due(&dead, None, &retiring, listening), Some(Ending::Silent));
        assert_eq!(due(&dead, None, &Pool { retire_after: None, ..retiring }, listening), None);
        for spared in
            [Record { managed: false, ..dead }, Record { protected: true, ..dead }, member(0, NOW - 599)]
        {
            assert_eq!(due(&spared, None, &retiring, listening), None);
        }
    }

    #[test]
    fn a_stopped_machine_keeps_its_key_and_a_gone_one_loses_it_without_the_wait() {
        let listening = Listening { now: at(NOW), since: at(0) };
        let timed = Pool { retire_after: Some(Duration::from_secs(600)), ..Pool::default() };
        let prompt = Pool { retire_when_gone: true, ..timed };
        let gone = |seconds| Some(Word::Gone { silence: Duration::from_secs(seconds) });
        let (dead, lately, beating) = (member(0, 0), member(0, NOW - 90), member(0, NOW - 89));
        let agentless =
            Record { managed: false, life: Liveness { seen_at: at(NOW), ..Liveness::default() }, ..dead };
        for (case, member, word, pool, expected) in [
            ("stopped", dead, Some(Word::Stopped), prompt, None),
            ("gone", lately, gone(0), prompt, Some(Ending::Gone)),
            ("gone, with no agent", agentless, gone(0), prompt, Some(Ending::Gone)),
            ("gone, in another pool", lately, gone(0), timed, None),
            ("gone for long, in another pool", dead, gone(0), timed, Some(Ending::Silent)),
            ("gone, but it heartbeats", beating, gone(0), prompt, None),
            ("gone, but it has shown life since", lately, gone(91), prompt, None),
            ("gone, but protected", Record { protected: true, ..dead }, gone(0), prompt, None),
        ] {
            assert_eq!(due(&member, word, &pool, listening), expected, "{case}");
        }
        let spared = [Some(Word::Stopped), gone(0)].map(|word| spared_from_prune(&dead, word, listening));
        assert_eq!(spared, [Some(Spared::Stopped), None]);
    }

    #[test]
    fn silence_that_has_an_explanation_counts_neither_for_the_brake_nor_against_it() {
        let mut shut_down = member(0, 1000);
        shut_down.life.shutdown = Some((at(1001), 7));
        assert_eq!(brake(&[vec![shut_down; 12], pool(0, 1, 2)].concat(), at(NOW), None), None);
        assert_eq!(brake(&[vec![shut_down; 50], pool(10, 1, 9)].concat(), at(NOW), None), Some(10));
        for word in [Word::Stopped, Word::Gone { silence: Duration::ZERO }] {
            let mut pool = Attendance::default();
            [1000, NOW].iter().for_each(|&beat| pool.add(&member(0, beat), Some(word), at(NOW)));
            assert!(pool.present.is_empty() && pool.missing.is_empty());
        }
    }
}
