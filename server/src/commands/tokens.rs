//! Making and ending tokens.

use std::time::Duration;

use saltward_base::span::Limit;
use saltward_base::{Kind, Result, text};
use saltward_proto::{Contact, Secret, Token, TokenKind, random_name};

use crate::api::{CreateToken, NewToken, Scope, TokenRow};
use crate::model::{Event, TokenRecord};
use crate::registry::{Context, Transaction};
use crate::views::pools;
use crate::views::tokens::{name, row};

const GRANT_TTL: Duration = Duration::from_secs(3600);
const REUSABLE_TTL: Duration = Duration::from_secs(30 * 86_400);

/// `parent` is the provisioner credential that asks, if one does.
pub fn create(
    tx: &Transaction,
    request: CreateToken,
    parent: Option<String>,
    contact: Contact,
) -> Result<NewToken> {
    let CreateToken { scope, pool, ttl } = request;
    let (kind, minion, glob, max_uses, usual_ttl) = match scope {
        Scope::Grant(id) => (TokenKind::Grant, Some(id), None, Some(1), GRANT_TTL),
        Scope::Pool { glob, uses } => (TokenKind::Pool, None, Some(glob), uses, REUSABLE_TTL),
        Scope::Provisioner(glob) => (TokenKind::Provisioner, None, Some(glob), None, REUSABLE_TTL),
        Scope::Public => {
            let kind = TokenKind::Public;
            let token = Token { kind, contact, id: None, secret: None }.encode();
            return Ok(NewToken { token, token_id: None, kind, pool, expires: None, warnings: Vec::new() });
        }
    };
    let mut warnings = Vec::from_iter(pools::unconfigured(tx, &pool));
    if let Some(id) = &minion {
        id.check_new()?;
        let old =
            tx.latest_incarnation(id)?.map(|old| old.pool).filter(|old| pool.is_default() && *old != pool);
        warnings.extend(old.map(|old| {
            format!("{id} was last in pool {old}; without --pool {old}, a new key of it is in pool default")
        }));
        // A provisioner has no say in another pool.
        tx.cancel_unused_grants(id, parent.as_ref().map(|_| &pool))?;
    }
    let (id, secret, made, uses, revoked) = (random_name::<6>(), Secret::random(), 0, 0, false);
    let expires = ttl.map_or(Some(usual_ttl), |ttl| ttl.0).map(|ttl| tx.now.after(ttl));
    let reach = glob.as_ref().map(|glob| format!(" for ids that match {glob}")).unwrap_or_default();
    let mut new =
        TokenRecord { id, kind, minion, glob, pool, parent, made, expires, uses, max_uses, revoked };
    let message = format!("{}{reach}, in pool {}", name(&new), new.pool);
    new.made = tx.log(Event::TokenCreated, new.minion.as_ref(), None, message)?;
    tx.add_token(&new, &secret)?;
    let token = Token { kind, contact, id: new.minion, secret: Some(secret) }.encode();
    let expires = expires.map(|end| end.wall);
    Ok(NewToken { token, token_id: Some(new.id), kind, pool: new.pool, expires, warnings })
}

pub fn revoke(tx: &Transaction, token_id: &str) -> Result<TokenRow> {
    let token = known(tx, token_id)?;
    if !token.revoked {
        tx.revoke_token(token_id)?;
        tx.log(Event::TokenRevoked, token.minion.as_ref(), None, name(&token))?;
    }
    Ok(row(tx, known(tx, token_id)?))
}

/// Makes the token last for `ttl` from now.
pub fn extend(tx: &Transaction, token_id: &str, ttl: Limit) -> Result<TokenRow> {
    let token = known(tx, token_id)?;
    if token.revoked {
        return Err(Kind::Refused
            .because("token-revoked", "a revoked token stays revoked")
            .next("Make a new one."));
    }
    tx.set_token_expiry(token_id, ttl.0.map(|ttl| tx.now.after(ttl)))?;
    tx.log(Event::TokenExtended, token.minion.as_ref(), None, format!("{}, ttl {ttl}", name(&token)))?;
    Ok(row(tx, known(tx, token_id)?))
}

fn known(cx: &Context, token_id: &str) -> Result<TokenRecord> {
    // What was given might be the token itself, so only its start is repeated.
    let start: String = token_id.chars().take(12).collect();
    let unknown =
        Kind::Failed.because("not-found", format_args!("no token has the id {}", text::printable(&start)));
    cx.token(Some(token_id))?.ok_or(unknown.next("See their ids with: saltward token list"))
}
