//! Consul's address and saltward's credentials: from the settings, or else from Consul's usual variables.

use std::path::{Path, PathBuf};

use reqwest::Url;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::Secret;

use crate::Settings;
use crate::errand::reading;

#[derive(Debug)]
pub(crate) struct Endpoint {
    pub url: Url,
    pub ca_file: Option<PathBuf>,
    /// A certificate and its key, for a Consul with `verify_incoming`.
    pub identity_files: Option<(PathBuf, PathBuf)>,
    pub credential: Credential,
}

/// Where saltward's own token comes from.
#[derive(Clone, Debug)]
pub(crate) enum Credential {
    File { path: PathBuf, if_blank: Option<Secret> },
    Variable(Secret),
    Missing,
}

impl Endpoint {
    pub fn of(settings: &Settings) -> Result<Self> {
        Self::resolve(settings, |name| std::env::var(name).ok())
    }

    /// What setting up TLS may read, for people.
    pub fn tls_files(&self) -> String {
        let authorities = self.ca_file.as_ref().map(|path| path.display().to_string());
        let authorities = authorities.unwrap_or_else(|| "the system's certificates".into());
        match &self.identity_files {
            Some((certificate, key)) => {
                format!("{authorities}, {} or {}", certificate.display(), key.display())
            }
            None => authorities,
        }
    }

    fn resolve(settings: &Settings, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| environment(name).filter(|value| !value.trim().is_empty());
        let file =
            |setting: &Option<PathBuf>, name| setting.clone().or_else(|| variable(name).map(Into::into));

        let wants_tls = variable("CONSUL_HTTP_SSL")
            .is_some_and(|value| matches!(value.trim().to_lowercase().as_str(), "1" | "t" | "true"));
        let address = match (&settings.address, variable("CONSUL_HTTP_ADDR")) {
            (Some(address), _) => address.clone(),
            // As in Consul's own client, asking for TLS outweighs the variable's scheme.
            (None, Some(address)) if wants_tls => address.replacen("http://", "https://", 1),
            (None, Some(address)) => address,
            (None, None) => {
                return Err(bad_config("Consul's address is not set")
                    .next("Set address under [consul], or CONSUL_HTTP_ADDR."));
            }
        };
        let identity_files = match (
            file(&settings.cert_file, "CONSUL_CLIENT_CERT"),
            file(&settings.key_file, "CONSUL_CLIENT_KEY"),
        ) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => {
                return Err(bad_config(
                    "a client certificate for Consul needs its key, and a key its certificate",
                )
                .next("Set both cert-file and key-file under [consul], or neither."));
            }
        };
        let token = variable("CONSUL_HTTP_TOKEN").map(Secret::from);
        let credential = match (&settings.token_file, variable("CONSUL_HTTP_TOKEN_FILE")) {
            (Some(path), _) => Credential::File { path: path.clone(), if_blank: None },
            // As in Consul's own client.
            (None, Some(path)) => Credential::File { path: path.into(), if_blank: token },
            (None, None) => token.map_or(Credential::Missing, Credential::Variable),
        };
        Ok(Self {
            url: parse_address(address.trim(), wants_tls)?,
            ca_file: file(&settings.ca_file, "CONSUL_CACERT"),
            identity_files,
            credential,
        })
    }
}

fn parse_address(address: &str, wants_tls: bool) -> Result<Url> {
    let scheme = match (address.contains("://"), wants_tls) {
        (true, _) => "",
        (false, true) => "https://",
        (false, false) => "http://",
    };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.query().is_none() && !url.authority().contains('@')
    };
    // It is not quoted, because it may hold a password or a token.
    Url::parse(&format!("{scheme}{address}")).ok().filter(is_plain).ok_or_else(|| {
        bad_config("Consul's address is not a plain http or https address")
            .next("Write it like https://consul.example.com:8501, with no user name and no query.")
    })
}

impl Credential {
    /// A file is read each time, so that a renewed token needs no restart.
    pub async fn read(&self) -> Result<Secret> {
        let variable = |secret: &Secret| (secret.expose().to_owned(), "CONSUL_HTTP_TOKEN".to_owned());
        let (text, source) = match self {
            Self::File { path, .. } if crate::token::is_uuid(path.as_os_str().as_encoded_bytes()) => {
                return Err(bad_config(
                    "the name of the Consul token's file looks like a token, so it is not repeated here",
                )
                .next("Put the token in a file, and name that."));
            }
            Self::File { path, if_blank } => {
                let (name, path) = (path.display().to_string(), path.clone());
                let text = reading(name.clone(), move || read_file(&path)).await?;
                if_blank.as_ref().filter(|_| text.trim().is_empty()).map_or((text, name), variable)
            }
            Self::Variable(secret) => variable(secret),
            Self::Missing => {
                return Err(bad_config("saltward has no Consul token of its own")
                    .next("Set token-file under [consul], or CONSUL_HTTP_TOKEN."));
            }
        };
        match text::only_word(&text) {
            Some(token) => Ok(token.to_owned().into()),
            _ => Err(bad_config(format_args!("{source} does not hold exactly one Consul token"))
                .next("Put the token's SecretID there, and nothing else.")),
        }
    }
}

/// Consul answers a request with an empty token in the name of its agent's default token.
pub(crate) fn could_be_secret(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(crate) fn read_file(path: &Path) -> Result<String> {
    text::read(path).map_err(|failure| failure.of_kind(Kind::Config))?.ok_or_else(|| {
        bad_config(format_args!("{} does not exist", path.display()))
            .next("Check the paths under [consul], and the CONSUL_ variables.")
    })
}

pub(crate) fn bad_config(cause: impl std::fmt::Display) -> Failure {
    Kind::Config.because("bad-config", cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(settings: &Settings, variables: &[(&str, &str)]) -> Result<Endpoint> {
        Endpoint::resolve(settings, |name| {
            variables.iter().find(|(set, _)| *set == name).map(|(_, value)| (*value).to_owned())
        })
    }

    #[test]
    fn there_is_no_default_address() {
        let failure = resolve(&Settings::default(), &[("CONSUL_HTTP_ADDR", " ")]).unwrap_err();
        assert_eq!((failure.kind, failure.message.as_str()), (Kind::Config, "Consul's address is not set"));
    }

    #[test]
    fn the_variables_mean_what_they_mean_to_consul() {
        for (address, ssl, url) in [
            ("consul:8500", "", "http://consul:8500/"),
            ("consul:8501", "TRUE", "https://consul:8501/"),
            ("http://consul:8501", "1", "https://consul:8501/"),
            ("https://[::1]:8501/under/", "false", "https://[::1]:8501/under/"),
        ] {
            let variables = [("CONSUL_HTTP_ADDR", address), ("CONSUL_HTTP_SSL", ssl)];
            assert_eq!(resolve(&Settings::default(), &variables).unwrap().url.as_str(), url);
        }
    }

    #[test]
    fn an_address_that_holds_a_secret_is_refused_and_not_quoted() {
        for address in ["https://me:hunter2@consul", "consul:8500/?token=hunter2", "unix:///hunter2"] {
            let failure = resolve(&Settings::default(), &[("CONSUL_HTTP_ADDR", address)]).unwrap_err();
            assert!(!failure.to_string().contains("hunter2"), "{failure}");
        }
    }

    #[tokio::test]
    async fn a_token_file_outweighs_the_variable_and_is_read_as_people_save_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = Settings {
            address: Some("consul".into()),
            token_file: Some(file.path().into()),
            ..Settings::default()
        };
        let credential = resolve(&settings, &[("CONSUL_HTTP_TOKEN", "other")]).unwrap().credential;
        for saved in ["abc", "\u{feff}abc\r\n", "# saltward\n\n  \"abc\" \n"] {
            std::fs::write(&file, saved).unwrap();
            assert_eq!(credential.read().await.unwrap().expose(), "abc");
        }
        for saved in ["", "\"\"", "abc\nabd", "SecretID: abc"] {
            std::fs::write(&file, saved).unwrap();
            assert!(credential.read().await.unwrap_err().message.ends_with("exactly one Consul token"));
        }
    }
}
