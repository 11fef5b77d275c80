//! Consul tokens that belong to incarnations. Only accessors are ever seen here.

use saltward_base::Result;
use saltward_consul::LoginToken;
use saltward_proto::messages::MOST_CONSUL_TOKENS;
use saltward_proto::{KeyId, MinionId};

use super::Guardian;
use crate::model::{Event, ListenTime, OwedToken};
use crate::policy::consul;
use crate::registry::Mark;

impl Guardian {
    /// Tokens that the machine showed before stay its own, until there are too many to remember.
    pub fn bind_consul_tokens(&mut self, id: &MinionId, key: KeyId, tokens: &[LoginToken]) -> Result<()> {
        self.transaction(|guardian| {
            let holder = guardian.proven_holder(id, key)?;
            let mut claims = guardian.registry.consul_claims(&holder.id)?;
            for token in tokens {
                if !claims.contains(&token.accessor) {
                    let message = format!(
                        "Consul token {}, from the auth method {}",
                        token.accessor, token.auth_method
                    );
                    let seq = guardian.log(Event::TokenBound, Some(id), Some(&holder.key), message)?;
                    guardian.registry.add_consul_claim(&holder.id, token, seq)?;
                    claims.push(token.accessor.clone());
                }
            }
            let no_longer_shown =
                claims.iter().filter(|claim| tokens.iter().all(|token| token.accessor != **claim));
            let mut surplus = no_longer_shown.take(claims.len().saturating_sub(MOST_CONSUL_TOKENS));
            surplus.try_for_each(|accessor| guardian.registry.drop_consul_claim(&holder.id, accessor))
        })
    }

    /// The tokens that have to go, sooner or later. One whose method is no longer listed never does.
    pub fn owed_consul_tokens(&self) -> Result<Vec<OwedToken>> {
        let Some(settings) = &self.settings.consul else { return Ok(Vec::new()) };
        Ok(self
            .registry
            .owed_consul_tokens()?
            .into_iter()
            .filter(|token| settings.lists(&token.auth_method))
            .collect())
    }

    pub fn consul_tokens_to_delete(&self, last_failed_claim: Option<ListenTime>) -> Result<Vec<OwedToken>> {
        let mut owed = self.owed_consul_tokens()?;
        // A server that is cut off cannot record the claim of a machine that has the token too.
        let halted = self.dry_run || !self.may_do_timed_work()? || !self.absent_masters()?.is_empty();
        let last_failed_claim = last_failed_claim
            .max(self.registry.mark(Mark::FailedClaim)?.filter(|_| self.registry.is_shared()));
        owed.retain(|token| {
            !halted
                && consul::is_abandoned(
                    token.since,
                    last_failed_claim,
                    self.settings.heartbeat.0,
                    self.listening(),
                )
        });
        Ok(owed)
    }

    /// Tells the server that deletes tokens, which may be another.
    pub fn note_failed_claim(&mut self) -> Result<()> {
        self.transaction(|guardian| {
            guardian.registry.set_mark(Mark::FailedClaim, Some(guardian.now.listened))
        })
    }

    pub fn consul_tokens_deleted(&mut self, deleted: &[OwedToken]) -> Result<()> {
        self.transaction(|guardian| {
            deleted.iter().try_for_each(|OwedToken { accessor, minion, .. }| {
                guardian.log(
                    Event::TokenDeleted,
                    Some(minion),
                    None,
                    format!("Consul token {accessor}, whose machine has gone"),
                )?;
                guardian.registry.forget_consul_token(accessor)
            })
        })
    }
}
