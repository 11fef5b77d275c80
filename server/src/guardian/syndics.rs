//! Syndics answer no ping, so their silence proves nothing. Each is protected as soon as it is known.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::Guardian;
use crate::model::{Event, Rule};

impl Guardian {
    /// The protection is in the registry, since Salt's own note of a syndic goes with its cache.
    pub fn protect_syndics(&mut self) -> Result<()> {
        let salt = self.salt.clone();
        let mut ids = match self.cache_folder.wait(move || Ok(saltward_salt::known_syndics(&salt))) {
            Err(_) if !self.salt.order_masters => Vec::new(),
            known => known?,
        };
        ids.extend(self.hints.take_syndics());
        ids.retain(|id| self.roster.get(id).is_some_and(|member| !member.record.protected));
        if ids.is_empty() {
            return Ok(());
        }
        let protected =
            self.transaction(|guardian| ids.iter().try_for_each(|id| guardian.protect_syndic(id)));
        protected.inspect_err(|_| ids.into_iter().for_each(|id| self.hints.add_syndic(id)))
    }

    fn protect_syndic(&mut self, id: &MinionId) -> Result<()> {
        self.uncommitted.touched.insert(id.clone());
        if self.registry.set_rule(id, Rule::Protect, true)? {
            self.log(Event::Protected, Some(id), None, "it is a syndic, which answers no ping")?;
        }
        Ok(())
    }
}
