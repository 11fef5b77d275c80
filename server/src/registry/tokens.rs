use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{MinionId, PoolName, Secret};

use super::Registry;
use super::value::{Row, ToValue};
use crate::model::{Now, TokenRecord};

const COLUMNS: &str =
    "id, kind, minion, pattern, pool, parent, made, expires_at, expires_watch, uses, max_uses, revoked";

fn read(row: &mut Row) -> Result<TokenRecord> {
    Ok(TokenRecord {
        id: row.take()?,
        kind: row.take()?,
        minion: row.take()?,
        glob: row.take()?,
        pool: row.take()?,
        parent: row.take()?,
        made: row.take()?,
        expires: Option::zip(row.take()?, row.take()?).map(|(wall, listened)| Now { wall, listened }),
        uses: row.take()?,
        max_uses: row.take()?,
        revoked: row.take()?,
    })
}

impl Registry {
    fn tokens_where(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<TokenRecord>> {
        self.rows(&format!("SELECT {COLUMNS} FROM tokens WHERE {condition} ORDER BY made"), parameters, read)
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
        let ((wall, watch), hash) = (&expires.map(|end| (end.wall, end.listened)).unzip(), &secret.hash());
        let places = "?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13";
        self.run(
            &format!("INSERT INTO tokens (secret_hash, {COLUMNS}) VALUES ({places})"),
            &[hash, id, kind, minion, glob, pool, parent, made, wall, watch, uses, max_uses, revoked],
        )
    }

    pub fn spend_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET uses = uses + 1 WHERE id = ?1", &[&id])
    }

    pub fn set_token_expiry(&self, id: &str, expires: Option<Now>) -> Result<()> {
        let (wall, watch) = expires.map(|end| (end.wall, end.listened)).unzip();
        self.run("UPDATE tokens SET expires_at = ?2, expires_watch = ?3 WHERE id = ?1", &[&id, &wall, &watch])
    }

    /// Revokes a token, and the grants that it made.
    pub fn revoke_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET revoked = 1 WHERE id = ?1 OR parent = ?1", &[&id])
    }

    /// Of the `most` tokens that follow the id `after`, forgets those that were dead at `cutoff`.
    /// Returns the last id that it looked at.
    pub fn forget_dead_tokens(
        &self,
        after: &str,
        most: usize,
        now: Timestamp,
        cutoff: Now,
    ) -> Result<Option<String>> {
        let sql = "SELECT id FROM tokens WHERE id > ?1 ORDER BY id LIMIT ?2";
        let Some(last) = self.value::<String>(sql, &[&after, &(most as u64)])? else { return Ok(None) };
        let sql = "UPDATE tokens SET ended_at = ?3 WHERE id > ?1 AND id <= ?2 AND ended_at IS NULL \
            AND (revoked = 1 OR uses >= max_uses)";
        self.run(sql, &[&after, &last, &now])?;

        // A token that only expired can be extended, so a wrong wall clock alone must not cost it.
        // One stays while its key is in use, and while its revocation is all that keeps a key from returning.
        let sql = "SELECT id, parent FROM tokens AS dead WHERE id > ?1 AND id <= ?2 \
            AND (ended_at < ?3 OR (expires_at < ?3 AND (minion IS NOT NULL OR expires_watch < ?4))) \
            AND NOT EXISTS (SELECT 1 FROM tokens WHERE parent = dead.id) \
            AND NOT EXISTS (SELECT 1 FROM incarnations WHERE token = dead.id AND (ending IS NULL \
                OR (dead.revoked = 1 AND ending IN ('silent', 'pruned') \
                    AND NOT EXISTS (SELECT 1 FROM tokens WHERE tokens.id = dead.parent AND tokens.revoked = 1))))";
        let read = |row: &mut Row| Ok((row.take::<String>()?, row.take::<Option<String>>()?));
        for (id, parent) in self.rows(sql, &[&after, &last, &cutoff.wall, &cutoff.listened], read)? {
            // So that revoking a provisioner's credential still stops the keys of its grants from returning.
            if parent.is_some() {
                self.run("UPDATE incarnations SET token = ?2 WHERE token = ?1", &[&id, &parent])?;
            }
            self.run("DELETE FROM tokens WHERE id = ?1", &[&id])?;
        }
        Ok(Some(last))
    }

    pub fn cancel_unused_grants(&self, minion: &MinionId, only_in: Option<&PoolName>) -> Result<()> {
        self.run(
            "UPDATE tokens SET revoked = 1 WHERE minion = ?1 AND uses = 0 AND revoked = 0 AND pool = COALESCE(?2, pool)",
            &[minion, &only_in.cloned()],
        )
    }
}
