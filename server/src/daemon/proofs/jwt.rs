//! Holding a JWT against join rules: first its signature and its times, then its claims.

use jiff::Timestamp;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, TokenData, Validation};
use saltward_base::text;
use saltward_proto::proof::MOST_PROOF_BYTES;
use saltward_proto::{PoolName, Secret};
use serde_json::Value;

use super::Issuers;
use crate::model::JoinRule;
use crate::policy::proofs::{self, Ask, Mismatch, Named};
use crate::views::proofs::{MOST_QUOTED, mismatch};

/// By how many seconds the issuer's clock and this server's may differ.
const LEEWAY: u64 = 60;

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
    let (unverified, issuer) = read(jwt)?;
    let mut trials = Vec::new();
    for (name, rule) in Vec::from_iter(rules.filter(|(_, rule)| rule.keys.issuer == issuer)) {
        let result = verified_claims(issuers, rule, jwt, &unverified).await.and_then(|claims| {
            proofs::check(rule, &claims, ask).map_err(|found| {
                let is_own = matches!(found, Mismatch::OtherId(_) | Mismatch::Audience);
                Fault { is_own, ..Fault::secret(mismatch(rule, &found)) }
            })
        });
        trials.push(Trial { name: name.to_string(), rule: rule.clone(), result });
    }
    if trials.is_empty() {
        let issuer = text::excerpt(&issuer, MOST_QUOTED);
        return Err(Fault::secret(format!(
            "the claim /iss is {issuer}, which no join rule for this request names"
        )));
    }
    Ok(trials)
}

/// Nothing of this is believed: it only chooses the rules and the key.
fn read(jwt: &Secret) -> Result<(TokenData<Value>, String), Fault> {
    if jwt.expose().len() > MOST_PROOF_BYTES {
        return Err(Fault::own("it is larger than 12 KiB"));
    }
    if jwt.expose().ends_with('.') {
        return Err(Fault::own("it is not signed"));
    }
    let token = jsonwebtoken::dangerous::insecure_decode::<Value>(jwt.expose())
        .map_err(|_| Fault::own("it is not a JWT with a known algorithm"))?;
    if token.header.alg.family() == AlgorithmFamily::Hmac {
        return Err(Fault::own("it is signed with a shared secret, and only an issuer's private key counts"));
    }
    let issuer =
        token.claims["iss"].as_str().ok_or_else(|| Fault::own("the claim /iss is missing"))?.to_owned();
    Ok((token, issuer))
}

async fn verified_claims(
    issuers: &Issuers,
    rule: &JoinRule,
    jwt: &Secret,
    TokenData { header, claims }: &TokenData<Value>,
) -> Result<Value, Fault> {
    let keys = issuers.keys(&rule.keys, header.kid.as_deref()).await;
    let keys = keys.map_err(|failure| Fault { may_pass: true, ..Fault::secret(failure.message) })?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["iss", "aud", "exp"]);
    // The policy checks the audience, after the claims that say more of why a rule does not fit.
    (validation.leeway, validation.validate_nbf, validation.validate_aud) = (LEEWAY, true, false);
    let time_of = |claim: &str| {
        let time = claims[claim].as_i64().and_then(|second| Timestamp::from_second(second).ok());
        format!("by the claim /{claim}{}", time.map(|time| format!(", which is {time}")).unwrap_or_default())
    };
    for key in keys.iter().filter(|key| key.family() == header.alg.family()) {
        let detail =
            match jsonwebtoken::decode(jwt.expose(), key, &validation).map_err(|error| error.into_kind()) {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::ExpiredSignature) => format!("it has expired, {}", time_of("exp")),
                Err(ErrorKind::ImmatureSignature) => format!("it is not valid yet, {}", time_of("nbf")),
                Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                    format!("the claim /{claim} is missing, or of the wrong type")
                }
                Err(_) => continue,
            };
        return Err(Fault::own(detail));
    }
    let unknown = header.kid.as_ref().filter(|_| keys.is_empty());
    let unknown = unknown.map(|kid| format!(": it has none called {}", text::excerpt(kid, MOST_QUOTED)));
    Err(Fault::secret(format!("no key of its issuer has signed it{}", unknown.unwrap_or_default())))
}
