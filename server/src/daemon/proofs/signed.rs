//! A JWT's three parts, and what can be checked of it without a join rule. Errors are for the proof's sender.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use saltward_base::text;
use saltward_proto::proof::MOST_PROOF_BYTES;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::algorithms::Algorithm;
use super::key_set::KeySet;
use crate::views::proofs::MOST_QUOTED;

/// By how many seconds the issuer's clock and this server's may differ.
const LEEWAY: f64 = 60.0;

/// Nothing in it is believed yet: `issuer` and `kid` only choose the rules and the key.
pub struct Unverified<'a> {
    pub issuer: String,
    pub kid: Option<String>,
    algorithm: &'static Algorithm,
    claims: Value,
    signed_text: &'a str,
    signature: Vec<u8>,
}

/// The claims of a proof that its issuer has signed.
pub struct Signed<'a>(&'a Value);

/// A key or an address in the header is never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

impl<'a> Unverified<'a> {
    pub fn read(jwt: &'a str) -> Result<Self, String> {
        if jwt.len() > MOST_PROOF_BYTES {
            return Err("it is larger than 12 KiB".into());
        }
        let malformed = || "it is not a JWT".to_owned();
        let (signed_text, signature) = jwt.rsplit_once('.').ok_or_else(malformed)?;
        if signature.is_empty() {
            return Err("it is not signed".into());
        }
        let (header, claims) = signed_text.split_once('.').ok_or_else(malformed)?;
        let header: Header = decode(header).ok_or_else(malformed)?;
        let claims: Value = decode(claims).ok_or_else(malformed)?;
        let signature = URL_SAFE_NO_PAD.decode(signature).map_err(|_| malformed())?;
        let algorithm = Algorithm::named(&header.alg).ok_or_else(|| why_unsupported(&header.alg))?;
        // RFC 7515: an extension that is listed there may change what the signature means.
        if header.crit.is_some() {
            return Err("its header has crit, and no extension is supported".into());
        }
        let issuer = claims["iss"].as_str().ok_or("the claim /iss is missing")?.to_owned();
        Ok(Self { issuer, kid: header.kid, algorithm, claims, signed_text, signature })
    }

    pub fn verify(&self, keys: &KeySet) -> Option<Signed<'_>> {
        let message = self.signed_text.as_bytes();
        let candidates = keys.candidates(self.kid.as_deref());
        let is_signed = candidates.iter().any(|key| key.has_signed(self.algorithm, message, &self.signature));
        is_signed.then_some(Signed(&self.claims))
    }
}

impl<'a> Signed<'a> {
    /// The policy checks the audience's value, after the claims that say more of why a rule does not fit.
    pub fn claims_at(self, now: Timestamp) -> Result<&'a Value, String> {
        let Self(claims) = self;
        let unfit = |claim: &str| format!("the claim /{claim} is missing, or of the wrong type");
        let has_audience = match &claims["aud"] {
            Value::Array(all) => all.iter().all(Value::is_string),
            one => one.is_string(),
        };
        if !has_audience {
            return Err(unfit("aud"));
        }
        let now = now.as_second() as f64;
        let expiry = claims["exp"].as_f64().ok_or_else(|| unfit("exp"))?;
        if expiry < now - LEEWAY {
            return Err(format!("it has expired, {}", by_claim("exp", expiry)));
        }
        if let Some(start) = claims.get("nbf") {
            let start = start.as_f64().ok_or_else(|| unfit("nbf"))?;
            if start > now + LEEWAY {
                return Err(format!("it is not valid yet, {}", by_claim("nbf", start)));
            }
        }
        Ok(claims)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

fn why_unsupported(algorithm: &str) -> String {
    match algorithm {
        "HS256" | "HS384" | "HS512" => {
            format!(
                "it is signed with a shared secret ({algorithm}), and only an issuer's private key counts"
            )
        }
        _ => format!(
            "its algorithm {} is not one of {}",
            text::excerpt(algorithm, MOST_QUOTED),
            Algorithm::names().join(", ")
        ),
    }
}

fn by_claim(claim: &str, second: f64) -> String {
    match Timestamp::from_second(second as i64) {
        Ok(time) => format!("by the claim /{claim}, which is {time}"),
        Err(_) => format!("by the claim /{claim}"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn clocks_may_differ_by_a_minute_and_a_claim_of_another_type_is_not_skipped() {
        let now = Timestamp::from_second(1000).unwrap();
        for (claim, value, fault) in [
            ("exp", json!(940), None),
            ("exp", json!(940.5), None),
            ("exp", json!(939), Some("expired")),
            ("exp", json!(-1e300), Some("expired")),
            ("exp", json!("2000"), Some("/exp is missing")),
            ("exp", json!(null), Some("/exp is missing")),
            ("nbf", json!(1060), None),
            ("nbf", json!(1061), Some("not valid yet")),
            ("nbf", json!(1e300), Some("not valid yet")),
            ("nbf", json!("0"), Some("/nbf is missing")),
            ("aud", json!(["one", "two"]), None),
            ("aud", json!(["one", 2]), Some("/aud is missing")),
            ("aud", json!(null), Some("/aud is missing")),
        ] {
            let mut claims = json!({ "aud": "one", "exp": 2000 });
            claims[claim] = value;
            match (Signed(&claims).claims_at(now), fault) {
                (Ok(_), None) => {}
                (Err(said), Some(fault)) if said.contains(fault) => {}
                (result, _) => panic!("{claims} gives {result:?}"),
            }
        }
    }

    #[test]
    fn what_is_not_three_parts_of_json_is_refused() {
        let header = URL_SAFE_NO_PAD.encode(r#"{"alg":"RS256"}"#);
        let claims = URL_SAFE_NO_PAD.encode(r#"{"iss":"someone"}"#);
        let list = URL_SAFE_NO_PAD.encode("[]");
        assert_eq!(Unverified::read(&format!("{header}.{claims}.AAAA")).unwrap().issuer, "someone");
        for jwt in [
            String::new(),
            "..".into(),
            format!("{header}.{claims}"),
            format!("{header}.{claims}.é"),
            format!("{header}.{claims}.AAAA.AAAA"),
            format!("{claims}.{claims}.AAAA"),
            format!("{header}.{list}.AAAA"),
        ] {
            assert!(Unverified::read(&jwt).is_err(), "{jwt}");
        }
    }
}
