//! The signs of life that the registry lacks, and those that it has from other servers or from before a start.
//!
//! A member's row of liveness is written only when there is news. A heartbeat like the last is saved as a [`Beat`],
//! which the next makes needless, so the row of a machine that keeps heartbeating can be very old.

use jiff::Timestamp;
use saltward_base::lock;
use saltward_proto::MinionId;

use super::{Member, Roster, Unsaved, to_change};
use crate::model::{Beat, Liveness};

/// What the registry lacks of many members.
#[derive(Debug, Default)]
pub struct Batch {
    pub beats: Vec<Beat>,
    /// By incarnation.
    pub rows: Vec<(String, Liveness)>,
    pub newly_cloned: Vec<MinionId>,
}

impl Roster {
    pub(super) fn owe_saving(&self, id: &MinionId, member: &mut Member, unsaved: Unsaved) {
        if member.recent.unsaved == Unsaved::Nothing {
            lock(&self.unsaved).push(id.clone());
        }
        member.recent.unsaved = member.recent.unsaved.max(unsaved);
    }

    /// The caller must take a [batch](Self::take_batch) of each, or [put it back](Self::put_back).
    pub fn take_unsaved(&self) -> Vec<MinionId> {
        std::mem::take(&mut lock(&self.unsaved))
    }

    pub fn take_batch(&self, ids: &[MinionId]) -> Batch {
        let (mut members, mut batch) = (self.members(), Batch::default());
        for id in ids {
            let Some(member) = to_change(&mut members, id) else { continue };
            let (life, recent) = (member.record.life, &mut member.recent);
            match (std::mem::take(&mut recent.unsaved), Beat::last_of(id, member.key, &life)) {
                (Unsaved::Nothing, _) => continue,
                (Unsaved::Beat, Some(beat)) => {
                    recent.saved_beat = Some(beat.wall().as_second());
                    batch.beats.push(beat);
                }
                _ => {
                    recent.saved_beat = None;
                    batch.rows.push((member.incarnation.clone(), life));
                }
            }
            batch.newly_cloned.extend(std::mem::take(&mut recent.newly_cloned).then(|| id.clone()));
        }
        batch
    }

    /// After a saving that has failed, however far it got, or that has been lost.
    pub fn put_back(&self, ids: Vec<MinionId>, newly_cloned: &[MinionId]) {
        for id in ids {
            let mut members = self.members();
            let Some(member) = to_change(&mut members, &id) else { continue };
            member.recent.unsaved = Unsaved::Row;
            lock(&self.unsaved).push(id);
        }
        newly_cloned.iter().for_each(|id| _ = self.change(id, |member| member.recent.newly_cloned = true));
    }

    /// Has the rows saved of those who would lose their last heartbeat if the beats before `time` were dropped.
    pub fn outlast_beats_before(&self, time: Timestamp) {
        let mut ids = Vec::new();
        self.each_under_lock(|id, member| {
            ids.extend(member.recent.saved_beat.filter(|&at| at < time.as_second()).map(|_| id.clone()));
        });
        ids.iter().for_each(|id| _ = self.change(id, |_| ()));
    }

    /// Takes in rows, each with its id and its incarnation's.
    pub fn take_in_rows(&self, rows: Vec<((MinionId, String), Liveness)>) {
        for ((id, incarnation), life) in rows {
            if let Some(member) =
                to_change(&mut self.members(), &id).filter(|it| it.incarnation == incarnation)
            {
                self.merge(&id, member, &life);
            }
        }
    }

    pub fn take_in_beats(&self, beats: Vec<Beat>) {
        for beat in beats {
            let mut members = self.members();
            let Some(member) = to_change(&mut members, beat.id()).filter(|it| beat.is_by(it.key)) else {
                continue;
            };
            // A key that has come back starts afresh.
            if beat.at() < member.record.since {
                continue;
            }
            if Some(beat.at()) >= member.record.life.beat_at {
                member.recent.saved_beat = Some(beat.wall().as_second());
            }
            self.merge(beat.id(), member, &beat.life(member.record.life.interval));
        }
    }

    fn merge(&self, id: &MinionId, member: &mut Member, life: &Liveness) {
        let known = member.record.life;
        member.record.life.merge(life);
        member.recent.matching_beats =
            member.recent.matching_beats.wrapping_add((life.sound_at > known.sound_at).into());
        if let Some((at, run)) = life.run.filter(|&run| Some(run) > known.run)
            && member.note_run(run, at)
        {
            self.owe_saving(id, member, Unsaved::Row);
        }
    }
}
