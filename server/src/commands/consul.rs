//! Recording whose a Consul token is, and that one was deleted.

use saltward_base::Result;
use saltward_consul::LoginToken;
use saltward_proto::messages::MOST_CONSUL_TOKENS;
use saltward_proto::{KeyId, MinionId};

use crate::model::{Event, OwedToken};
use crate::registry::Transaction;

/// Tokens that the machine showed before stay its own, until there are too many to remember.
/// Says whether any is new.
pub fn bind(tx: &Transaction, id: &MinionId, key: KeyId, tokens: &[LoginToken]) -> Result<bool> {
    let holder = tx.proven_holder(id, key)?;
    let mut claims = tx.consul_claims(&holder.id)?;
    let known = claims.len();
    for token in tokens {
        if !claims.contains(&token.accessor) {
            let message =
                format!("Consul token {}, from the auth method {}", token.accessor, token.auth_method);
            tx.add_consul_claim(&holder.id, token, tx.log_for(&holder, Event::TokenBound, &message)?)?;
            claims.push(token.accessor.clone());
        }
    }
    let no_longer_shown = claims.iter().filter(|claim| tokens.iter().all(|token| token.accessor != **claim));
    let mut surplus = no_longer_shown.take(claims.len().saturating_sub(MOST_CONSUL_TOKENS));
    surplus.try_for_each(|accessor| tx.drop_consul_claim(&holder.id, accessor))?;
    Ok(claims.len() > known)
}

pub fn note_deleted(tx: &Transaction, OwedToken { accessor, minion, .. }: &OwedToken) -> Result<()> {
    let message = format!("Consul token {accessor}, whose machine has gone");
    tx.log(Event::TokenDeleted, Some(minion), None, message)?;
    tx.forget_consul_token(accessor)
}
