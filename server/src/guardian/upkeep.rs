//! The guardian's small timed duties.

use std::time::Duration;

use saltward_base::Result;
use saltward_proto::MinionId;

use super::{Guardian, Next};
use crate::model::Event;
use crate::registry::Mark;

/// A hold expires when its key has not asked for this long.
const HOLD_LASTS: Duration = Duration::from_secs(7 * 86_400);

/// How far one round of tidying has got.
#[derive(Default)]
pub struct Tidying {
    last_token: String,
}

impl Guardian {
    /// Saves the watch and the signs of life together, so that a crash adds no silence.
    pub fn save_liveness(&mut self) -> Result<()> {
        let mut unsaved = Vec::new();
        let saved = self.transaction(|guardian| {
            // Only now does the roster hold all that other servers have saved.
            unsaved = guardian.roster.take_unsaved();
            guardian
                .registry
                .save_liveness(unsaved.iter().map(|member| (member.incarnation.as_str(), &member.life)))?;
            for member in unsaved.iter().filter(|member| member.newly_cloned) {
                guardian.log(Event::Cloned, Some(&member.id), None, "two machines heartbeat with its key")?;
            }
            if guardian.lookout.vanished.is_empty() {
                guardian.registry.set_mark(Mark::Vanished, None)?;
                guardian.registry.set_mark(Mark::Restored, None)?;
            }
            guardian.registry.set_mark(Mark::Saved, Some(guardian.now.listened))?;
            guardian.registry.set_mark(Mark::ListenTime, Some(guardian.now.listened))
        });
        saved.inspect_err(|_| self.roster.put_back(&unsaved))?;
        self.saved = Some(self.now.listened);
        Ok(())
    }

    /// Takes one turn at dropping what is of no more use. Only the archive and the log grow for ever.
    pub fn tidy(&mut self, state: &mut Tidying, batch: usize) -> Result<Next> {
        if !self.registry.leads()? {
            self.trust_list.forget_departures(self.registry.ssh_horizons()?);
            return Ok(Next::Nothing);
        }
        let cutoff = self.now.before(self.settings.forget_after.0);
        let (last_token, is_more) = self.transaction(|Self { registry, now, .. }| {
            if state.last_token.is_empty() {
                registry.expire_holds(now.before(HOLD_LASTS).listened)?;
                registry.trim_log()?;
            }
            let last_token = registry.forget_dead_tokens(&state.last_token, batch, now.wall, cutoff)?;
            Ok((
                last_token,
                registry.forget_old_ssh_rows(cutoff.wall, batch)? | registry.forget_old_changes(batch)?,
            ))
        })?;
        self.trust_list.forget_departures(self.registry.ssh_horizons()?);
        let next = Next::turn_if(is_more || last_token.is_some());
        last_token.into_iter().for_each(|last| state.last_token = last);
        Ok(next)
    }

    /// If the routine ping is due, the minions whose only sign of life comes through Salt.
    pub fn routine_ping(&self) -> Result<Option<Vec<MinionId>>> {
        let now = self.now.listened;
        let last = self.registry.mark(Mark::Pinged)?;
        if self.settings.ping_interval.0.is_none_or(|interval| last.is_some_and(|last| now - last < interval))
        {
            return Ok(None);
        }
        let (disagreed, members) = (self.own_disagreements()?, self.roster.members());
        let quiet = members.iter().filter(|(id, member)| {
            !member.record.life.is_beating(now)
                && !self.lookout.vanished.contains(id)
                && !disagreed.contains(id)
        });
        Ok(Some(quiet.map(|(id, _)| id.clone()).collect()))
    }

    pub fn routine_ping_done(&mut self) -> Result<()> {
        self.transaction(|guardian| guardian.registry.set_mark(Mark::Pinged, Some(guardian.now.listened)))
    }

    /// If an AES rotation should be asked for now, the number of the last removal that it would cover.
    /// While more keys are about to go, only an urgent one should.
    pub fn rotation_due(&self, more_will_go: bool) -> Result<Option<u64>> {
        let rotations = self.registry.rotations()?;
        let wanted = self.salt.rotate_aes_key && !self.dry_run && (!more_will_go || rotations.is_urgent());
        Ok((wanted && rotations.is_due(self.settings.aes_rotation_interval.0, self.now.listened))
            .then_some(rotations.owed))
    }

    pub fn rotation_done(&mut self, covered: u64) -> Result<()> {
        self.transaction(|guardian| {
            let mut rotations = guardian.registry.rotations()?;
            let removals = usize::try_from(covered.saturating_sub(rotations.done)).unwrap_or(usize::MAX);
            (rotations.done, rotations.done_at) = (covered, Some(guardian.now.listened));
            guardian.registry.save_rotations(&rotations)?;
            let message = format!(
                "Salt changed its AES key, which shuts out {}",
                saltward_base::text::count(removals, "removed key")
            );
            guardian.log(Event::AesRotated, None, None, message).map(drop)
        })
    }
}
