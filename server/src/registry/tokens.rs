use saltward_base::Result;
use saltward_proto::{MinionId, PoolName, Secret};

use super::Registry;
use super::value::{Row, ToValue};
use crate::model::TokenRecord;
use crate::time::Now;

fn read(row: &mut Row) -> Result<TokenRecord> {
    Ok(TokenRecord {
        id: row.take()?,
        kind: row.take()?,
        minion: row.take()?,
        glob: row.take()?,
        pool: row.take()?,
        parent: row.take()?,
        made: row.take()?,
        expires: Option::zip(row.take()?, row.take()?).map(|(wall, watch)| Now { wall, watch }),
        uses: row.take()?,
        max_uses: row.take()?,
        revoked: row.take()?,
    })
}

impl Registry {
    fn tokens_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<TokenRecord>> {
        let columns = "id, kind, minion, pattern, pool, parent, made, expires_at, expires_watch, uses, max_uses, revoked";
        self.rows(&format!("SELECT {columns} FROM tokens WHERE {condition} ORDER BY made"), parameters, read)
    }

    pub fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.tokens_where("TRUE", &[])
    }

    /// Pool tokens and provisioner credentials.
    pub fn reusable_tokens(&self) -> Result<Vec<TokenRecord>> {
        self.tokens_where("minion IS NULL", &[])
    }

    pub fn token(&self, id: &str) -> Result<Option<TokenRecord>> {
        Ok(self.tokens_where("id = ?1", &[&id])?.pop())
    }

    pub fn token_for(&self, secret: &Secret) -> Result<Option<TokenRecord>> {
        Ok(self.tokens_where("secret_hash = ?1", &[&secret.hash()])?.pop())
    }

    pub fn add_token(&self, token: &TokenRecord, secret: &Secret) -> Result<()> {
        let TokenRecord { id, kind, minion, glob, pool, parent, made, expires, uses, max_uses, revoked } =
            token;
        let (wall, watch) = expires.map(|end| (end.wall, end.watch)).unzip();
        self.run(
            "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)",
            &[
                id,
                &secret.hash(),
                kind,
                minion,
                glob,
                pool,
                parent,
                made,
                &wall,
                &watch,
                uses,
                max_uses,
                revoked,
            ],
        )
    }

    pub fn spend_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET uses = uses + 1 WHERE id = ?1", &[&id])
    }

    pub fn set_token_expiry(&self, id: &str, expires: Option<Now>) -> Result<()> {
        let (wall, watch) = expires.map(|end| (end.wall, end.watch)).unzip();
        self.run("UPDATE tokens SET expires_at = ?2, expires_watch = ?3 WHERE id = ?1", &[&id, &wall, &watch])
    }

    /// Revokes a token, and the grants that it made.
    pub fn revoke_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET revoked = 1 WHERE id = ?1 OR parent = ?1", &[&id])
    }

    pub fn cancel_unused_grants(&self, minion: &MinionId, only_in: Option<&PoolName>) -> Result<()> {
        self.run(
            "UPDATE tokens SET revoked = 1 WHERE minion = ?1 AND uses = 0 AND revoked = 0 AND pool = COALESCE(?2, pool)",
            &[minion, &only_in.cloned()],
        )
    }
}
