//! Taking in heartbeats, whichever way they come.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::text;
use saltward_proto::datagram::{Leased, Verdict};
use saltward_proto::messages::{FullHeartbeat, Rotation};
use saltward_proto::{KeyId, MinionId};

use super::{LONGEST_FAULT, Member, Roster, Unsaved, to_change};
use crate::model::{ListenTime, Now, Seq};
use crate::policy::liveness::{Listening, Turn};

/// What an enrolled agent is told in answer to a heartbeat.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heard {
    pub restart_minion: bool,
    pub minion_down: bool,
    /// See [`Roster::note_terms_without_key`].
    pub omit_master_key: bool,
}

impl Roster {
    /// `None` if `key` is not enrolled under that id.
    pub fn heartbeat(
        &self,
        key: KeyId,
        from: Option<IpAddr>,
        full: &FullHeartbeat,
        interval: Duration,
        now: Now,
    ) -> Option<Heard> {
        let id = &full.beat.id;
        // Anyone can send this text, so it is cut before the lock is taken.
        let restart_fault =
            full.restart_fault.as_ref().map(|fault| text::excerpt(fault, LONGEST_FAULT).into());
        let mut members = self.members();
        let member = to_change(&mut members, id).filter(|member| member.is_enrolled_with(key))?;
        let minion_down = member.record.life.is_minion_down(now.listened);
        let heard = Heard { minion_down, ..Heard::default() };
        let Some(run) = full.beat.run else { return Some(heard) };
        let unsaved = member.take_in(full, restart_fault, run, from, interval, now);
        member.recent.is_by_datagram = false;
        self.owe_saving(id, member, unsaved);
        // A datagram that someone has held back is of no use from now on.
        member.recent.turn.pass(now.listened);
        Some(Heard {
            restart_minion: std::mem::take(&mut member.recent.restart_minion),
            omit_master_key: std::mem::take(&mut member.recent.omit_master_key),
            ..heard
        })
    }

    /// Counts a datagram that came in that `turn`, unless its agent has something to learn. Also returns the next turn.
    ///
    /// The leased reply named the key that the master has had since `known_change`. That needs no turn of its own,
    /// as when a change is taken back before the agent has heard of it.
    pub fn repeat(
        &self,
        leased: &Leased,
        turn: Turn,
        known_change: Seq,
        interval: Duration,
        now: Now,
    ) -> (Verdict, Turn) {
        let mut members = self.members();
        let has_no_news = |member: &Member| {
            !member.recent.restart_minion
                && !member.recent.omit_master_key
                && !member.record.life.has_failed_check()
        };
        let Some(member) = to_change(&mut members, &leased.id)
            .filter(|it| it.is_enrolled_with(leased.key) && has_no_news(it))
        else {
            return (Verdict::ComeByHttps, turn);
        };
        if !member.recent.turn.take(turn, interval, now.listened) {
            return (Verdict::Again, member.recent.turn);
        }
        if member.record.needs_turn(known_change) {
            self.note_offered(&leased.id, member, known_change);
        }
        let unsaved =
            member.take_in(&leased.heartbeat(), None, leased.run, Some(leased.address), interval, now);
        member.recent.is_by_datagram = true;
        self.owe_saving(&leased.id, member, unsaved);
        (Verdict::Well, member.recent.turn)
    }

    pub fn is_enrolled(&self, id: &MinionId, key: KeyId) -> bool {
        self.members().get(id).is_some_and(|member| member.is_enrolled_with(key))
    }

    /// Notes that the holder of `id` has just enrolled.
    pub fn enrolled(&self, id: &MinionId, from: Option<IpAddr>, interval: Duration, now: Now) -> Heard {
        self.change(id, |member| {
            member.record.life.beat(now, interval);
            member.record.life.address = from;
            Heard { restart_minion: std::mem::take(&mut member.recent.restart_minion), ..Heard::default() }
        })
        .unwrap_or_default()
    }

    /// Notes that the machine of `id` is shutting down, unless another may have its key. Says whether it did.
    pub fn note_shutdown(&self, id: &MinionId, run: Option<u64>, listening: Listening) -> bool {
        let noted = self.change(id, |member| {
            let life = &mut member.record.life;
            let is_believed = life.may_announce(run.map(storable), listening);
            if is_believed {
                life.shutdown = Some((listening.now, life.run.map_or(0, |(_, last)| last)));
                member.recent.turn.pass(listening.now);
            }
            is_believed
        });
        noted.unwrap_or_default()
    }
}

impl Member {
    pub fn is_enrolled_with(&self, key: KeyId) -> bool {
        self.key == key && self.record.managed
    }

    /// Returns what the registry lacks because of it.
    fn take_in(
        &mut self,
        full: &FullHeartbeat,
        restart_fault: Option<Arc<str>>,
        run: u64,
        from: Option<IpAddr>,
        interval: Duration,
        now: Now,
    ) -> Unsaved {
        let (life, recent, run) = (&mut self.record.life, &mut self.recent, storable(run));
        let is_repeat =
            (life.run.map(|(_, run)| run), life.address, life.interval) == (Some(run), from, interval);
        life.beat(now, interval);
        life.heard_from((now.listened, run));
        life.address = from;
        if full.beat.key_on_disk == Some(self.key) {
            life.sound_at = Some(now.listened);
            recent.matching_beats = recent.matching_beats.wrapping_add(1);
        }
        recent.restart_fault = restart_fault;
        recent.is_busy = full.rotation == Some(Rotation::UnderWay);
        // A process that has an old key in its memory is as good as none.
        let minion_runs = full.minion_runs.map(|runs| runs && recent.restart_fault.is_none());
        recent.minion.note_process(minion_runs, now.listened);
        if !self.note_run(run, now.listened) && is_repeat { Unsaved::Beat } else { Unsaved::Row }
    }

    /// Says whether this heartbeat shows a clone.
    pub(super) fn note_run(&mut self, run: u64, at: ListenTime) -> bool {
        let (life, is_clone) = (&mut self.record.life, self.recent.runs.alternate_with(run));
        if is_clone {
            self.recent.newly_cloned |= !life.is_clone(at);
            life.cloned_at = Some(at);
        }
        is_clone
    }
}

/// The registry has no room for a run's top bit.
fn storable(run: u64) -> u64 {
    run & (u64::MAX >> 1)
}
