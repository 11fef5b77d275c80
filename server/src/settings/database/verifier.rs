//! Whether a certificate is the database's.
//!
//! The web's rules are tried first. They refuse both kinds of certificate that PostgreSQL's manual makes, so
//! those are judged as libpq judges them.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, TrustAnchor,
    UnixTime,
};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, RootCertStore, SignatureScheme};
use saltward_base::{Failure, Kind, Result};
use webpki::{EndEntityCert, KeyUsage, RawPublicKeyEntity};
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::NameConstraints;
use x509_cert::{Certificate, Version};

use super::names::Names;

pub fn misconfigured(cause: impl Display, next: &str) -> Failure {
    Kind::Config
        .because("database-refuses", format_args!("the registry's database cannot be used: {cause}"))
        .next(next)
}

#[derive(Debug)]
pub struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Whether an authority in a chain may vouch only for some names.
#[derive(PartialEq, Eq)]
enum Chain {
    Free,
    Constrained,
}

impl Verifier {
    pub fn new(
        trusted: Vec<CertificateDer<'static>>,
        checks_name: bool,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted, roots, checks_name, algorithms }
    }

    fn check(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        now: UnixTime,
    ) -> Result<()> {
        let by_the_web = self.web_chain(der, intermediates, now);
        let is_named = EndEntityCert::try_from(der).and_then(|it| it.verify_is_valid_for_subject_name(host));
        if by_the_web.is_ok() && (is_named.is_ok() || !self.checks_name) {
            return Ok(());
        }
        let certificate = Certificate::from_der(der)
            .map_err(|error| refused(format_args!("cannot be read: {error}"), "Issue it again."))?;
        check_dates(&certificate, now)?;
        let body = &certificate.tbs_certificate;
        let chain = match by_the_web {
            Ok(chain) => chain,
            Err(_) if body.issuer == body.subject && self.trusted.contains(der) => Chain::Free,
            Err(_) if body.issuer == body.subject => {
                return Err(refused(
                    "is self-signed, and is not among the trusted ones",
                    "Copy it from the database's host, and name it in the URL with sslrootcert=FILE.",
                ));
            }
            Err(_) if body.version == Version::V1 && body.extensions.is_none() => {
                self.version_1_chain(&certificate, intermediates)?
            }
            Err(error) => return Err(explain(&error, &certificate)),
        };
        if !self.checks_name {
            return Ok(());
        }
        let (names, host) = (Names::of(&certificate, host), host.to_str());
        match (names.include(&host), chain) {
            (true, Chain::Free) => Ok(()),
            // Only the web's rules hold a name against the constraints.
            (true, Chain::Constrained) => Err(refused(
                format_args!("lacks {host} as a subjectAltName, which a CA with name constraints needs"),
                "Issue it again with that subjectAltName.",
            )),
            (false, _) => Err(refused(
                format_args!("is for {names}, not for {host}"),
                "Use a host name that it has, or issue it again. sslmode=verify-ca checks only its CA.",
            )),
        }
    }

    fn web_chain(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<Chain, webpki::Error> {
        let (leaf, usage) = (EndEntityCert::try_from(der)?, KeyUsage::server_auth());
        let path = leaf.verify_for_usage(
            self.algorithms.all,
            &self.roots.roots,
            intermediates,
            now,
            usage,
            None,
            None,
        )?;
        let is_free = |der: CertificateDer| {
            Certificate::from_der(&der)
                .is_ok_and(|it| it.tbs_certificate.get::<NameConstraints>() == Ok(None))
        };
        let all_free = path.intermediate_certificates().all(|it| is_free(it.der()));
        Ok(if all_free { chain_of(path.anchor()) } else { Chain::Constrained })
    }

    /// Before OpenSSL 3.2, `openssl x509 -req` makes these. They have no extensions to check.
    fn version_1_chain(&self, certificate: &Certificate, intermediates: &[CertificateDer]) -> Result<Chain> {
        let id = certificate.signature_algorithm.to_der().unwrap_or_default();
        let algorithms: Vec<_> =
            self.algorithms.all.iter().copied().filter(|it| id.ends_with(&it.signature_alg_id())).collect();
        if algorithms.is_empty() {
            return Err(weakly_signed());
        }
        let body = certificate.tbs_certificate.to_der().unwrap_or_default();
        let has_signed = |authority: &TrustAnchor| {
            let key = webpki::spki_for_anchor(authority);
            is_signed(&key, &algorithms, &body, certificate.signature.raw_bytes())
        };
        let mut sent = intermediates.iter().flat_map(webpki::anchor_from_trusted_cert);
        match self.roots.roots.iter().find(|root| has_signed(root)) {
            Some(root) => Ok(chain_of(root)),
            None if sent.any(|it| has_signed(&it)) => Err(refused(
                format_args!(
                    "is of X.509 version 1, and its own CA, {}, is not among the trusted ones",
                    certificate.tbs_certificate.issuer
                ),
                "Add that CA to the file in sslrootcert, or issue the certificate again with a subjectAltName.",
            )),
            None => Err(unknown_authority(certificate)),
        }
    }
}

fn chain_of(root: &TrustAnchor) -> Chain {
    if root.name_constraints.is_some() { Chain::Constrained } else { Chain::Free }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<()> {
    let validity = certificate.tbs_certificate.validity;
    if now.as_secs() >= validity.not_after.to_unix_duration().as_secs() {
        return Err(refused(format_args!("expired at {}", validity.not_after), "Renew it."));
    }
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        let fault = format_args!("is not valid before {}", validity.not_before);
        return Err(refused(fault, "Check this host's clock."));
    }
    Ok(())
}

/// The certificate's own dates are known to be good.
fn explain(error: &webpki::Error, certificate: &Certificate) -> Failure {
    use webpki::Error::*;
    match error {
        UnknownIssuer
        | InvalidSignatureForPublicKey
        | UnsupportedSignatureAlgorithmForPublicKeyContext(_) => unknown_authority(certificate),
        CertExpired { .. } | CertNotValidYet { .. } | InvalidCertValidity => {
            refused("comes from an intermediate CA that has expired or is not valid yet", "Renew that CA.")
        }
        CaUsedAsEndEntity => refused(
            "is marked as a CA, and is not self-signed",
            "Issue it again with basicConstraints=CA:FALSE.",
        ),
        RequiredEkuNotFoundContext(_) => {
            refused("is not meant for a server", "Issue it again with extendedKeyUsage=serverAuth.")
        }
        UnsupportedSignatureAlgorithmContext(_) => weakly_signed(),
        other => refused(format_args!("is not valid: {other}"), "Check it with openssl verify."),
    }
}

fn unknown_authority(certificate: &Certificate) -> Failure {
    refused(
        format_args!("is from {}, which is not a trusted CA", certificate.tbs_certificate.issuer),
        "Name the file of that CA in the URL with sslrootcert=FILE.",
    )
}

fn weakly_signed() -> Failure {
    refused("is signed with an algorithm that is not supported", "Issue it again with SHA-256.")
}

fn refused(fault: impl Display, next: &str) -> Failure {
    misconfigured(format_args!("its certificate {fault}"), next)
}

/// Unlike rustls, this reads a certificate of any version.
pub fn public_key(der: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let anchor = webpki::anchor_from_trusted_cert(der).map_err(|_| CertificateError::BadEncoding)?;
    Ok(webpki::spki_for_anchor(&anchor))
}

fn is_signed(
    key: &SubjectPublicKeyInfoDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.iter().any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        host: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check(certificate, intermediates, host, now)
            .map(|()| ServerCertVerified::assertion())
            .map_err(|failure| CertificateError::Other(OtherError(Arc::new(failure))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (key, mut schemes) = (public_key(certificate)?, self.algorithms.mapping.iter());
        schemes
            .find(|(scheme, _)| *scheme == signed.scheme)
            .filter(|(_, algorithms)| is_signed(&key, algorithms, message, signed.signature()))
            .map(|_| HandshakeSignatureValid::assertion())
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
