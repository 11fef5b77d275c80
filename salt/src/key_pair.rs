//! A minion's own key.

use rsa::pkcs1::{DecodeRsaPrivateKey, EncodeRsaPrivateKey};
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, EncodePublicKey, LineEnding};
use rsa::traits::PublicKeyParts;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::tls::Identity;
use saltward_proto::{Endorsement, KeyId, MinionId, Secret};

use crate::PlainKey;
use crate::pem::{decode_block, first_block, has_blank_line};
use crate::plain_key::check_bits;

#[derive(Clone)]
pub struct KeyPair {
    private: rsa::PrivateKey,
    public: PlainKey,
}

impl KeyPair {
    pub fn generate(bits: usize) -> Result<Self> {
        check_bits(bits).map_err(|failure| failure.of_kind(Kind::Config))?;
        Self::new(rsa::PrivateKey::new(&mut rand::rng(), bits).map_err(unusable)?)
    }

    /// Reads PKCS#1 or PKCS#8. `None` is a damaged file; an error is a valid key that cannot be enrolled.
    pub fn from_pem(pem: &str) -> Result<Option<Self>> {
        let private = match first_block(pem).and_then(decode_block) {
            Some(("RSA PRIVATE KEY", der)) => rsa::PrivateKey::from_pkcs1_der(&der).ok(),
            Some(("PRIVATE KEY", der)) => rsa::PrivateKey::from_pkcs8_der(&der).ok(),
            _ => None,
        };
        private.map(Self::new).transpose()
    }

    /// Whether Salt can load a key from exactly these bytes. [`Self::from_pem`] accepts more.
    pub fn is_loadable(pem: &[u8]) -> bool {
        std::str::from_utf8(pem).ok().and_then(first_block).is_some_and(|block| !has_blank_line(block))
    }

    fn new(private: rsa::PrivateKey) -> Result<Self> {
        check_bits(private.n().bit_width() as usize)?;
        let public = private.as_public_key().to_public_key_pem(LineEnding::LF).map_err(unusable)?;
        Ok(Self { private, public: PlainKey::parse(&public)? })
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

    pub fn public(&self) -> &PlainKey {
        &self.public
    }

    /// PKCS#1, as Salt writes it.
    pub fn private_pem(&self) -> Result<Secret> {
        Ok(self.private.to_pkcs1_pem(LineEnding::LF).map_err(unusable)?.to_string().into())
    }

    pub fn tls_identity(&self) -> Result<Identity> {
        Identity::from_pkcs8(self.private.to_pkcs8_der().map_err(unusable)?.as_bytes())
    }

    pub fn endorse(&self, id: &MinionId, successor: KeyId, pin: KeyId) -> Result<Endorsement> {
        let pkcs8 = self.private.to_pkcs8_der().map_err(unusable)?;
        let spki = self.private.as_public_key().to_public_key_der().map_err(unusable)?;
        Endorsement::sign(pkcs8.as_bytes(), spki.as_bytes(), id, successor, pin)
    }
}

fn unusable(error: impl std::fmt::Display) -> Failure {
    Kind::Failed.because("bad-key", format_args!("the minion's key cannot be used: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_identity_in_every_form() {
        let key = KeyPair::generate(2048).unwrap();
        let pkcs1 = key.private_pem().unwrap().expose().to_owned();
        let pkcs8 = key.private.to_pkcs8_pem(LineEnding::CRLF).unwrap();
        for pem in [&pkcs1, &format!("Bag Attributes\n{}\n\n", *pkcs8)] {
            assert_eq!(KeyPair::from_pem(pem).unwrap().unwrap().id(), key.id());
        }
        assert_eq!(key.tls_identity().unwrap().id(), key.id());
        assert!(KeyPair::from_pem(&pkcs1[..900]).unwrap().is_none());
    }

    #[test]
    fn a_small_key_is_refused_and_not_taken_for_damage() {
        let small = rsa::PrivateKey::new(&mut rand::rng(), 1024).unwrap();
        let failure = KeyPair::from_pem(&small.to_pkcs1_pem(LineEnding::LF).unwrap()).err().unwrap();
        assert!(failure.message.contains("1024 bits"));
    }
}
