//! TLS to PostgreSQL: the files that the URL names, and why a handshake failed.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig};
use saltward_base::{Failure, Kind, Result, text};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verifier::{Verifier, misconfigured, public_key};

/// Whoever can pose as the database can let any key in, so its certificate is always checked.
#[derive(Clone, PartialEq, Eq)]
pub struct Tls {
    /// `None` for the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub checks_name: bool,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

/// With no `tls` it trusts nobody, and reads no file.
pub fn connector(tls: Option<&Tls>) -> Result<MakeRustlsConnect> {
    let provider = saltward_proto::tls::provider();
    let trusted = match tls.map(|tls| &tls.ca_file) {
        Some(Some(path)) => certificates("sslrootcert", path)?,
        Some(None) => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let checks_name = tls.is_none_or(|tls| tls.checks_name);
    let verifier = Verifier::new(trusted, checks_name, provider.signature_verification_algorithms);
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| Kind::Failed.because("internal", error))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(MakeRustlsConnect::new(match tls.and_then(|tls| tls.identity_files.as_ref()) {
        Some((certificate, key)) => {
            let identity = SingleCertAndKey::from(identity(certificate, key, &provider)?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
        None => builder.with_no_client_auth(),
    }))
}

/// rustls would compare the two itself, but only for a certificate of version 3.
fn identity(certificate: &Path, key_file: &Path, provider: &CryptoProvider) -> Result<CertifiedKey> {
    let chain = certificates("sslcert", certificate)?;
    let key = PrivateKeyDer::from_pem_slice(read("sslkey", key_file)?.as_bytes())
        .map_err(|_| unusable("sslkey", key_file, "holds no PEM key without a passphrase"))?;
    let key = (provider.key_provider.load_private_key(key))
        .map_err(|_| unusable("sslkey", key_file, "holds a key that is too short or of an unknown kind"))?;
    if key.public_key() != chain.first().and_then(|first| public_key(first).ok()) {
        return Err(unusable(
            "sslkey",
            key_file,
            format_args!("is not the key of {}", certificate.display()),
        ));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(read(option, path)?.as_bytes()).flatten().collect();
    if found.is_empty() { Err(unusable(option, path, "holds no PEM certificate")) } else { Ok(found) }
}

fn read(option: &str, path: &Path) -> Result<String> {
    text::read(path)?.ok_or_else(|| unusable(option, path, "does not exist"))
}

fn unusable(option: &str, path: &Path, fault: impl fmt::Display) -> Failure {
    Kind::Config
        .because(
            "bad-config",
            format_args!("the database's {option} cannot be used: {} {fault}", path.display()),
        )
        .next(format_args!("Name a PEM file in the URL: {option}=FILE"))
}

/// `None` if TLS is not the cause.
pub fn explain(error: &tokio_postgres::Error) -> Option<Failure> {
    use AlertDescription::*;
    let source = error.source()?;
    // The client library has no type for this.
    if source.to_string() == "server does not support TLS" {
        return Some(misconfigured(
            "it offers no TLS",
            "Set ssl = on in PostgreSQL. If nobody else can reach the network, put sslmode=disable in the URL.",
        ));
    }
    match source.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(CertificateError::Other(other)) => other.0.downcast_ref().cloned(),
        rustls::Error::AlertReceived(UnknownCA | DecryptError) => Some(misconfigured(
            "it does not trust the CA of saltward's client certificate",
            "Name a certificate in sslcert that is from a CA in PostgreSQL's ssl_ca_file.",
        )),
        rustls::Error::AlertReceived(CertificateExpired) => {
            Some(misconfigured("saltward's client certificate has expired", "Renew the one in sslcert."))
        }
        rustls::Error::AlertReceived(
            alert @ (BadCertificate | UnsupportedCertificate | CertificateRevoked | CertificateUnknown),
        ) => Some(misconfigured(
            format_args!("it refuses saltward's client certificate: {alert:?}"),
            "PostgreSQL's log says why.",
        )),
        _ => None,
    }
}
