//! What a provisioner may do, by its credential or by a join rule.

use std::time::Duration;

use saltward_base::span::{Limit, Span};
use saltward_base::{Kind, Result};
use saltward_proto::{IdGlob, MinionId, PoolName, Secret};
use saltward_salt::FingerprintPrefix;

use super::tokens::Made;
use crate::api::{ReadLog, Scope, TokenOrder};
use crate::model::{Event, Incarnation, JoinRule, Remit, TokenRecord};
use crate::policy::access::FEWEST_DIGITS;
use crate::policy::leaving::Asker;
use crate::policy::tokens;
use crate::registry::{Context, Transaction};
use crate::views::wording;

/// The longest that a provisioner may make a grant last.
const LONGEST_GRANT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug)]
pub enum Credential {
    Secret(Secret),
    /// Its proof has been checked for this very request.
    Proven(Provisioner),
}

#[derive(Clone, Debug)]
pub struct Provisioner {
    /// Its credential's token id, or `join:` and its rule's name.
    pub id: String,
    glob: Option<IdGlob>,
    pub pool: PoolName,
}

impl Provisioner {
    pub fn by_rule(name: &str, rule: &JoinRule) -> Self {
        Self { id: format!("join:{name}"), glob: rule.glob.clone(), pool: rule.pool.clone() }
    }

    /// Whose `credential` is, if it is good for `id`, or for a report.
    pub fn of(cx: &Context, credential: &Credential, id: Option<&MinionId>) -> Result<Self> {
        let token = match credential {
            Credential::Secret(secret) => cx.token_for(secret)?,
            Credential::Proven(provisioner) => return Ok(provisioner.clone()),
        };
        let next = "Make a credential on the master: saltward token create --match GLOB --provisioner";
        let token = tokens::credential(token.as_ref(), id, cx.now);
        let token = token.map_err(|fault| wording::token_fault(fault, id).next(next))?;
        super::backup::check_credential(cx, Some(&token.id))?;
        Ok(Self { id: token.id.clone(), glob: token.glob.clone(), pool: token.pool.clone() })
    }

    /// What the log calls it. `peer` is where it asks from.
    pub fn actor(&self, peer: &str) -> String {
        format!("provisioner {} ({peer})", self.id)
    }

    pub fn remit(self) -> Remit {
        Remit { glob: self.glob, pool: Some(self.pool) }
    }
}

/// Checks that `credential` is one for `id`, and acts in its name from then on.
pub fn act_as(cx: &mut Context, credential: &Credential, id: &MinionId) -> Result<Provisioner> {
    let provisioner = Provisioner::of(cx, credential, Some(id))?;

    cx.actor = provisioner.actor(&cx.actor);
    Ok(provisioner)
}

pub fn grant(
    tx: &mut Transaction,
    credential: &Credential,
    id: MinionId,
    ttl: Option<Limit>,
) -> Result<Made> {
    if ttl.is_some_and(|ttl| ttl.0.is_none_or(|ttl| ttl > LONGEST_GRANT)) {
        let cause = format!("a provisioner's grant lasts at most {}", Span(LONGEST_GRANT));
        return Err(Kind::Usage.because("bad-request", cause).next("Give a shorter --ttl."));
    }
    let credential = act_as(tx, credential, &id)?;
    tx.spend_token(&credential.id)?;
    let request = TokenOrder { scope: Scope::Grant(id), pool: Some(credential.pool), ttl };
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
        None => cx.search_history(id, is_named)?.into_iter().next(),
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
