use saltward_base::Result;
use saltward_proto::{MinionId, PoolName, Secret};

use super::engine::insert;
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{Now, Seq, TokenRecord};

impl Registry {
    pub fn tokens(&self) -> Result<Vec<TokenRecord>> {
        self.select("tokens ORDER BY made", &[])
    }

    /// The last `most` that were made before `before`, the newest first. A grant is left out unless its id is `like` that.
    pub fn tokens_before(&self, before: Seq, like: &str, most: u64) -> Result<Vec<TokenRecord>> {
        let source =
            "tokens WHERE made < ?1 AND (minion IS NULL OR minion LIKE ?2) ORDER BY made DESC LIMIT ?3";
        self.select(source, &[&before, &like, &most])
    }

    pub fn has_operators(&self) -> Result<bool> {
        Ok(self
            .value::<String>("SELECT id FROM tokens WHERE minion IS NULL AND kind = 'operator' LIMIT 1", &[])?
            .is_some())
    }

    /// All but grants.
    pub fn reusable_tokens(&self) -> Result<Vec<TokenRecord>> {
        self.select("tokens WHERE minion IS NULL ORDER BY made", &[])
    }

    pub fn token(&self, id: Option<&str>) -> Result<Option<TokenRecord>> {
        id.map_or(Ok(None), |id| Ok(self.select("tokens WHERE id = ?1", &[&id])?.pop()))
    }

    pub fn token_for(&self, secret: &Secret) -> Result<Option<TokenRecord>> {
        Ok(self.select("tokens WHERE secret_hash = ?1", &[&secret.hash()])?.pop())
    }
}

impl Transaction<'_> {
    pub fn add_token(&self, token: &TokenRecord, secret: &Secret) -> Result<()> {
        self.run(
            &insert("tokens", &format!("secret_hash, {}", TokenRecord::columns())),
            &[&secret.hash(), token],
        )
    }

    pub fn spend_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET uses = uses + 1 WHERE id = ?1", &[&id])
    }

    pub fn set_token_expiry(&self, id: &str, expires: Option<Now>) -> Result<()> {
        self.run("UPDATE tokens SET expires_at = ?2, expires_watch = ?3 WHERE id = ?1", &[&id, &expires])
    }

    /// Revokes a token, and the grants that it made.
    pub fn revoke_token(&self, id: &str) -> Result<()> {
        self.run("UPDATE tokens SET revoked = 1 WHERE id = ?1 OR parent = ?1", &[&id])
    }

    /// Revokes what an operator credential made, and what that made in turn.
    pub fn revoke_tokens_made_by(&self, id: &str) -> Result<()> {
        let sql = "UPDATE tokens SET revoked = 1 WHERE made_by = ?1 OR parent IN (SELECT id FROM tokens WHERE made_by = ?1)";
        self.run(sql, &[&id])
    }

    /// Of the `most` tokens that follow the id `after`, forgets those that were dead at `cutoff`.
    /// Returns the last id that it looked at.
    pub fn forget_dead_tokens(&self, after: &str, most: usize, cutoff: Now) -> Result<Option<String>> {
        let sql = "SELECT id FROM tokens WHERE id > ?1 ORDER BY id LIMIT ?2";
        let Some(last) = self.value::<String>(sql, &[&after, &(most as u64)])? else { return Ok(None) };
        let sql = "UPDATE tokens SET ended_at = ?3 WHERE id > ?1 AND id <= ?2 AND ended_at IS NULL \
            AND (revoked = 1 OR uses >= max_uses)";
        self.run(sql, &[&after, &last, &self.now.wall])?;

        // A token that only expired can be extended, so a wrong wall clock alone must not cost it.
        // One stays while its key or its TPM is in use, and while its revocation is all that keeps a key from returning.
        let sql = "SELECT id, parent FROM tokens AS dead WHERE id > ?1 AND id <= ?2 \
            AND (ended_at < ?3 OR (expires_at < ?3 AND (minion IS NOT NULL OR expires_watch < ?4))) \
            AND NOT EXISTS (SELECT 1 FROM tokens WHERE parent = dead.id) \
                   AND NOT EXISTS (SELECT 1 FROM tpms WHERE token = dead.id) \
            AND NOT EXISTS (SELECT 1 FROM incarnations WHERE token = dead.id AND (ending IS NULL \
                OR (dead.revoked = 1 AND ending IN ('silent', 'pruned', 'gone') \
                    AND NOT EXISTS (SELECT 1 FROM tokens WHERE tokens.id = dead.parent AND tokens.revoked = 1))))";
        for (id, parent) in self.values::<(String, Option<String>)>(sql, &[&after, &last, &cutoff])? {
            // So that revoking a provisioner's credential still stops the keys of its grants from returning.
            if parent.is_some() {
                self.run("UPDATE incarnations SET token = ?2 WHERE token = ?1", &[&id, &parent])?;
            }
            self.run("DELETE FROM tokens WHERE id = ?1", &[&id])?;
        }
        Ok(Some(last))
    }

    /// Has an operator's unused grants for `minion` follow it from one pool to another.
    pub fn move_unused_grants(&self, minion: &MinionId, from: &PoolName, to: &PoolName) -> Result<()> {
        let sql = "UPDATE tokens SET pool = ?3 \
                   WHERE minion = ?1 AND uses = 0 AND revoked = 0 AND parent IS NULL AND pool = ?2";
        self.run(sql, &[minion, from, to])
    }

    pub fn cancel_unused_grants(&self, minion: &MinionId, only_in: Option<&PoolName>) -> Result<()> {
        self.run(
            "UPDATE tokens SET revoked = 1 WHERE minion = ?1 AND uses = 0 AND revoked = 0 AND pool = COALESCE(?2, pool)",
            &[minion, &only_in.cloned()],
        )
    }
}
