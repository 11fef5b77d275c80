//! Making and ending tokens.

use std::time::Duration;

use saltward_base::span::{Limit, roughly};
use saltward_base::{Kind, Result, text};
use saltward_proto::bootstrap::Script;
use saltward_proto::{Contact, Secret, Token, TokenKind, random_name};

use super::backup;
use crate::api::{NewToken, Scope, TokenOrder, TokenRow};
use crate::keys::tpms;
use crate::model::{Event, TokenRecord};
use crate::policy::access::{self, Denial};
use crate::registry::{Context, Transaction};
use crate::views::access::check_may_join;
use crate::views::tokens::{describe, name, row};
use crate::views::{bootstrap, pools};

const GRANT_TTL: Duration = Duration::from_secs(3600);
const REUSABLE_TTL: Duration = Duration::from_secs(30 * 86_400);

/// A token that the registry now knows.
#[derive(Default)]
pub struct Made {
    /// These two are `None` for a public token, of which nothing is stored.
    pub record: Option<TokenRecord>,
    secret: Option<Secret>,
    pub warnings: Vec<String>,
}

impl Made {
    pub fn reveal(self, contact: Contact, script: &Script, proof_command: Option<&str>) -> NewToken {
        let Self { record, secret, warnings } = self;
        let kind = record.as_ref().map_or(TokenKind::Public, |it| it.kind);
        let (token_id, id, pool, expires) = record
            .map(|it| (Some(it.id), it.minion, it.pool, it.expires.map(|end| end.wall)))
            .unwrap_or_default();
        let token = Token { kind, contact, id, secret };
        NewToken {
            token: token.encode(),
            script: bootstrap::script(&token, script, proof_command),
            token_id,
            kind,
            pool,
            expires,
            warnings,
        }
    }
}

/// `parent` is the id of the provisioner that asks, if one does.
pub fn store(
    tx: &Transaction,
    TokenOrder { scope, pool, ttl }: TokenOrder,
    parent: Option<String>,
) -> Result<Made> {
    access::check_new_token(&tx.access, &scope)?;
    let (kind, minion, glob, max_uses, operator) = match scope {
        Scope::Grant(id) => (TokenKind::Grant, Some(id), None, Some(1), None),
        Scope::Pool { glob, uses } => (TokenKind::Pool, None, Some(glob), uses, None),
        Scope::Provisioner(glob) => (TokenKind::Provisioner, None, Some(glob), None, None),
        Scope::Operator(operator, glob) => (TokenKind::Operator, None, glob, None, Some(operator)),
        Scope::Public => return Ok(Made::default()),
    };
    backup::check_credential(tx, tx.access.credential.as_deref())?;
    let pool = match (pool, &minion) {
        (None, Some(id)) => tx.latest_incarnation(id)?.map(|latest| latest.pool),
        (pool, _) => pool,
    };
    let pool = pool.unwrap_or_default();
    check_may_join(tx, &pool)?;
    let mut warnings = Vec::from_iter(pools::unconfigured(tx, &pool));
    if let Some(id) = &minion {
        id.check_new()?;

        // A provisioner has no say in another pool.
        tx.cancel_unused_grants(id, parent.as_ref().map(|_| &pool))?;
    }
    let usual_ttl = if kind == TokenKind::Grant { GRANT_TTL } else { REUSABLE_TTL };
    let mut expires = ttl.map_or(Some(usual_ttl), |ttl| ttl.0).map(|ttl| tx.now.after(ttl));
    if let Some(own) = tx.access.expires.filter(|_| access::outlasts(expires, &tx.access)) {
        let left = roughly(own.age_of(tx.now.wall));
        warnings.extend(ttl.map(|_| format!("it expires with your own credential, in {left}")));
        expires = Some(own);
    }
    let (id, secret, made_by) = (random_name::<6>(), Secret::random(), tx.access.credential.clone());
    let (made, uses, revoked) = Default::default();
    let mut new = TokenRecord {
        id,
        kind,
        minion,
        glob,
        pool,
        parent,
        made,
        expires,
        uses,
        max_uses,
        revoked,
        operator,
        made_by,
    };
    new.made = tx.log(Event::TokenCreated, new.minion.as_ref(), None, describe(&new))?;
    tx.add_token(&new, &secret)?;
    Ok(Made { record: Some(new), secret: Some(secret), warnings })
}

pub fn revoke(tx: &Transaction, token_id: &str) -> Result<TokenRow> {
    let token = known(tx, token_id)?;
    if !token.revoked {
        tx.revoke_token(token_id)?;
        token.operator.iter().try_for_each(|_| tx.revoke_tokens_made_by(token_id))?;
        tx.log(Event::TokenRevoked, token.minion.as_ref(), None, name(&token))?;
        for id in tx.ids_with_revoked_tpm()? {
            tpms::unbind(tx, &id)?;
        }
    }
    Ok(row(tx, known(tx, token_id)?))
}

/// Makes the token last for `ttl` from now.
pub fn extend(tx: &Transaction, token_id: &str, ttl: Limit) -> Result<TokenRow> {
    backup::check_credential(tx, tx.access.credential.as_deref())?;
    let (token, expires) = (known(tx, token_id)?, ttl.0.map(|ttl| tx.now.after(ttl)));
    if token.revoked {
        return Err(Kind::Refused
            .because("token-revoked", "a revoked token stays revoked")
            .next("Make a new one."));
    }
    if access::outlasts(expires, &tx.access) {
        return Err(Denial::LongerToken.into());
    }
    tx.set_token_expiry(token_id, expires)?;
    tx.log(Event::TokenExtended, token.minion.as_ref(), None, format!("{}, ttl {ttl}", name(&token)))?;
    Ok(row(tx, known(tx, token_id)?))
}

fn known(cx: &Context, token_id: &str) -> Result<TokenRecord> {
    // What was given might be the token itself, so only its start is repeated.
    let start: String = token_id.chars().take(12).collect();
    let unknown =
        Kind::Failed.because("not-found", format_args!("no token has the id {}", text::printable(&start)));
    let token = cx.token(Some(token_id).filter(|id| !id.contains('\0')))?;
    token
        .filter(|token| access::knows_of(&cx.access, token))
        .ok_or(unknown.next("See their ids with: saltward token list"))
}
