//! What a provisioner credential may do.

use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Kind, Result};
use saltward_proto::messages::Grant;
use saltward_proto::{MinionId, PoolName, Secret};
use saltward_salt::FingerprintPrefix;

use super::tokens::Made;
use crate::api::{ReadLog, Scope, TokenOrder};
use crate::model::{Event, Incarnation, TokenRecord};
use crate::policy::access::FEWEST_DIGITS;
use crate::policy::leaving::Asker;
use crate::policy::tokens;
use crate::registry::{Context, Transaction};
use crate::views::wording;

/// The longest that a provisioner may make a grant last.
const LONGEST_GRANT: Duration = Duration::from_secs(86_400);

/// Checks that `secret` is a credential for `id`, and acts in its name from then on.
pub fn act_as(cx: &mut Context, secret: &Secret, id: &MinionId) -> Result<TokenRecord> {
    let token = cx.token_for(secret)?;
    let next = "Make a credential on the master: saltward token create --match GLOB --provisioner";
    let credential = tokens::credential(token.as_ref(), id, cx.now);
    let credential = credential.map_err(|fault| wording::token_fault(fault, id).next(next))?;
    cx.actor = format!("provisioner {} ({})", credential.id, cx.actor);
    Ok(credential.clone())
}

pub fn grant(tx: &mut Transaction, request: Grant) -> Result<Made> {
    let Grant { credential, id, ttl } = request;
    if ttl.is_some_and(|ttl| ttl.0.is_none_or(|ttl| ttl > LONGEST_GRANT)) {
        let cause = format!("a provisioner's grant lasts at most {}", Span(LONGEST_GRANT));
        return Err(Kind::Usage.because("bad-request", cause).next("Give a shorter --ttl."));
    }
    let credential = act_as(tx, &credential, &id)?;
    tx.spend_token(&credential.id)?;
    let request = TokenOrder { scope: Scope::Grant(id), pool: credential.pool, ttl };
    super::tokens::store(tx, request, Some(credential.id))
}

/// A short one could hit a successor.
pub fn check_fingerprint(key: &FingerprintPrefix) -> Result<()> {
    let too_short = Kind::Usage.because("bad-request", "that fingerprint is too short");
    if key.digits() < FEWEST_DIGITS { Err(too_short.next("Give at least 8 bytes of it.")) } else { Ok(()) }
}

/// The incarnation to end, if `key` ever had the id. `pool` is the credential's.
pub fn check(
    cx: &Context,
    id: &MinionId,
    key: &FingerprintPrefix,
    pool: &PoolName,
) -> Result<Option<Incarnation>> {
    let is_named = |old: &Incarnation| key.matches(&old.key, cx.salt.hash_type);
    // An id that is used again and again has a long history.
    let named = match cx.latest_incarnation(id)?.filter(is_named) {
        None => cx.history(id)?.into_iter().find(is_named),
        latest => latest,
    };
    named.map(|it| super::leave::may_end(cx, it, Asker::Provisioner(pool))).transpose()
}

/// The same, if `grant` let a key in.
pub fn check_granted(
    cx: &Context,
    id: &MinionId,
    grant: &str,
    pool: &PoolName,
) -> Result<Option<Incarnation>> {
    let granted = cx.granted(id, grant)?;
    if granted.is_none() && !was_made_for(cx, id, grant)? {
        let next =
            "Check the id and the token id, and that this credential is for the server that made the grant.";
        return Err(Kind::Failed
            .because("not-found", format_args!("this server made no grant {grant} for {id}"))
            .next(next));
    }
    granted.map(|it| super::leave::may_end(cx, it, Asker::Provisioner(pool))).transpose()
}

/// By the log, since the token itself is forgotten in time.
fn was_made_for(cx: &Context, id: &MinionId, grant: &str) -> Result<bool> {
    let filter = ReadLog { id: Some(id.clone()), event: Some(Event::TokenCreated), ..ReadLog::default() };
    Ok(cx.search_log(&filter, None, cx.now, u64::MAX)?.iter().any(|entry| entry.message.contains(grant)))
}

/// A machine that was destroyed before it enrolled leaves a grant that is still good.
pub fn revoke_if_unused(tx: &Transaction, id: &MinionId, grant: &str, pool: &PoolName) -> Result<()> {
    let is_own = |it: &TokenRecord| it.minion.as_ref() == Some(id) && it.pool == *pool && it.uses == 0;
    tx.token(Some(grant))?.filter(is_own).map_or(Ok(()), |it| super::tokens::revoke(tx, &it.id).map(drop))
}

pub fn check_token_id(grant: &str) -> Result<()> {
    let cause = "a grant is named by its token id, which is 12 hex digits";
    let unfit = Kind::Usage.because("bad-request", cause).next("It is token_id in what grant --json prints.");
    if grant.len() == 12 && grant.bytes().all(|byte| byte.is_ascii_hexdigit()) { Ok(()) } else { Err(unfit) }
}
