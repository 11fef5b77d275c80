//! The signature with which an enrolled key approves the key that replaces it.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PSS_2048_8192_SHA256, RSA_PSS_SHA256, RsaKeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use saltward_base::{Kind, Result};
use serde::{Deserialize, Serialize};

use crate::{KeyId, MinionId};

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
        let key = RsaKeyPair::from_pkcs8(old_pkcs8).map_err(|error| unusable(&error))?;
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(
            &RSA_PSS_SHA256,
            &SystemRandom::new(),
            statement(id, successor, pin).as_bytes(),
            &mut signature,
        )
        .map_err(|error| unusable(&error))?;
        Ok(Self { key: BASE64.encode(old_spki), pin, signature: BASE64.encode(signature) })
    }

    /// The key that signed, if it really signed this id, this successor and one of `pins`.
    pub fn signer(&self, id: &MinionId, successor: KeyId, pins: &[KeyId]) -> Option<KeyId> {
        let (spki, signature) = (BASE64.decode(&self.key).ok()?, BASE64.decode(&self.signature).ok()?);
        UnparsedPublicKey::new(&RSA_PSS_2048_8192_SHA256, &spki)
            .verify(statement(id, successor, self.pin).as_bytes(), &signature)
            .ok()?;
        pins.contains(&self.pin).then(|| KeyId::of(&spki))
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::encoding::AsDer;
    use aws_lc_rs::signature::KeyPair;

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
