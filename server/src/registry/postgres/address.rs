//! The `database` setting: where PostgreSQL is, and how to know it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use saltward_base::{Kind, Result};
use serde::Deserialize;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

/// For each host in the URL.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// It may hold a password, so neither it nor any error about it is ever printed whole.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Database {
    config: Box<Config>,
    ca_file: Option<PathBuf>,
}

impl FromStr for Database {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (base, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err("a database is named by a URL such as postgres://saltward@db.example/saltward".into());
        }
        // The client library knows neither of the two options that are taken out here.
        let (mut mode, mut ca_file, mut others) = (None, None, Vec::new());
        for option in query.split('&') {
            match url::form_urlencoded::parse(option.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => ca_file = Some(PathBuf::from(&*value)),
                Some(_) => others.push(option),
                None => {}
            }
        }
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|error| {
            format!("the database's URL cannot be read: {}", saltward_base::Failure::root_cause(&error))
        })?;
        if config.get_hosts().is_empty() {
            return Err("the database's URL names no host".into());
        }
        let is_local = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(match mode.as_deref() {
            None if is_local => SslMode::Disable,
            None | Some("verify-full" | "require") => SslMode::Require,
            Some("disable") => SslMode::Disable,
            Some(_) => return Err("sslmode is verify-full, which is the default, or disable".into()),
        });
        config.connect_timeout(CONNECT_TIMEOUT).keepalives_idle(Duration::from_secs(10));
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        Ok(Self { config: config.into(), ca_file: ca_file.filter(|path| path.as_os_str() != "system") })
    }
}

impl TryFrom<String> for Database {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Database(…)")
    }
}

impl Database {
    pub fn has_password(&self) -> bool {
        self.config.get_password().is_some()
    }

    pub(super) fn config(&self) -> Config {
        let mut config = Config::clone(&self.config);
        if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| !self.has_password()) {
            config.password(password);
        }
        config
    }

    /// Whoever can pose as the database can let any key in, so its certificate is always checked.
    pub(super) fn tls(&self) -> Result<MakeRustlsConnect> {
        let unusable = |cause: &dyn fmt::Display| {
            Kind::Config
                .because("bad-config", format_args!("the database's CA cannot be used: {cause}"))
                .next("Name a PEM file in the URL: ?sslrootcert=FILE")
        };
        let certificates = match &self.ca_file {
            Some(path) => {
                let pem = saltward_base::text::read(path)?.unwrap_or_default();
                let found: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
                if found.is_empty() {
                    return Err(unusable(&format_args!("there is no certificate in {}", path.display())));
                }
                found
            }
            None if self.config.get_ssl_mode() == SslMode::Disable => Vec::new(),
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        let builder = ClientConfig::builder_with_provider(saltward_proto::tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(&error))?;
        Ok(MakeRustlsConnect::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_the_default_except_on_a_unix_socket() {
        let mode = |url: &str| url.parse::<Database>().unwrap().config.get_ssl_mode();
        assert_eq!(mode("postgres://u@db/d?sslrootcert=/ca.pem&port=1"), SslMode::Require);
        assert_eq!(mode("postgres://u@db/d?sslmode=disable"), SslMode::Disable);
        assert_eq!(mode("postgres:///d?host=/run/postgresql"), SslMode::Disable);
    }

    #[test]
    fn a_mistake_is_named_without_the_password() {
        for url in
            ["mysql://u:hunter2@db", "postgres://u:hunter2@db?sslmode=prefer", "postgres://u:hunter2@db:x"]
        {
            assert!(!url.parse::<Database>().unwrap_err().contains("hunter2"));
        }
    }
}
