//! The options of a minion that decide whether, and where, it can sign in.

use saltward_base::{Failure, Kind, Result};
use serde::{Deserialize, Serialize};

use super::crypto::CryptoOptions;
use super::options::{Options, is_looked_up, unusable};
use super::yaml::Value;

pub(super) const USUAL_PORT: u16 = 4506;

const MASTER_TYPES: [&str; 5] = ["str", "failover", "distributed", "func", "disable"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MasterAddress {
    pub host: String,
    pub port: u16,
}

impl MasterAddress {
    fn parse(text: &str, usual_port: u16) -> Self {
        let with_port = text.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
        let (host, port) =
            with_port.and_then(|(host, port)| Some((host, port.parse().ok()?))).unwrap_or((text, usual_port));
        Self { host: host.trim().trim_matches(['[', ']']).to_owned(), port }
    }

    /// `None` if only Salt can work them out.
    pub(super) fn list(options: &Options, name: &str, port_names: &[&str]) -> Option<Vec<Self>> {
        let port_name = port_names.iter().find(|name| options.has(name));
        let port = port_name.map_or(Ok(None), |name| options.number(name)).ok()?.unwrap_or(USUAL_PORT);
        let hosts = options.patterns(name).ok()?.unwrap_or_else(|| vec!["salt".into()]);
        hosts.iter().map(|host| (!is_looked_up(host)).then(|| Self::parse(host, port))).collect()
    }
}

impl std::fmt::Display for MasterAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} port {}", self.host, self.port)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MasterFinger {
    Unset,
    /// Salt compares it letter for letter.
    Is(String),
    /// Salt looks it up when it starts.
    Unknown,
}

/// Each `Option` is `None` where only Salt can work the value out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignInOptions {
    pub masters: Option<Vec<MasterAddress>>,
    /// A `master_type` that no tested release of Salt has. It may be mistyped, or from a later release.
    pub unknown_master_type: Option<String>,
    pub master_finger: MasterFinger,
    /// `verify_master_pubkey_sign`.
    pub verifies_signature: Option<bool>,
    pub always_verifies_signature: bool,
    /// The name in `pki_dir` of the key that checks the master's signature.
    pub signing_key_file: String,
    pub transport: Option<String>,
    pub uses_tls: bool,
    pub crypto: CryptoOptions,
    /// Why this minion would not start, or would not try to sign in.
    pub faults: Vec<Failure>,
}

impl SignInOptions {
    pub fn fault(&self, code: &str) -> Option<&Failure> {
        self.faults.iter().find(|fault| fault.code == code)
    }

    pub(super) fn of(options: &Options, skipped: Vec<Failure>) -> Self {
        let word = |name: &str| options.text(name).ok().flatten();
        let is_on = |name: &str| options.flag(name, false) == Ok(true);
        // Unlike a master, salt-minion skips no file.
        let mut faults: Vec<_> = skipped
            .into_iter()
            .map(|failure| failure.next("Fix that file: salt-minion does not start with it."))
            .collect();
        let masterless = match (word("master_type"), word("file_client")) {
            (Some("disable"), _) => Some("master_type: disable"),
            (_, Some("local")) if !is_on("use_master_when_local") => Some("file_client: local"),
            _ => None,
        };
        faults.extend(masterless.map(|option| {
            Kind::Config
                .because(
                    "masterless",
                    format_args!("with {option} in its config, the minion does not sign in to its master"),
                )
                .next("Take that option out, or remove saltward-agent.")
        }));

        // With `func`, or a type from a later release, `master` need not hold addresses.
        let has_addresses =
            matches!(word("master_type"), None | Some("str" | "failover" | "distributed" | "disable"));
        let is_found_at_start = !has_addresses || is_on("discovery");
        let finger = if is_on("syndic_master") && options.has("syndic_finger") {
            "syndic_finger"
        } else {
            "master_finger"
        };
        Self {
            masters: MasterAddress::list(options, "master", &["master_port"]).filter(|_| !is_found_at_start),
            unknown_master_type: options
                .raw("master_type")
                .and_then(Value::printed)
                .filter(|name| !MASTER_TYPES.contains(&name.as_str()) && !is_looked_up(name)),
            master_finger: match options.flag(finger, false) {
                Ok(true) => {
                    MasterFinger::Is(options.raw(finger).and_then(Value::printed).unwrap_or_default())
                }
                Ok(false) => MasterFinger::Unset,
                Err(_) => MasterFinger::Unknown,
            },
            verifies_signature: options.flag("verify_master_pubkey_sign", false).ok(),
            always_verifies_signature: is_on("always_verify_signature"),
            signing_key_file: format!("{}.pub", word("master_sign_key_name").unwrap_or("master_sign")),
            transport: transport(options).ok(),
            uses_tls: is_on("ssl"),
            crypto: CryptoOptions::of(options),
            faults,
        }
    }
}

pub(super) fn transport(options: &Options) -> Result<String> {
    let usual = (!options.has("transport")).then_some("zeromq");
    options.text("transport")?.or(usual).map(str::to_owned).ok_or_else(|| unusable("transport", "is empty"))
}

#[cfg(test)]
mod tests {
    use super::super::files::parse;
    use super::*;

    #[test]
    fn a_master_may_have_a_port_of_its_own() {
        let masters = |text| SignInOptions::of(&parse(text).unwrap(), Vec::new()).masters;
        let listed = masters("master: [a, 'b:1', '[::1]:2', '::3']\nmaster_port: '7'").unwrap();
        assert_eq!(
            listed.iter().map(ToString::to_string).collect::<Vec<_>>(),
            ["a port 7", "b port 1", "::1 port 2", "::3 port 7"]
        );
        assert_eq!(masters("").unwrap()[0].to_string(), "salt port 4506");
        assert_eq!(["master: sdb://a/b", "master: a.b\nmaster_type: func"].map(masters), [None, None]);
    }
}
