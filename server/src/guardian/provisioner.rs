//! What a provisioner credential may do.

use std::time::Duration;

use saltward_base::span::{Limit, Span};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::{Contact, MinionId, Secret};
use saltward_salt::FingerprintPrefix;

use super::Guardian;
use super::wording::word_token_fault;
use crate::api::{CreateToken, NewToken, Scope};
use crate::model::{Ending, Incarnation, TokenRecord};
use crate::policy::tokens;

/// The longest that a provisioner may make a grant last.
const LONGEST_PROVISIONED_GRANT: Duration = Duration::from_secs(86_400);

/// A provisioner must name a key by at least this many hex digits, so that it cannot hit a successor.
const FEWEST_DIGITS: usize = 16;

impl Guardian {
    pub fn grant_for_provisioner(
        &mut self,
        credential: &Secret,
        id: &MinionId,
        ttl: Option<Limit>,
        contact: Contact,
    ) -> Result<NewToken> {
        if ttl.is_some_and(|ttl| ttl.0.is_none_or(|ttl| ttl > LONGEST_PROVISIONED_GRANT)) {
            let cause = format!("a provisioner's grant lasts at most {}", Span(LONGEST_PROVISIONED_GRANT));
            return Err(Kind::Usage.because("bad-request", cause).next("Give a shorter --ttl."));
        }
        self.transaction(|guardian| {
            let credential = guardian.act_as_provisioner(credential, id)?;
            guardian.registry.spend_token(&credential.id)?;
            guardian.issue(
                &CreateToken { scope: Scope::Grant(id.clone()), pool: credential.pool, ttl },
                Some(credential.id),
                contact,
            )
        })
    }

    /// Says whether that key was `id`'s, and is now retired.
    pub fn retire_for_provisioner(
        &mut self,
        credential: &Secret,
        id: &MinionId,
        fingerprint: &FingerprintPrefix,
    ) -> Result<bool> {
        if fingerprint.digits() < FEWEST_DIGITS {
            return Err(Kind::Usage
                .because("bad-request", "that fingerprint is too short")
                .next("Give at least 8 bytes of it."));
        }
        let credential = self.act_as_provisioner(credential, id)?;
        self.settle_for_removal(id)?;
        let is_named = |old: &Incarnation| fingerprint.matches(&old.key, self.salt.hash_type);
        // An id that is used again and again has a long history.
        let named = match self.registry.latest_incarnation(id)?.filter(is_named) {
            None => self.registry.history(id)?.into_iter().find(is_named),
            latest => latest,
        };
        let Some(named) = named else { return Ok(false) };
        let is_clone = self
            .holder(id)?
            .is_some_and(|holder| holder.id == named.id && holder.life.is_clone(self.now.listened));
        let refusal = |code, cause: &str| -> Failure {
            let command = self.command_for("retire", id, &named.key);
            Kind::Refused
                .because(code, format_args!("{id} {cause}"))
                .next(format_args!("An operator can run on the master: {command}"))
        };
        match named.end {
            _ if named.pool != credential.pool => {
                Err(refusal("other-pool", "is in another pool than this credential's"))
            }
            None if self.is_protected(id)? => Err(refusal("protected", "is protected")),
            None if is_clone => Err(refusal("clone", "has a clone, which would lose its key too")),
            _ => self.retire_for_good(named, Ending::Retired, "its provisioner destroyed the machine"),
        }
    }

    fn act_as_provisioner(&mut self, secret: &Secret, id: &MinionId) -> Result<TokenRecord> {
        let token = self.registry.token_for(secret)?;
        let credential = tokens::credential(token.as_ref(), id, self.now).map_err(|fault| {
            word_token_fault(fault, id)
                .next("Make a credential on the master: saltward token create --match GLOB --provisioner")
        })?;
        self.actor = format!("provisioner {} ({})", credential.id, self.actor);
        Ok(credential.clone())
    }
}
