//! A server's TLS keys. Each client is shown one that it pins, so a TLS key rotation locks no client out.

use std::sync::{Arc, PoisonError, RwLock};

use aws_lc_rs::hmac;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use saltward_base::Result;

use super::{Identity, provider, unusable};
use crate::{KeyId, Secret};

/// The newest first.
#[derive(Debug, Default)]
pub struct Keyring(RwLock<Vec<(KeyId, Arc<CertifiedKey>)>>);

/// How a client names a pin in its hello: as an application protocol, which is never negotiated.
pub(super) fn hint(pin: &KeyId) -> Vec<u8> {
    format!("saltward-{}", hex::encode(&pin.as_bytes()[..8])).into_bytes()
}

/// The PEM blocks in `text`.
pub fn pem_keys(text: &str) -> impl Iterator<Item = String> {
    text.split("-----BEGIN").skip(1).map(|rest| format!("-----BEGIN{}", rest.trim_end()))
}

/// For each of a server's TLS keys, the oldest first, one from which any server that has it derives the same secrets.
pub fn derived_keys(identity_pem: &Secret) -> impl Iterator<Item = hmac::Key> {
    let key =
        |pem: String| hmac::Key::new(hmac::HMAC_SHA256, String::from_iter(pem.split_whitespace()).as_bytes());
    pem_keys(identity_pem.expose()).map(key)
}

impl Keyring {
    /// Takes the keys in `pem`, which has the newest last.
    pub fn set(&self, pem: &str) -> Result<()> {
        let mut keys = Vec::new();
        for block in pem_keys(pem) {
            let Identity { certificate, key, id } = Identity::from_pem(&block)?;
            keys.insert(
                0,
                (id, CertifiedKey::from_der(vec![certificate], key, &provider()).map_err(unusable)?.into()),
            );
        }
        if keys.is_empty() {
            return Err(unusable("there is none"));
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
        Ok(())
    }

    pub fn pins(&self) -> Vec<KeyId> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).iter().map(|(pin, _)| *pin).collect()
    }
}

impl ResolvesServerCert for Keyring {
    /// A client that names no pin, such as curl, gets the oldest, which every script that is in use pins.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let keys = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let is_named = |pin| hello.alpn().into_iter().flatten().any(|name| name == hint(pin));
        keys.iter().find(|(pin, _)| is_named(pin)).or(keys.last()).map(|(_, key)| key.clone())
    }
}
