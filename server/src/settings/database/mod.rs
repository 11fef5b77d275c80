//! The `database` setting: where PostgreSQL is, and how to know it.

mod names;
mod tls;
mod verifier;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use saltward_base::Result;
use serde::Deserialize;
use tls::Tls;
pub use tls::explain as explain_tls;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
pub use verifier::misconfigured;

/// For each host in the URL.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// It may hold a password, so neither it nor any error about it is ever printed whole.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Database {
    config: Box<Config>,
    tls: Option<Box<Tls>>,
}

impl FromStr for Database {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (base, query) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err("a database is named by a URL such as postgres://saltward@db.example/saltward".into());
        }
        // The client library knows none of the options that are taken out here.
        let (mut mode, mut others) = (None, Vec::new());
        let (mut ca_file, mut certificate, mut key) = (None, None, None);
        for option in query.split('&') {
            match url::form_urlencoded::parse(option.as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value),
                Some((name, value)) if name == "sslrootcert" => ca_file = Some(PathBuf::from(&*value)),
                Some((name, value)) if name == "sslcert" => certificate = Some(PathBuf::from(&*value)),
                Some((name, value)) if name == "sslkey" => key = Some(PathBuf::from(&*value)),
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
        let ca_file = ca_file.filter(|path| path.as_os_str() != "system");
        config.ssl_mode(match mode.as_deref() {
            None if is_local => SslMode::Disable,
            // Anyone can get a certificate from one of the system's authorities.
            Some("verify-ca") if ca_file.is_none() => {
                return Err("sslmode=verify-ca needs sslrootcert=FILE".into());
            }
            None | Some("verify-full" | "verify-ca" | "require") => SslMode::Require,
            Some("disable") => SslMode::Disable,
            Some(_) => {
                return Err("sslmode is verify-full, which is the default, verify-ca or disable".into());
            }
        });
        config.connect_timeout(CONNECT_TIMEOUT).keepalives_idle(Duration::from_secs(10));
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if certificate.is_some() != key.is_some() {
            return Err("a client certificate needs both sslcert and sslkey".into());
        }
        let checks_name = mode.as_deref() != Some("verify-ca");
        let tls = Tls { ca_file, checks_name, identity_files: certificate.zip(key) };
        let tls = (config.get_ssl_mode() != SslMode::Disable).then(|| tls.into());
        Ok(Self { config: config.into(), tls })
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

    pub fn config(&self) -> Config {
        let mut config = Config::clone(&self.config);
        if let Some(password) = std::env::var("PGPASSWORD").ok().filter(|_| !self.has_password()) {
            config.password(password);
        }
        config
    }

    pub fn tls(&self) -> Result<MakeRustlsConnect> {
        tls::connector(self.tls.as_deref())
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
