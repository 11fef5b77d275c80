//! Mutual TLS 1.3 in which a certificate only carries a key.
//!
//! Names, issuers and dates are never looked at, so a minion needs no CA and no correct clock.
//! The handshake's signature, which proves that the peer holds the key, is always checked.

mod keyring;

use std::sync::Arc;

pub use keyring::{Keyring, derived_keys, pem_keys};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ProducesTickets;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, ServerConfig};
use rustls::{Error, PeerIncompatible, SignatureScheme};
use saltward_base::{Failure, Kind, Result};

use crate::{KeyId, Secret};

/// A private key with a self-signed certificate for it.
pub struct Identity {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
    id: KeyId,
}

impl Identity {
    /// A new key for a deployment, as PEM. It is P-256: after a crash, it signs once for each agent.
    pub fn generate_pem() -> Result<Secret> {
        Ok(rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
            .map_err(unusable)?
            .serialize_pem()
            .into())
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        Self::certify(&rcgen::KeyPair::from_pem(pem).map_err(unusable)?)
    }

    pub fn from_pkcs8(der: &[u8]) -> Result<Self> {
        Self::certify(&rcgen::KeyPair::try_from(&PrivatePkcs8KeyDer::from(der)).map_err(unusable)?)
    }

    fn certify(key: &rcgen::KeyPair) -> Result<Self> {
        let certificate =
            rcgen::CertificateParams::default().self_signed(key).map_err(unusable)?.der().clone();
        let id = key_in(&certificate).map_err(unusable)?;
        Ok(Self { certificate, key: PrivateKeyDer::try_from(key.serialize_der()).map_err(unusable)?, id })
    }

    pub fn id(&self) -> KeyId {
        self.id
    }
}

fn unusable(error: impl std::fmt::Display) -> Failure {
    Kind::Failed.because("bad-key", format_args!("the key cannot be used for TLS: {error}"))
}

pub fn key_in(certificate: &CertificateDer<'_>) -> Result<KeyId, Error> {
    let certificate =
        webpki::EndEntityCert::try_from(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(KeyId::of(&certificate.subject_public_key_info()))
}

pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = aws_lc_rs::default_provider();
    // Processors have instructions for SHA-256. The default's SHA-384 is a sixth of a resumed handshake.
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// A client that talks only to a server holding one of `pins`. A provisioner has no `identity`.
pub fn client_config(pins: &[KeyId], identity: Option<&Identity>) -> Result<ClientConfig> {
    let provider = provider();
    let verifier = Pinned { pins: pins.to_vec(), algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        Some(own) => builder
            .with_client_auth_cert(vec![own.certificate.clone()], own.key.clone_key())
            .map_err(unusable)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = pins.iter().map(keyring::hint).chain([b"http/1.1".to_vec()]).collect();
    Ok(config)
}

/// A server that lets any key in. What that key may do is decided for each request.
pub fn server_config(keyring: Arc<Keyring>, tickets: Arc<dyn ProducesTickets>) -> Result<ServerConfig> {
    let provider = provider();
    let verifier = AnyKey { algorithms: provider.signature_verification_algorithms };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])
        .map_err(unusable)?
        .with_client_cert_verifier(Arc::new(verifier))
        .with_cert_resolver(keyring);
    // With tickets the agents hold the sessions, so resuming costs the server no memory.
    config.ticketer = tickets;
    config.send_tls13_tickets = 1;
    Ok(config)
}

/// Whether a request failed because the server holds another key than the pinned one.
pub fn is_wrong_pin(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error skips the error that it wraps when asked for its source.
    let inner = match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &dyn std::error::Error),
        None => error.source(),
    };
    error.downcast_ref() == Some(&WRONG_PIN) || inner.is_some_and(is_wrong_pin)
}

const WRONG_PIN: Error = Error::InvalidCertificate(CertificateError::ApplicationVerificationFailure);

/// The methods that both verifier traits have in common.
macro_rules! verify_handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct Pinned {
    pins: Vec<KeyId>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.pins.contains(&key_in(certificate)?) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(WRONG_PIN)
        }
    }

    verify_handshake_signatures!();
}

#[derive(Debug)]
struct AnyKey {
    algorithms: WebPkiSupportedAlgorithms,
}

impl ClientCertVerifier for AnyKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        key_in(certificate).map(|_| ClientCertVerified::assertion())
    }

    verify_handshake_signatures!();
}

#[cfg(test)]
mod tests {
    use rustls::sign::{CertifiedKey, SingleCertAndKey};
    use rustls::{ClientConnection, Connection, ServerConnection};

    use super::*;

    fn identity() -> Identity {
        Identity::from_pem(Identity::generate_pem().unwrap().expose()).unwrap()
    }

    fn keyring(keys: usize) -> Arc<Keyring> {
        let (keyring, pem) = (Keyring::default(), |_| Identity::generate_pem().unwrap().expose().to_owned());
        keyring.set(&(0..keys).map(pem).collect::<String>()).unwrap();
        keyring.into()
    }

    /// Does a handshake in memory, and returns the client's key as the server sees it.
    fn handshake(client: ClientConfig, server: &Arc<Keyring>) -> Result<Option<KeyId>, Error> {
        let name = ServerName::try_from("any").unwrap();
        let mut from = Connection::from(ClientConnection::new(Arc::new(client), name)?);
        let server = server_config(server.clone(), aws_lc_rs::Ticketer::new()?).unwrap();
        let mut to = Connection::from(ServerConnection::new(Arc::new(server))?);
        for _ in 0..3 {
            let mut flight = Vec::new();
            while from.write_tls(&mut flight).unwrap() > 0 {}
            let mut unread = flight.as_slice();
            while !unread.is_empty() {
                to.read_tls(&mut unread).unwrap();
                to.process_new_packets()?;
            }
            std::mem::swap(&mut from, &mut to);
        }
        Ok(from.peer_certificates().map(|chain| key_in(&chain[0]).unwrap()))
    }

    #[test]
    fn the_server_learns_the_key_that_the_client_holds() {
        let (server, client) = (keyring(1), identity());
        assert_eq!(
            handshake(client_config(&server.pins(), Some(&client)).unwrap(), &server),
            Ok(Some(client.id))
        );
        assert_eq!(handshake(client_config(&server.pins(), None).unwrap(), &server), Ok(None));
    }

    #[test]
    fn a_server_with_two_keys_shows_each_client_the_one_that_it_pins() {
        let server = keyring(2);
        for pin in server.pins() {
            assert_eq!(handshake(client_config(&[pin], None).unwrap(), &server), Ok(None));
        }
    }

    #[test]
    fn a_server_with_another_key_is_refused() {
        let error = handshake(client_config(&[identity().id], None).unwrap(), &keyring(1)).unwrap_err();
        assert!(is_wrong_pin(&std::io::Error::other(std::io::Error::other(error))));
    }

    #[test]
    fn showing_a_certificate_without_its_key_proves_nothing() {
        let (server, victim, thief) = (keyring(1), identity(), identity());
        let key = provider().key_provider.load_private_key(thief.key).unwrap();
        let mut config = client_config(&server.pins(), None).unwrap();
        config.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(vec![victim.certificate], key)));
        assert_eq!(handshake(config, &server), Err(CertificateError::BadSignature.into()));
    }
}
