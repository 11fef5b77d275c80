//! Checking a signature that Salt has made.

use aws_lc_rs::signature::{
    ED25519, ML_DSA_44, ML_DSA_65, ML_DSA_87, UnparsedPublicKey, VerificationAlgorithm,
};
use rsa::pkcs8::DecodePublicKey;
use rsa::pss::Pss;
use rsa::traits::SignatureScheme;
use sha1::Sha1;
use sha2::digest::FixedOutputReset;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use crate::key_text::plain_key_in;
use crate::{KeyKind, PlainKey};

impl PlainKey {
    /// Whether the holder of this key signed `message`, as Salt does for `algorithm`.
    pub fn verifies(&self, message: &[u8], signature: &[u8], algorithm: &str) -> bool {
        let Some(spki) = plain_key_in(self.as_str()) else { return false };
        let Some(kind) = self.kind() else { return false };
        if !kind.signing_algorithms().contains(&algorithm) {
            return false;
        }
        let scheme: &'static dyn VerificationAlgorithm = match kind {
            KeyKind::Rsa => return rsa_verifies(&spki, message, signature, algorithm),
            KeyKind::Ed25519 => &ED25519,
            KeyKind::MlDsa44 => &ML_DSA_44,
            KeyKind::MlDsa65 => &ML_DSA_65,
            KeyKind::MlDsa87 => &ML_DSA_87,
        };
        UnparsedPublicKey::new(scheme, spki).verify(message, signature).is_ok()
    }
}

/// aws-lc-rs has neither SHA-224 nor PSS with Salt's length of salt.
fn rsa_verifies(spki: &[u8], message: &[u8], signature: &[u8], algorithm: &str) -> bool {
    let Ok(key) = rsa::PublicKey::from_public_key_der(spki) else { return false };
    match algorithm {
        "PKCS1v15-SHA1" => key.pkcs1v15_verify::<Sha1>(message, signature).is_ok(),
        "PKCS1v15-SHA224" => key.pkcs1v15_verify::<Sha224>(message, signature).is_ok(),
        "PKCS1v15-SHA256" => key.pkcs1v15_verify::<Sha256>(message, signature).is_ok(),
        "PKCS1v15-SHA384" => key.pkcs1v15_verify::<Sha384>(message, signature).is_ok(),
        "PKCS1v15-SHA512" => key.pkcs1v15_verify::<Sha512>(message, signature).is_ok(),
        "PSS-SHA256" => pss_verifies::<Sha256>(&key, message, signature),
        "PSS-SHA384" => pss_verifies::<Sha384>(&key, message, signature),
        "PSS-SHA512" => pss_verifies::<Sha512>(&key, message, signature),
        _ => false,
    }
}

fn pss_verifies<D: Digest + FixedOutputReset>(
    key: &rsa::PublicKey,
    message: &[u8],
    signature: &[u8],
) -> bool {
    // Salt signs with the longest salt that fits, so the length is read from the signature.
    let mut scheme = Pss::<D>::new();
    scheme.salt_len = None;
    scheme.verify(key, &D::digest(message), signature).is_ok()
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD as BASE64, Engine};

    use super::*;

    #[test]
    fn each_signature_of_salts_verifies_with_its_own_key_message_and_algorithm_only() {
        // Made by Salt 3008.7's own `gen_keys` and `sign`.
        let samples: Vec<serde_json::Value> =
            serde_json::from_str(include_str!("../testdata/signatures.json")).unwrap();
        assert_eq!(samples.len(), KeyKind::ALL.len());
        let stranger = PlainKey::parse(include_str!("../testdata/minion.pub")).unwrap();
        for sample in samples {
            let key = PlainKey::parse(sample["public"].as_str().unwrap()).unwrap();
            assert_eq!(key.kind().unwrap().key_type(), sample["key_type"]);
            for &algorithm in key.kind().unwrap().signing_algorithms() {
                let signature = BASE64.decode(sample["signatures"][algorithm].as_str().unwrap()).unwrap();
                for &claimed in KeyKind::ALL.iter().flat_map(|kind| kind.signing_algorithms()) {
                    assert_eq!(key.verifies(b"a challenge", &signature, claimed), claimed == algorithm);
                }
                assert!(!key.verifies(b"another challenge", &signature, algorithm));
                assert!(!key.verifies(b"a challenge", &signature[1..], algorithm));
                assert!(!key.verifies(b"a challenge", &[], algorithm));
                assert!(!stranger.verifies(b"a challenge", &signature, algorithm));
            }
        }
    }
}
