//! The signature with which an enrolled key approves the key that replaces it.

use aws_lc_rs::signature::{
    ED25519, ML_DSA_44, ML_DSA_65, ML_DSA_87, RSA_PSS_2048_8192_SHA256, UnparsedPublicKey,
    VerificationAlgorithm,
};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rustls::SignatureScheme;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivatePkcs8KeyDer;
use saltward_base::{Kind, Result};
use serde::{Deserialize, Serialize};

use crate::{KeyId, MinionId};

/// One for each kind of key, so the key says which was used.
const SCHEMES: [SignatureScheme; 5] = [
    SignatureScheme::RSA_PSS_SHA256,
    SignatureScheme::ED25519,
    SignatureScheme::ML_DSA_44,
    SignatureScheme::ML_DSA_65,
    SignatureScheme::ML_DSA_87,
];

/// What verifies each of [`SCHEMES`]. Each refuses a key of another kind.
const VERIFIERS: [&dyn VerificationAlgorithm; 5] =
    [&RSA_PSS_2048_8192_SHA256, &ED25519, &ML_DSA_44, &ML_DSA_65, &ML_DSA_87];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endorsement {
    /// The old key's SPKI DER, in base64.
    key: String,
    pin: KeyId,
    signature: String,
}

/// The pin is in the statement so that one deployment cannot replay it to another.
fn statement(id: &MinionId, successor: KeyId, pin: KeyId) -> String {
    format!("saltward rotation 1\0{}\0{successor}\0{pin}", id.as_str())
}

impl Endorsement {
    pub fn sign(
        old_pkcs8: &[u8],
        old_spki: &[u8],
        id: &MinionId,
        successor: KeyId,
        pin: KeyId,
    ) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Kind::Failed.because("bad-key", format_args!("the enrolled key cannot sign: {cause}"))
        };
        let key = any_supported_type(&PrivatePkcs8KeyDer::from(old_pkcs8).into())
            .map_err(|error| unusable(&error))?;
        let signer = key.choose_scheme(&SCHEMES).ok_or_else(|| unusable(&"it is of an unknown kind"))?;
        let signature =
            signer.sign(statement(id, successor, pin).as_bytes()).map_err(|error| unusable(&error))?;
        Ok(Self { key: BASE64.encode(old_spki), pin, signature: BASE64.encode(signature) })
    }

    /// The key that signed, if it really signed this id, this successor and one of `pins`.
    pub fn signer(&self, id: &MinionId, successor: KeyId, pins: &[KeyId]) -> Option<KeyId> {
        let (spki, signature) = (BASE64.decode(&self.key).ok()?, BASE64.decode(&self.signature).ok()?);
        let statement = statement(id, successor, self.pin);
        let is_signed = VERIFIERS.into_iter().any(|verifier| {
            UnparsedPublicKey::new(verifier, &spki).verify(statement.as_bytes(), &signature).is_ok()
        });
        (is_signed && pins.contains(&self.pin)).then(|| KeyId::of(&spki))
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::signature::{KeyPair, RsaKeyPair};

    use super::*;

    #[test]
    fn an_endorsement_holds_for_one_id_one_successor_and_one_deployment() {
        let old = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
        let (pkcs8, spki) = (old.as_der().unwrap(), old.public_key().as_der().unwrap());
        let [web1, web2] = ["web1", "web2"].map(|id| id.parse::<MinionId>().unwrap());
        let [new, pin, other] = [b"n", b"p", b"o"].map(|bytes| KeyId::of(bytes));
        let endorsement = Endorsement::sign(pkcs8.as_ref(), spki.as_ref(), &web1, new, pin).unwrap();

        assert_eq!(endorsement.signer(&web1, new, &[other, pin]), Some(KeyId::of(spki.as_ref())));
        assert_eq!(endorsement.signer(&web2, new, &[pin]), None);
        assert_eq!(endorsement.signer(&web1, other, &[pin]), None);
        assert_eq!(endorsement.signer(&web1, new, &[other]), None);
        assert_eq!(Endorsement { pin: other, ..endorsement }.signer(&web1, new, &[other]), None);
    }
}
