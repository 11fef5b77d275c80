//! When silence costs a machine its key.

use std::time::Duration;

use super::Pool;
use super::liveness::Hearing;
use crate::model::Liveness;
use crate::time::Watch;

/// The fewest machines whose silence can set the brake.
const FEWEST_FALLEN: usize = 10;

/// Machines fall silent together if their last heartbeats lie within this many intervals.
const TOGETHER_BEATS: u32 = 10;

/// What these rules need to know of a current incarnation.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub managed: bool,
    pub protected: bool,
    pub since: Watch,
    pub life: Liveness,
}

/// Whether a pool would retire it, should it also fail a last ping.
pub fn is_due(member: &Standing, pool: &Pool, hearing: Hearing) -> bool {
    member.managed
        && !member.protected
        && pool.retire_after.is_some_and(|limit| member.life.is_overdue(limit, hearing))
}

/// Why `prune` leaves a key that has been unseen for long enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spared {
    Protected,
    Heartbeats,
    ServerJustStarted,
}

pub fn spared_from_prune(member: &Standing, unseen_for: Duration, hearing: Hearing) -> Option<Spared> {
    match member {
        Standing { protected: true, .. } => Some(Spared::Protected),
        Standing { life, .. } if life.is_beating(hearing.now) => Some(Spared::Heartbeats),
        Standing { life, .. } if !life.is_overdue(unseen_for, hearing) => Some(Spared::ServerJustStarted),
        _ => None,
    }
}

/// How many of a pool's members fell silent together, if that is enough to suspect the network.
///
/// It is worked out from their last heartbeats alone, so it survives a restart, and lifts as they
/// return. `resumed_at` is when an operator last accepted the silence of those then missing.
pub fn brake(members: &[Standing], now: Watch, resumed_at: Option<Watch>) -> Option<usize> {
    // Half an interval late counts here, so that the brake is on before the first of them is due.
    let missing_at =
        |life: &Liveness, time: Watch| life.beat_at.is_some_and(|beat| time - beat > life.interval * 3 / 2);
    let counted =
        || members.iter().filter(|member| !resumed_at.is_some_and(|at| missing_at(&member.life, at)));
    let mut fallen: Vec<(Watch, Duration)> = counted()
        .filter(|member| missing_at(&member.life, now))
        .filter_map(|member| Some((member.life.beat_at?, member.life.interval)))
        .collect();
    if fallen.len() < FEWEST_FALLEN {
        return None;
    }
    fallen.sort_unstable();
    let (mut joined, mut last_beats): (Vec<Watch>, Vec<Watch>) =
        counted().filter_map(|member| Some((member.since, member.life.beat_at?))).unzip();
    joined.sort_unstable();
    last_beats.sort_unstable();

    let together = fallen.iter().enumerate().filter_map(|(first, &(start, interval))| {
        let count = fallen.partition_point(|&(beat, _)| beat <= start + TOGETHER_BEATS * interval) - first;
        let (end, _) = fallen[first + count - 1];
        // Machines that were started afterwards, perhaps to replace these, do not outvote them.
        let alive_then = joined
            .partition_point(|&since| since <= end)
            .saturating_sub(last_beats.partition_point(|&beat| beat < start));
        (count >= FEWEST_FALLEN && count * 2 > alive_then).then_some(count)
    });
    together.max()
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 100_000;

    fn at(second: u64) -> Watch {
        Watch(second * 1000)
    }

    fn member(since: u64, last_beat: u64) -> Standing {
        let life = Liveness {
            beat_at: Some(at(last_beat)),
            seen_at: at(last_beat),
            interval: Duration::from_secs(30),
            ..Liveness::default()
        };
        Standing { managed: true, protected: false, since: at(since), life }
    }

    fn pool(fallen: u64, apart: u64, alive: usize) -> Vec<Standing> {
        (0..fallen).map(|n| member(0, 1000 + n * apart)).chain(vec![member(0, NOW); alive]).collect()
    }

    #[test]
    fn the_brake_needs_ten_and_over_half() {
        let brake = |fallen, alive| brake(&pool(fallen, 1, alive), at(NOW), None);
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
        let hearing = Hearing { now: at(NOW), since: at(0) };
        let retiring =
            Pool { replace_after: None, retire_after: Some(Duration::from_secs(600)), ..Pool::default() };
        let dead = member(0, 0);
        assert!(is_due(&dead, &retiring, hearing));
        assert!(!is_due(&dead, &Pool { retire_after: None, ..retiring }, hearing));
        for spared in
            [Standing { managed: false, ..dead }, Standing { protected: true, ..dead }, member(0, NOW - 599)]
        {
            assert!(!is_due(&spared, &retiring, hearing));
        }
    }
}
