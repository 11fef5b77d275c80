//! A TPM 2.0 proves its endorsement key by credential activation: the server encrypts a secret that only that TPM
//! gives up, and only for an object with a certain name.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::hmac;
use aws_lc_rs::rsa::{
    OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey, PublicKeyComponents,
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{KeyId, MinionId, Secret};

/// `TPM_ALG_SHA256`.
pub const SHA256: [u8; 2] = [0x00, 0x0b];

const MODULUS_BYTES: usize = 256;

crate::routes! {
    "/v1/tpm/challenge": AskChallenge => Challenge;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AskChallenge {
    pub id: MinionId,
    /// The one that the [`Witness`] will name.
    pub pin: KeyId,
    pub endorsement_key: EndorsementKey,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    #[serde(flatten)]
    pub credential: Credential,
    /// In Unix seconds. It goes back with the answer.
    pub issued: i64,
}

/// The two arguments of `TPM2_ActivateCredential`, without their sizes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Credential {
    #[serde(with = "hex")]
    pub blob: Vec<u8>,
    #[serde(with = "hex")]
    pub seed: Vec<u8>,
}

/// Goes with an enrolment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activation {
    pub tpm: KeyId,
    pub issued: i64,
    /// What the TPM gave up, in hex.
    pub answer: Secret,
}

/// The modulus of an RSA-2048 key whose exponent is 65537.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndorsementKey(#[serde(with = "hex")] pub Vec<u8>);

/// The object for which a credential is activated. Its name follows from the request's audience, so nobody can pass
/// on a challenge of their own to a machine that is answering another.
pub struct Witness(Vec<u8>);

/// A `TPM2B`: the bytes after their length.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap_or(u16::MAX).to_be_bytes(), bytes].concat()
}

impl Witness {
    /// `TPM_ALG_KEYEDHASH`.
    const KIND: [u8; 2] = [0x00, 0x08];
    const SEED: [u8; 32] = [0; 32];

    pub fn of(audience: &str) -> Self {
        Self(Sha256::digest(audience).to_vec())
    }

    /// A `TPMT_PUBLIC` of sealed data, with the attributes `userWithAuth` and `noDA`, no policy and no scheme.
    pub fn public_area(&self) -> Vec<u8> {
        let unique = Sha256::digest([&Self::SEED[..], &self.0].concat());
        [&Self::KIND[..], &SHA256, &[0x00, 0x00, 0x04, 0x40], &sized(&[]), &[0x00, 0x10], &sized(&unique)]
            .concat()
    }

    /// Its `TPMT_SENSITIVE`, which holds no secret.
    pub fn sensitive_area(&self) -> Vec<u8> {
        [&Self::KIND[..], &sized(&[]), &sized(&Self::SEED), &sized(&self.0)].concat()
    }

    fn name(&self) -> Vec<u8> {
        [&SHA256[..], &Sha256::digest(self.public_area())].concat()
    }
}

impl EndorsementKey {
    /// The SHA-256 of its SPKI. `None` if it is no such key.
    pub fn id(&self) -> Option<KeyId> {
        Some(KeyId::of(self.public().ok()?.as_der().ok()?.as_ref()))
    }

    /// `TPM2_MakeCredential`, as part 1 of the TPM's specification has it under "Credential Protection".
    pub fn protect(&self, secret: &[u8], witness: &Witness) -> Result<Credential, Unspecified> {
        let (seed, name) = (rand::random::<[u8; 32]>(), witness.name());
        let mut encrypted_seed = vec![0; MODULUS_BYTES];
        let label = Some(&b"IDENTITY\0"[..]);
        OaepPublicEncryptingKey::new(self.public()?)?.encrypt(
            &OAEP_SHA256_MGF1SHA256,
            &seed,
            &mut encrypted_seed,
            label,
        )?;

        let mut encrypted = sized(secret);
        EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &derive(&seed, "STORAGE", &name, 16))?)?
            .less_safe_encrypt(&mut encrypted, EncryptionContext::Iv128([0; 16].into()))?;
        let integrity = mac(&derive(&seed, "INTEGRITY", &[], 32), &[&encrypted, &name]);
        Ok(Credential { blob: [sized(&integrity), encrypted].concat(), seed: encrypted_seed })
    }

    fn public(&self) -> Result<PublicEncryptingKey, Unspecified> {
        let modulus = Some(&self.0[..]).filter(|it| it.len() == MODULUS_BYTES).ok_or(Unspecified)?;
        PublicKeyComponents { n: modulus, e: &[1, 0, 1][..] }.try_into()
    }
}

/// The specification's `KDFa`, for up to one block.
fn derive(seed: &[u8], label: &str, context: &[u8], bytes: u16) -> Vec<u8> {
    let bits = u32::from(bytes) * 8;
    mac(seed, &[&1_u32.to_be_bytes(), label.as_bytes(), &[0], context, &bits.to_be_bytes()])[..bytes.into()]
        .to_vec()
}

fn mac(key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), &parts.concat()).as_ref().to_vec()
}
