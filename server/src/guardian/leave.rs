//! An agent's request to give up its id.

use saltward_base::{Kind, Result};
use saltward_proto::{KeyId, MinionId};

use super::Guardian;
use super::wording::word_rival;
use crate::model::Ending;

impl Guardian {
    /// Says whether `key` had the id.
    pub fn leave(&mut self, id: &MinionId, key: KeyId, run: Option<u64>) -> Result<bool> {
        self.settle_for_removal(id)?;
        let Some(own) = self.registry.incarnation(id, key)? else { return Ok(false) };
        let life = self
            .holder(id)?
            .filter(|holder| holder.id == own.id)
            .map(|holder| holder.life)
            .unwrap_or_default();
        if life.is_clone(self.now.listened) {
            return Err(Kind::Refused
                .because(
                    "clone",
                    format_args!("another machine also runs as {id} with this key, and would lose it"),
                )
                .next("On the copy, run: saltward-agent seal"));
        }
        if own.end.is_none_or(|end| end.how.is_for_silence()) && self.is_ambiguous(id, key)? {
            let cause = format!(
                "this key is, or was, another id's too, so it does not show that this machine is {id}"
            );
            return Err(Kind::Refused.because("shared-key", cause).next(format_args!(
                "An operator can run on the master: {}",
                self.command_for("retire", id, &own.key)
            )));
        }
        if life.has_rival(run, self.listening()) {
            let next = "If this machine is a copy, run: saltward-agent seal. If not, try again after two heartbeats.";
            return Err(Kind::Held.because("waiting", word_rival(id)).next(next));
        }
        self.retire_for_good(own, Ending::Left, "its agent left")
    }
}
