//! Which incarnations have proved which Consul tokens.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_consul::{Accessor, LoginToken};
use saltward_proto::MinionId;

use super::{Registry, Transaction};
use crate::model::{OwedToken, Seq};

impl Registry {
    /// The incarnation's tokens, the oldest first.
    pub fn consul_claims(&self, incarnation: &str) -> Result<Vec<Accessor>> {
        self.values(
            "SELECT accessor FROM consul_claims WHERE incarnation = ?1 ORDER BY bound",
            &[&incarnation],
        )
    }

    /// The tokens of machines that are alive, or may come back.
    pub fn claimed_consul_tokens(&self) -> Result<BTreeSet<Accessor>> {
        self.values("SELECT accessor FROM consul_claims WHERE owed_since IS NULL", &[])
            .map(BTreeSet::from_iter)
    }

    /// The tokens whose every claim has been given up, each with the last machine to do so.
    pub fn owed_consul_tokens(&self) -> Result<Vec<OwedToken>> {
        let source = "consul_claims AS claim JOIN incarnations ON id = incarnation WHERE owed_since IS NOT NULL AND NOT EXISTS \
            (SELECT 1 FROM consul_claims AS other WHERE other.accessor = claim.accessor AND other.owed_since IS NULL) \
            ORDER BY accessor, owed_since DESC";
        let mut owed: Vec<OwedToken> = self.select(source, &[])?;
        owed.dedup_by(|later, first| later.accessor == first.accessor);
        Ok(owed)
    }
}

impl Transaction<'_> {
    pub fn add_consul_claim(&self, incarnation: &str, token: &LoginToken, bound: Seq) -> Result<()> {
        self.run(
            "INSERT INTO consul_claims (accessor, incarnation, auth_method, bound, minion) \
             VALUES (?1, ?2, ?3, ?4, (SELECT minion FROM incarnations WHERE id = ?2))",
            &[&token.accessor, &incarnation, &token.auth_method, &bound],
        )
    }

    pub fn drop_consul_claim(&self, incarnation: &str, accessor: &Accessor) -> Result<()> {
        self.run(
            "DELETE FROM consul_claims WHERE accessor = ?1 AND incarnation = ?2",
            &[accessor, &incarnation],
        )
    }

    pub fn hand_over_consul_claims(&self, from: &str, to: &str) -> Result<()> {
        self.run(
            "INSERT INTO consul_claims (accessor, incarnation, auth_method, bound, minion) \
             SELECT accessor, ?2, auth_method, bound, minion FROM consul_claims \
             WHERE incarnation = ?1 ON CONFLICT DO NOTHING",
            &[&from, &to],
        )?;
        self.run("DELETE FROM consul_claims WHERE incarnation = ?1", &[&from])
    }

    /// Gives up the claims of every incarnation of `id` that has ended. An older server records no `minion`.
    pub fn release_consul_claims(&self, id: &MinionId) -> Result<()> {
        self.run(
            "UPDATE consul_claims SET owed_since = ?2 WHERE (minion = ?1 OR minion IS NULL) AND owed_since IS NULL \
             AND EXISTS (SELECT 1 FROM incarnations WHERE id = incarnation AND incarnations.minion = ?1 AND ending IS NOT NULL)",
            &[id, &self.now.listened],
        )
    }

    pub fn renew_consul_claims(&self, incarnation: &str) -> Result<()> {
        self.run("UPDATE consul_claims SET owed_since = NULL WHERE incarnation = ?1", &[&incarnation])
    }

    pub fn forget_consul_token(&self, accessor: &Accessor) -> Result<()> {
        self.run("DELETE FROM consul_claims WHERE accessor = ?1", &[accessor])
    }
}
