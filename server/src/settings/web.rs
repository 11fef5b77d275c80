//! Where the page is, and its certificate.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{Address, tls};

use super::Settings;
use super::origin::Origin;

impl Settings {
    pub(super) fn check_web(&self) -> Result<()> {
        match (self.web_listen, &self.web_cert_file, &self.web_key_file) {
            (_, Some(_), None) | (_, None, Some(_)) => {
                Err(unfit("web-cert-file and web-key-file go together"))
            }
            (Some(listen), None, None) if !listen.ip().is_loopback() => Err(unfit(format_args!(
                "web-listen is {listen}, and only on loopback can the page do without TLS"
            ))),
            _ => Ok(()),
        }
    }

    /// As a browser reaches the page that listens at `listen`, on the host that agents know as `own`.
    pub fn web_origin(&self, listen: SocketAddr, own: Option<&Address>) -> String {
        let scheme = if self.web_cert_file.is_some() { "https" } else { "http" };
        match (&self.web_url, own.map(Address::host).filter(|_| !listen.ip().is_loopback())) {
            (Some(Origin(origin)), _) => origin.clone(),
            (None, Some(host)) if host.contains(':') => format!("{scheme}://[{host}]:{}", listen.port()),
            (None, Some(host)) => format!("{scheme}://{host}:{}", listen.port()),
            (None, None) => format!("{scheme}://{listen}"),
        }
    }

    pub fn web_certificate(&self) -> Result<Option<CertifiedKey>> {
        let files = self.web_cert_file.as_ref().zip(self.web_key_file.as_ref());
        let Some((chain_file, key_file)) = files.filter(|_| self.web_listen.is_some()) else {
            return Ok(None);
        };
        let lacks = |file: &Path, what| unfit(format_args!("{} holds no {what} in PEM form", file.display()));
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(chain_file)?.as_bytes()).collect();
        let chain = chain.ok().filter(|it| !it.is_empty()).ok_or_else(|| lacks(chain_file, "certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes())
            .map_err(|_| lacks(key_file, "unencrypted key"))?;
        let mismatch =
            |error| unfit(format_args!("web-key-file and web-cert-file cannot be used together: {error}"));
        CertifiedKey::from_der(chain, key, &tls::provider()).map(Some).map_err(mismatch)
    }
}

fn read(file: &Path) -> Result<String> {
    let text = text::read(file).map_err(|failure| failure.of_kind(Kind::Config))?;
    text.ok_or_else(|| unfit(format_args!("{} does not exist", file.display())))
}

fn unfit(cause: impl Display) -> Failure {
    let next =
        "Name the page's certificate and key in web-cert-file and web-key-file, or use neither on 127.0.0.1.";
    Kind::Config.because("bad-config", cause).next(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(toml: &str) -> Result<Settings> {
        let settings: Settings = saltward_base::settings::parse(toml, Path::new("server.toml"))?;
        settings.check_web().map(|()| settings)
    }

    #[test]
    fn only_loopback_does_without_a_certificate_and_the_link_names_what_a_browser_can_reach() {
        const TLS: &str = "web-cert-file = 'c'\nweb-key-file = 'k'";
        for (listen, more, origin) in [
            ("127.0.0.1:4509", "", Some("http://127.0.0.1:4509")),
            ("[::1]:4509", "", Some("http://[::1]:4509")),
            ("0.0.0.0:4509", "", None),
            ("0.0.0.0:4509", "web-cert-file = 'c'", None),
            ("0.0.0.0:4509", TLS, Some("https://salt:4509")),
            ("127.0.0.1:4509", "web-url = 'https://Keys.example.com/'", Some("https://keys.example.com")),
            ("127.0.0.1:4509", "web-url = 'https://example.com/keys'", None),
            ("127.0.0.1:4509", "web-url = 'keys.example.com'", None),
        ] {
            let settings = parse(&format!("web-listen = '{listen}'\n{more}")).ok();
            let found =
                settings.map(|it| it.web_origin(listen.parse().unwrap(), "salt".parse().ok().as_ref()));
            assert_eq!(found.as_deref(), origin, "{listen} {more}");
        }
    }
}
