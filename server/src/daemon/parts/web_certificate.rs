//! The page's certificate, which a reload of the settings can renew.

use std::sync::{Arc, Mutex};

use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use saltward_base::{Kind, Result, lock};
use saltward_proto::tls;

#[derive(Debug, Default)]
pub struct WebCertificate(Mutex<Option<Arc<CertifiedKey>>>);

impl WebCertificate {
    /// A port that speaks TLS goes on doing so, with the last certificate that it had.
    pub fn renew(&self, new: Option<CertifiedKey>) {
        new.into_iter().for_each(|new| *lock(&self.0) = Some(new.into()));
    }

    /// `None` if there is no certificate.
    pub fn tls(self: &Arc<Self>) -> Result<Option<ServerConfig>> {
        let builder =
            ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| Kind::Failed.because("internal", error))?;
        Ok(lock(&self.0).is_some().then(|| builder.with_no_client_auth().with_cert_resolver(self.clone())))
    }
}

impl ResolvesServerCert for WebCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        lock(&self.0).clone()
    }
}
