//! What the policy needs to know, from several tables.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::KeyText;

use super::{Context, Mark};
use crate::model::{Incarnation, Rule};
use crate::policy::enrolment::{Bar, Halt, Past};
use crate::policy::sharing::{self, Sharing};

impl Context {
    /// What row 1 of the enrolment table has against `key` for `id`.
    pub fn bar(&self, id: &MinionId, key: KeyId) -> Result<Option<Bar>> {
        let rules = self.rules(id)?;
        let bars = [
            (Bar::IdBanned, rules.contains(&Rule::BanId)),
            (Bar::KeyBanned, self.key_banned_under(key)?.is_some()),
            (Bar::Rejected, self.seen(id)?.is_rejected()),
            (Bar::Declined, rules.contains(&Rule::Decline(key))),
        ];
        Ok(bars.into_iter().find(|(_, applies)| *applies).map(|(bar, _)| bar))
    }

    pub fn is_banned(&self, id: &MinionId, key: &KeyText) -> Result<bool> {
        Ok(matches!(self.bar(id, key.id())?, Some(Bar::IdBanned | Bar::KeyBanned)))
    }

    pub fn is_ambiguous(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        Ok(sharing::is_ambiguous(Sharing {
            is_another_ids: self.is_shared_key(id, key)?,
            was_another_ids: self.is_key_of_another_id(id, key)?,
            protected: self.is_protected(id)?,
        }))
    }

    /// How `key` ended under `id`, with the incarnation that it was.
    pub fn past(&self, id: &MinionId, key: KeyId) -> Result<Option<(Past, Incarnation)>> {
        let Some(earlier) = self.incarnation(id, key)? else { return Ok(None) };
        let Some(end) = earlier.end else { return Ok(None) };
        let is_latest = self.latest_incarnation(id)?.is_some_and(|latest| latest.id == earlier.id);
        let token_revoked = self.token(earlier.token.as_deref())?.is_some_and(|token| token.revoked);
        let is_from_backup = self.is_from_backup(end.seq)?;
        Ok(Some((Past { end, is_latest, token_revoked, is_from_backup }, earlier)))
    }

    /// Why nothing is retired, replaced or repaired automatically, in any pool.
    pub fn halt(&self) -> Result<Option<Halt>> {
        let paused = self.mark(Mark::Paused)?.map(|_| Halt::Paused);
        Ok(paused.or((!self.findings().vanished.is_empty()).then_some(Halt::KeysVanished)))
    }

    pub fn may_do_timed_work(&self) -> Result<bool> {
        Ok(self.halt()?.is_none() && self.leads()?)
    }
}
