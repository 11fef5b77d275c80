//! A minion's own key.

use aws_lc_rs::signature::{
    Ed25519KeyPair, ML_DSA_44_SIGNING, ML_DSA_65_SIGNING, ML_DSA_87_SIGNING, PqdsaKeyPair,
};
use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use rsa::pkcs8::der::Decode;
use rsa::pkcs8::{
    DecodePrivateKey, EncodePrivateKey, EncodePublicKey, LineEnding, PrivateKeyInfoRef, SecretDocument,
};
use rsa::traits::PublicKeyParts;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::tls::Identity;
use saltward_proto::{Endorsement, KeyId, MinionId, Secret};

use crate::key_text::plain_key_in;
use crate::pem::{decode_block, first_block, has_blank_line};
use crate::plain_key::check_bits;
use crate::{KeyKind, PlainKey};

#[derive(Clone)]
pub struct KeyPair {
    kind: KeyKind,
    pkcs8: SecretDocument,
    /// In the form that Salt writes.
    pem: Secret,
    public: PlainKey,
}

impl KeyPair {
    /// A new RSA key.
    pub fn generate(bits: usize) -> Result<Self> {
        check_bits(bits).map_err(|failure| failure.of_kind(Kind::Config))?;
        Self::from_rsa(&rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(unusable)?)
    }

    /// As in Salt, `bits` counts only for RSA.
    pub fn generate_kind(kind: KeyKind, bits: usize) -> Result<Self> {
        let ml_dsa = |algorithm| PqdsaKeyPair::generate(algorithm)?.to_pkcs8v1();
        let pkcs8 = match kind {
            KeyKind::Rsa => return Self::generate(bits),
            KeyKind::Ed25519 => Ed25519KeyPair::generate().and_then(|key| key.to_pkcs8v1()),
            KeyKind::MlDsa44 => ml_dsa(&ML_DSA_44_SIGNING),
            KeyKind::MlDsa65 => ml_dsa(&ML_DSA_65_SIGNING),
            KeyKind::MlDsa87 => ml_dsa(&ML_DSA_87_SIGNING),
        };
        Self::from_pkcs8(kind, pkcs8.map_err(unusable)?.as_ref())
    }

    /// Reads PKCS#1 or PKCS#8. `None` is a damaged file; an error is a valid key that cannot be enrolled.
    pub fn from_pem(pem: &str) -> Result<Option<Self>> {
        let rsa = match first_block(pem).and_then(decode_block) {
            Some(("RSA PRIVATE KEY", der)) => rsa::PrivateKey::from_pkcs1_der(&der).ok(),
            Some(("PRIVATE KEY", der)) => {
                let Ok(info) = PrivateKeyInfoRef::from_der(&der) else { return Ok(None) };
                match KeyKind::with_oid(info.algorithm.oid) {
                    Some(KeyKind::Rsa) => rsa::PrivateKey::from_pkcs8_der(&der).ok(),
                    Some(kind) => return Self::from_pkcs8(kind, &der).map(Some),
                    None => return Err(unknown_kind(info.algorithm.oid)),
                }
            }
            _ => None,
        };
        rsa.as_ref().map(Self::from_rsa).transpose()
    }

    /// Whether Salt can load a key from exactly these bytes. [`Self::from_pem`] accepts more.
    pub fn is_loadable(pem: &[u8]) -> bool {
        std::str::from_utf8(pem).ok().and_then(first_block).is_some_and(|block| !has_blank_line(block))
    }

    fn from_rsa(private: &rsa::PrivateKey) -> Result<Self> {
        check_bits(private.n().bit_width() as usize)?;
        let public = private.as_public_key().to_public_key_pem(LineEnding::LF).map_err(unusable)?;
        Ok(Self {
            kind: KeyKind::Rsa,
            pkcs8: private.to_pkcs8_der().map_err(unusable)?,
            pem: private.to_pkcs1_pem(LineEnding::LF).map_err(unusable)?.to_string().into(),
            public: PlainKey::parse(&public)?,
        })
    }

    /// For the kinds other than RSA.
    fn from_pkcs8(kind: KeyKind, der: &[u8]) -> Result<Self> {
        let key = rcgen::KeyPair::try_from(der).map_err(unusable)?;
        Ok(Self {
            kind,
            pkcs8: SecretDocument::try_from(der).map_err(unusable)?,
            pem: key.serialize_pem().into(),
            public: PlainKey::parse(&key.public_key_pem())?,
        })
    }

    /// Keeps `text` as the public half if it is this key and is plain, since the master compares text.
    #[must_use]
    pub fn written_as(self, text: &str) -> Self {
        match PlainKey::parse(text) {
            Ok(public) if public.id() == self.id() => Self { public, ..self },
            _ => self,
        }
    }

    pub fn id(&self) -> KeyId {
        self.public.id()
    }

    pub fn kind(&self) -> KeyKind {
        self.kind
    }

    pub fn public(&self) -> &PlainKey {
        &self.public
    }

    /// As Salt writes it: PKCS#1 for RSA, and otherwise PKCS#8.
    pub fn private_pem(&self) -> Result<Secret> {
        Ok(self.pem.clone())
    }

    pub fn tls_identity(&self) -> Result<Identity> {
        Identity::from_pkcs8(self.pkcs8.as_bytes())
    }

    pub fn endorse(&self, id: &MinionId, successor: KeyId, pin: KeyId) -> Result<Endorsement> {
        let spki =
            plain_key_in(self.public.as_str()).ok_or_else(|| unusable("its public half is damaged"))?;
        Endorsement::sign(self.pkcs8.as_bytes(), &spki, id, successor, pin)
    }
}

fn unusable(error: impl std::fmt::Display) -> Failure {
    Kind::Failed.because("bad-key", format_args!("the minion's key cannot be used: {error}"))
}

fn unknown_kind(oid: impl std::fmt::Display) -> Failure {
    Kind::Config
        .because(
            "unknown-key-kind",
            format_args!("minion.pem holds a kind of key that this agent cannot use (algorithm {oid}), so it is left alone"),
        )
        .next("If Salt signs in with that key, upgrade saltward-agent. If not, move minion.pem away.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_identity_in_every_form() {
        for kind in KeyKind::ALL {
            let key = KeyPair::generate_kind(kind, 2048).unwrap();
            let usual = key.private_pem().unwrap().expose().to_owned();
            let pkcs8 = key.pkcs8.to_pem("PRIVATE KEY", LineEnding::CRLF).unwrap();
            for pem in [&usual, &format!("Bag Attributes\n{}\n\n", *pkcs8)] {
                let read = KeyPair::from_pem(pem).unwrap().unwrap();
                assert_eq!(read.id(), key.id());
                assert_eq!(read.kind(), kind);
                assert_eq!(read.private_pem().unwrap().expose(), usual);
            }
            assert_eq!(key.public().kind(), Some(kind));
            assert_eq!(key.tls_identity().unwrap().id(), key.id());
            assert!(KeyPair::from_pem(&usual[..usual.len() / 2]).unwrap().is_none());
        }
    }

    #[test]
    fn each_kind_of_key_can_endorse_its_successor() {
        let id = "web1".parse().unwrap();
        let [successor, pin] = [b"s", b"p"].map(|bytes| KeyId::of(bytes));
        for kind in KeyKind::ALL {
            let key = KeyPair::generate_kind(kind, 2048).unwrap();
            let endorsement = key.endorse(&id, successor, pin).unwrap();
            assert_eq!(endorsement.signer(&id, successor, &[pin]), Some(key.id()));
            assert_eq!(endorsement.signer(&id, pin, &[pin]), None);
        }
    }

    #[test]
    fn a_small_key_is_refused_and_not_taken_for_damage() {
        let small = rsa::PrivateKey::new(&mut rand::rng(), 1024).unwrap();
        let failure = KeyPair::from_pem(&small.to_pkcs1_pem(LineEnding::LF).unwrap()).err().unwrap();
        assert!(failure.message.contains("1024 bits"));
    }

    #[test]
    fn a_key_of_an_unknown_kind_is_refused_and_not_taken_for_damage() {
        let p256 = Identity::generate_pem().unwrap();
        assert_eq!(KeyPair::from_pem(p256.expose()).err().unwrap().code, "unknown-key-kind");
    }
}
