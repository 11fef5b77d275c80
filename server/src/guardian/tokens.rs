//! Making and ending tokens.

use std::time::Duration;

use saltward_base::span::Limit;
use saltward_base::{Kind, Result, text};
use saltward_proto::{Contact, Secret, Token, TokenKind, random_name};

use super::Guardian;
use crate::api::{CreateToken, NewToken, Scope, TokenRow};
use crate::model::{Event, TokenRecord};
use crate::policy::tokens;

const GRANT_TTL: Duration = Duration::from_secs(3600);
const REUSABLE_TTL: Duration = Duration::from_secs(30 * 86_400);

pub(super) fn noun(kind: TokenKind) -> &'static str {
    match kind {
        TokenKind::Grant => "grant",
        TokenKind::Pool => "pool token",
        TokenKind::Provisioner => "provisioner credential",
        TokenKind::Public | TokenKind::Unknown => "token",
    }
}

impl Guardian {
    pub fn create_token(&mut self, request: &CreateToken, contact: Contact) -> Result<NewToken> {
        self.transaction(|guardian| guardian.issue(request, None, contact))
    }

    pub(super) fn issue(
        &mut self,
        request: &CreateToken,
        parent: Option<String>,
        contact: Contact,
    ) -> Result<NewToken> {
        let pool = request.pool.clone();
        let (kind, minion, glob, max_uses, usual_ttl) = match request.scope.clone() {
            Scope::Grant(id) => (TokenKind::Grant, Some(id), None, Some(1), GRANT_TTL),
            Scope::Pool { glob, uses } => (TokenKind::Pool, None, Some(glob), uses, REUSABLE_TTL),
            Scope::Provisioner(glob) => (TokenKind::Provisioner, None, Some(glob), None, REUSABLE_TTL),
            Scope::Public => {
                let token = Token { kind: TokenKind::Public, contact, id: None, secret: None };
                return Ok(NewToken {
                    token: token.encode(),
                    token_id: None,
                    kind: token.kind,
                    pool,
                    expires: None,
                    warnings: Vec::new(),
                });
            }
        };
        let mut warnings = Vec::from_iter(self.unconfigured(&pool));
        if let Some(id) = &minion {
            id.check_new()?;
            let old = self.registry.latest_incarnation(id)?.map(|old| old.pool);
            warnings.extend(old.filter(|old| pool.is_default() && *old != pool).map(|old| {
                format!(
                    "{id} was last in pool {old}; without --pool {old}, a new key of it is in pool default"
                )
            }));
            // A provisioner has no say in another pool.
            self.registry.cancel_unused_grants(id, parent.as_ref().map(|_| &pool))?;
        }
        let (id, secret) = (random_name::<6>(), Secret::random());
        let expires = request.ttl.map_or(Some(usual_ttl), |ttl| ttl.0).map(|ttl| self.now.after(ttl));
        let reach = glob.as_ref().map(|glob| format!(" for ids that match {glob}")).unwrap_or_default();
        let made = self.log(
            Event::TokenCreated,
            minion.as_ref(),
            None,
            format!("{} {id}{reach}, in pool {pool}", noun(kind)),
        )?;
        let record = TokenRecord {
            id,
            kind,
            minion,
            glob,
            pool,
            parent,
            made,
            expires,
            uses: 0,
            max_uses,
            revoked: false,
        };
        self.registry.add_token(&record, &secret)?;
        Ok(NewToken {
            token: Token { kind, contact, id: record.minion, secret: Some(secret) }.encode(),
            token_id: Some(record.id),
            kind,
            expires: expires.map(|end| end.wall),
            warnings,
            pool: record.pool,
        })
    }

    /// A warning, since a pool that has no settings may be a slip of the keyboard.
    pub(super) fn unconfigured(&self, pool: &saltward_proto::PoolName) -> Option<String> {
        (!pool.is_default() && !self.settings.pools.contains_key(pool))
            .then(|| format!("server.toml has no [pools.{pool}], so that pool has the default settings"))
    }

    pub fn tokens(&self) -> Result<Vec<TokenRow>> {
        Ok(self.registry.tokens()?.into_iter().map(|token| self.token_row(token)).collect())
    }

    pub fn revoke_token(&mut self, token_id: &str) -> Result<TokenRow> {
        self.transaction(|guardian| {
            let token = guardian.known_token(token_id)?;
            if !token.revoked {
                guardian.registry.revoke_token(token_id)?;
                guardian.log(
                    Event::TokenRevoked,
                    token.minion.as_ref(),
                    None,
                    format!("{} {token_id}", noun(token.kind)),
                )?;
            }
            Ok(guardian.token_row(guardian.known_token(token_id)?))
        })
    }

    /// Makes the token last for `ttl` from now.
    pub fn extend_token(&mut self, token_id: &str, ttl: Limit) -> Result<TokenRow> {
        self.transaction(|guardian| {
            let token = guardian.known_token(token_id)?;
            if token.revoked {
                return Err(Kind::Refused
                    .because("token-revoked", "a revoked token stays revoked")
                    .next("Make a new one."));
            }
            guardian.registry.set_token_expiry(token_id, ttl.0.map(|ttl| guardian.now.after(ttl)))?;
            guardian.log(
                Event::TokenExtended,
                token.minion.as_ref(),
                None,
                format!("{} {token_id}, ttl {ttl}", noun(token.kind)),
            )?;
            Ok(guardian.token_row(guardian.known_token(token_id)?))
        })
    }

    fn known_token(&self, token_id: &str) -> Result<TokenRecord> {
        self.registry.token(token_id)?.ok_or_else(|| {
            // What was given might be the token itself, so only its start is repeated.
            let start: String = token_id.chars().take(12).collect();
            Kind::Failed
                .because("not-found", format_args!("no token has the id {}", text::printable(&start)))
                .next("See their ids with: saltward token list")
        })
    }

    fn token_row(&self, token: TokenRecord) -> TokenRow {
        let state = tokens::state(&token, self.now);
        let TokenRecord { id, kind, minion, glob, pool, expires, uses, max_uses, .. } = token;
        TokenRow {
            token_id: id,
            kind,
            id: minion,
            glob,
            pool,
            expires: expires.map(|end| end.wall),
            uses,
            max_uses,
            state,
        }
    }
}
