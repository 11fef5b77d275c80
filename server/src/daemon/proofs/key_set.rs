//! An issuer's key set (JWKS). A key that cannot be used spoils no other, and the reason is kept for the operator.

use std::ops::RangeInclusive;

use aws_lc_rs::signature::{RsaPublicKeyComponents, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD_INDIFFERENT;
use saltward_base::text;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::algorithms::{Algorithm, Scheme};
use crate::views::proofs::MOST_QUOTED;

/// A proof that names no key is tried against each.
const MAX_KEYS: usize = 100;

/// The sizes that the RSA algorithms verify.
const RSA_BITS: RangeInclusive<usize> = 2048..=8192;

/// How the names of RFC 7518's algorithms for encrypting to a public key start.
const ENCRYPTIONS: [&str; 3] = ["RSA1_5", "RSA-OAEP", "ECDH-"];

/// In SEC 1, this byte begins a point that has both of its coordinates.
const UNCOMPRESSED: u8 = 4;

#[derive(Deserialize)]
pub struct WrittenKeySet {
    keys: Vec<Box<RawValue>>,
}

#[derive(Default)]
pub struct KeySet {
    usable: Vec<(Option<String>, PublicKey)>,
    /// Each `kid`, with the reason.
    unusable: Vec<(Option<String>, String)>,
}

pub enum PublicKey {
    Rsa(RsaPublicKeyComponents<Vec<u8>>),
    Curve { name: String, point: Vec<u8> },
}

impl TryFrom<WrittenKeySet> for KeySet {
    type Error = String;

    fn try_from(written: WrittenKeySet) -> Result<Self, String> {
        let mut set = Self::default();
        for key in written.keys {
            // One by one, so that a key that is nested too deeply is the only one to be lost.
            let jwk: Value = serde_json::from_str(key.get()).unwrap_or_default();
            let kid = jwk["kid"].as_str().map(str::to_owned);
            match PublicKey::from_jwk(&jwk) {
                Ok(key) if set.usable.len() < MAX_KEYS => set.usable.push((kid, key)),
                _ if set.unusable.len() == MAX_KEYS => {}
                Ok(_) => set.unusable.push((kid, format!("only the first {MAX_KEYS} keys count"))),
                Err(reason) => set.unusable.push((kid, reason)),
            }
        }
        if !set.usable.is_empty() {
            return Ok(set);
        }
        let mut cause = "its key set has no public key for signatures".to_owned();
        if !set.unusable.is_empty() {
            cause += &format!(": {}", text::first_few(set.unusable.iter().map(|(_, reason)| reason)));
        }
        Err(cause)
    }
}

impl KeySet {
    /// The keys that may have signed a proof with this `kid`. A proof or a key that has none fits any.
    pub fn candidates(&self, kid: Option<&str>) -> Vec<&PublicKey> {
        let fits = |own: Option<&str>| kid.is_none() || own.is_none() || own == kid;
        self.usable.iter().filter(|(own, _)| fits(own.as_deref())).map(|(_, key)| key).collect()
    }

    pub fn why_unusable(&self, kid: &str) -> Option<&str> {
        self.unusable.iter().find(|(own, _)| own.as_deref() == Some(kid)).map(|(_, reason)| reason.as_str())
    }
}

impl PublicKey {
    pub fn has_signed(&self, algorithm: &Algorithm, message: &[u8], signature: &[u8]) -> bool {
        match (self, &algorithm.scheme) {
            (Self::Rsa(key), Scheme::Rsa(parameters)) => key.verify(parameters, message, signature).is_ok(),
            (Self::Curve { name, point }, Scheme::Curve(curve, verifier)) if name == curve => {
                UnparsedPublicKey::new(*verifier, point).verify(message, signature).is_ok()
            }
            _ => false,
        }
    }

    fn from_jwk(jwk: &Value) -> Result<Self, String> {
        if is_for_encryption(jwk) {
            return Err("it is for encryption".into());
        }
        match field(jwk, "kty")? {
            "RSA" => Self::rsa(jwk),
            "EC" | "OKP" => Self::on_curve(jwk),
            "oct" => Err("it is a shared secret".into()),
            other => Err(format!("its type {} is not supported", text::excerpt(other, MOST_QUOTED))),
        }
    }

    fn rsa(jwk: &Value) -> Result<Self, String> {
        let n = number(jwk, "n")?;
        let bits = n.first().map_or(0, |first| n.len() * 8 - first.leading_zeros() as usize);
        if !RSA_BITS.contains(&bits) {
            return Err(format!(
                "it has {bits} bits, and RSA needs {} to {}",
                RSA_BITS.start(),
                RSA_BITS.end()
            ));
        }
        Ok(Self::Rsa(RsaPublicKeyComponents { n, e: number(jwk, "e")? }))
    }

    fn on_curve(jwk: &Value) -> Result<Self, String> {
        let name = field(jwk, "crv")?;
        let point = match name {
            "P-256" => point(jwk, 32)?,
            "P-384" => point(jwk, 48)?,
            "P-521" => point(jwk, 66)?,
            "Ed25519" => bytes(jwk, "x")?,
            other => return Err(format!("its curve {} is not supported", text::excerpt(other, MOST_QUOTED))),
        };
        Ok(Self::Curve { name: name.to_owned(), point })
    }
}

/// RFC 7517 has three ways to say so. Whoever can have an RSA key decrypt may be able to make it sign.
fn is_for_encryption(jwk: &Value) -> bool {
    let algorithm = jwk["alg"].as_str().unwrap_or_default();
    let operations = jwk["key_ops"].as_array().map_or(&[][..], Vec::as_slice);
    let may_verify = operations.is_empty() || operations.iter().any(|it| it == "verify" || it == "sign");
    jwk["use"] == "enc" || !may_verify || ENCRYPTIONS.iter().any(|start| algorithm.starts_with(start))
}

/// Each coordinate takes `width` bytes.
fn point(jwk: &Value, width: usize) -> Result<Vec<u8>, String> {
    let mut point = vec![UNCOMPRESSED];
    for name in ["x", "y"] {
        let coordinate = number(jwk, name)?;
        let zeros =
            width.checked_sub(coordinate.len()).ok_or(format!("its {name} is too long for its curve"))?;
        point.extend(std::iter::repeat_n(0, zeros));
        point.extend(coordinate);
    }
    Ok(point)
}

/// Without leading zeros. Against RFC 7518, some issuers add one as a sign, and some drop those of a coordinate.
fn number(jwk: &Value, name: &str) -> Result<Vec<u8>, String> {
    Ok(bytes(jwk, name)?.into_iter().skip_while(|&byte| byte == 0).collect())
}

fn bytes(jwk: &Value, name: &str) -> Result<Vec<u8>, String> {
    URL_SAFE_NO_PAD_INDIFFERENT.decode(field(jwk, name)?).map_err(|_| format!("its {name} is not base64url"))
}

fn field<'a>(jwk: &'a Value, name: &str) -> Result<&'a str, String> {
    jwk[name].as_str().ok_or_else(|| format!("it has no {name}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_that_is_marked_for_encryption_in_any_way_is_not_used() {
        let modulus = URL_SAFE_NO_PAD_INDIFFERENT.encode([0xff; 256]);
        for (name, value, fault) in [
            ("use", json!("sig"), None),
            ("use", json!("enc"), Some("it is for encryption")),
            ("key_ops", json!(["encrypt", "verify"]), None),
            ("key_ops", json!(["encrypt", "wrapKey"]), Some("it is for encryption")),
            ("alg", json!("RS256"), None),
            ("alg", json!("RSA1_5"), Some("it is for encryption")),
            ("alg", json!("RSA-OAEP-256"), Some("it is for encryption")),
        ] {
            let jwk = json!({ "kty": "RSA", "n": modulus, "e": "AQAB", name: value });
            assert_eq!(PublicKey::from_jwk(&jwk).err().as_deref(), fault, "{name}: {value}");
        }
    }
}
