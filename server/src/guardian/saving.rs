//! Saving the signs of life together with the listen time, so that a crash adds no silence.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::Guardian;
use crate::model::Event;
use crate::registry::{Mark, Transaction};

/// The rows of a whole fleet would take much memory, which the process then keeps.
pub const SAVED_AT_ONCE: usize = 1000;

/// What has been taken from the roster, and goes back there unless it is committed.
#[derive(Default)]
struct Taken {
    ids: Vec<MinionId>,
    newly_cloned: Vec<MinionId>,
}

impl Guardian {
    pub fn save_liveness(&mut self) -> Result<()> {
        let (mut taken, sign_ins) = (Taken::default(), self.parts.observer.hints().take_sign_ins());
        let is_time_to_trim = self.cx.now.has_waited(self.parts.trimmed_at, self.cx.settings.heartbeat.0);
        let saved = self.transact(|tx| {
            sign_ins.iter().try_for_each(|(id, key)| tx.note_sign_in(id, *key))?;
            // Only now does the roster hold all that other servers have saved.
            taken.save_from_roster(tx)?;
            if is_time_to_trim {
                // By then, whoever keeps heartbeating has a later beat. It is wall time, which never stands still.
                let horizon = tx.now.before(tx.settings.heartbeat.0 * 3 / 2).wall;
                tx.roster.outlast_beats_before(horizon);
                taken.save_from_roster(tx)?;
                tx.drop_beats_before(horizon)?;
            }
            for id in &taken.newly_cloned {
                tx.log(Event::Cloned, Some(id), None, "two machines heartbeat with its key")?;
            }
            if tx.findings().vanished.is_empty() {
                [Mark::Vanished, Mark::Restored].into_iter().try_for_each(|mark| tx.clear_mark(mark))?;
            }
            [Mark::Saved, Mark::ListenTime].into_iter().try_for_each(|mark| tx.set_mark(mark))
        });
        saved.inspect_err(|_| self.cx.roster.put_back(taken.ids, &taken.newly_cloned))?;
        self.parts.cluster.note_saved(self.cx.now.listened);
        if is_time_to_trim {
            self.parts.trimmed_at = self.cx.now;
        }
        Ok(())
    }

    /// Threads outlive the server's last turn, so its connections are never closed.
    pub fn save_for_a_stop(&mut self) -> Result<()> {
        self.save_liveness()?;
        self.cx.empty_journal()
    }
}

impl Taken {
    fn save_from_roster(&mut self, tx: &Transaction) -> Result<()> {
        let done = self.ids.len();
        self.ids.extend(tx.roster.take_unsaved());
        for ids in self.ids[done..].chunks(SAVED_AT_ONCE) {
            let batch = tx.roster.take_batch(ids);
            self.newly_cloned.extend(batch.newly_cloned);
            tx.save_liveness(batch.rows.iter().map(|(incarnation, life)| (incarnation.as_str(), life)))?;
            tx.save_beats(batch.beats)?;
        }
        Ok(())
    }
}
