//! Holding a JWT against join rules: first its signature and its times, then its claims.

use jiff::Timestamp;
use saltward_base::text;
use saltward_proto::{PoolName, Secret};
use serde_json::Value;

use super::Issuers;
use super::key_set::KeySet;
use super::signed::Unverified;
use crate::model::JoinRule;
use crate::policy::proofs::{self, Ask, Mismatch, Named};
use crate::views::proofs::{MOST_QUOTED, mismatch};

pub struct Trial {
    pub name: String,
    pub rule: JoinRule,
    pub result: Result<Option<Named>, Fault>,
}

#[derive(Debug)]
pub struct Fault {
    pub detail: String,
    /// It is about the proof alone, and so can be told to its sender.
    pub is_own: bool,
    /// The issuer's keys cannot be had just now.
    pub may_pass: bool,
}

impl Fault {
    fn own(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), is_own: true, may_pass: false }
    }

    fn secret(detail: String) -> Self {
        Self { is_own: false, ..Self::own(detail) }
    }
}

/// Tries each rule that names the proof's issuer. There is at least one trial.
pub async fn try_rules<'a>(
    issuers: &Issuers,
    rules: impl Iterator<Item = (&'a PoolName, &'a JoinRule)>,
    jwt: &Secret,
    ask: Ask<'_>,
) -> Result<Vec<Trial>, Fault> {
    let proof = Unverified::read(jwt.expose()).map_err(Fault::own)?;
    let mut trials = Vec::new();
    for (name, rule) in Vec::from_iter(rules.filter(|(_, rule)| rule.keys.issuer == proof.issuer)) {
        let result = verified_claims(issuers, rule, &proof).await.and_then(|claims| {
            proofs::check(rule, claims, ask).map_err(|found| {
                let is_own = matches!(found, Mismatch::OtherId(_) | Mismatch::Audience);
                Fault { is_own, ..Fault::secret(mismatch(rule, &found)) }
            })
        });
        trials.push(Trial { name: name.to_string(), rule: rule.clone(), result });
    }
    if trials.is_empty() {
        let issuer = text::excerpt(&proof.issuer, MOST_QUOTED);
        return Err(Fault::secret(format!(
            "the claim /iss is {issuer}, which no join rule for this request names"
        )));
    }
    Ok(trials)
}

async fn verified_claims<'a>(
    issuers: &Issuers,
    rule: &JoinRule,
    proof: &'a Unverified<'_>,
) -> Result<&'a Value, Fault> {
    let kid = proof.kid.as_deref();
    let keys = issuers.keys(&rule.keys, kid).await;
    let keys = keys.map_err(|failure| Fault { may_pass: true, ..Fault::secret(failure.message) })?;
    let signed = proof.verify(&keys).ok_or_else(|| Fault::secret(why_unsigned(&keys, kid)))?;
    signed.claims_at(Timestamp::now()).map_err(Fault::own)
}

fn why_unsigned(keys: &KeySet, kid: Option<&str>) -> String {
    let unsigned = "no key of its issuer has signed it";
    let Some(kid) = kid else { return unsigned.into() };
    let name = text::excerpt(kid, MOST_QUOTED);
    match keys.why_unusable(kid) {
        Some(reason) => format!("its issuer's key {name} cannot be used: {reason}"),
        None if keys.candidates(Some(kid)).is_empty() => format!("{unsigned}: it has none called {name}"),
        None => unsigned.into(),
    }
}
