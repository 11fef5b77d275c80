//! `[join.NAME]` in `server.toml`: whose signed word lets a machine or a job in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use saltward_proto::{IdGlob, PoolName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Every token of an issuer has these, so they name no account.
const COMMON_CLAIMS: [&str; 2] = ["/iss", "/aud"];

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct JoinRule {
    pub keys: KeySource,
    /// Each JSON pointer, with the texts that it may lead to.
    pub claims: BTreeMap<String, Vec<String>>,
    /// `None` for a provisioner.
    pub minion: Option<MinionClaims>,
    pub pool: PoolName,
    pub glob: Option<IdGlob>,
    /// Where the platform fixes it.
    pub audience: Option<String>,
}

/// An issuer, and how to get its keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeySource {
    pub issuer: String,
    pub keys_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct MinionClaims {
    pub id: Template,
    pub machine: Template,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JoinRole {
    #[default]
    Minion,
    Provisioner,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Written {
    issuer: String,
    keys_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    claims: BTreeMap<String, Value>,
    id: Option<Template>,
    machine: Option<Template>,
    #[serde(default)]
    pool: PoolName,
    #[serde(rename = "match")]
    glob: Option<IdGlob>,
    #[serde(default)]
    role: JoinRole,
    audience: Option<String>,
}

impl JoinRule {
    pub fn role(&self) -> JoinRole {
        if self.minion.is_some() { JoinRole::Minion } else { JoinRole::Provisioner }
    }
}

impl TryFrom<Written> for JoinRule {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let Written { issuer, keys_file, ca_file, claims, id, machine, pool, glob, role, audience } = written;
        if keys_file.is_none() && !issuer.parse().is_ok_and(|url| is_safe_for_keys(&url)) {
            return Err("without keys-file, issuer must be an https address".into());
        }
        if claims.keys().all(|pointer| COMMON_CLAIMS.contains(&pointer.as_str())) {
            return Err(
                "claims must name your account or project, since anyone can get a token from a shared issuer"
                    .into(),
            );
        }
        let minion = match (role, id, machine) {
            (JoinRole::Minion, Some(id), Some(machine)) if machine.has_claim() => {
                Some(MinionClaims { id, machine })
            }
            (JoinRole::Minion, ..) => {
                return Err("a rule for minions needs id, and machine with a {/claim} in it".into());
            }
            (JoinRole::Provisioner, None, None) if glob.is_some() => None,
            (JoinRole::Provisioner, ..) => {
                return Err("a rule for provisioners needs match, and has no id or machine".into());
            }
        };
        let claims =
            claims.into_iter().map(|(pointer, value)| expected(pointer, &value)).collect::<Result<_, _>>()?;
        Ok(Self { keys: KeySource { issuer, keys_file, ca_file }, claims, minion, pool, glob, audience })
    }
}

fn expected(pointer: String, value: &Value) -> Result<(String, Vec<String>), String> {
    check_pointer(&pointer)?;
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    match values.iter().map(scalar).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()) {
        Some(all) => Ok((pointer, all)),
        None => Err(format!(
            "the claim {pointer} needs a text, a whole number, true or false, or a list of those"
        )),
    }
}

fn check_pointer(pointer: &str) -> Result<(), String> {
    if pointer.starts_with('/') {
        Ok(())
    } else {
        Err(format!("{pointer:?} is not a JSON pointer, which starts with /"))
    }
}

/// Whoever could change the keys on their way could sign any proof.
pub fn is_safe_for_keys(url: &url::Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

pub fn is_loopback(url: &url::Url) -> bool {
    match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    }
}

/// A claim as text. Platforms differ on whether a number is quoted.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Text with `{/pointer}` for a claim, or `{/pointer|last}` for what follows the claim's last slash.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Claim { pointer: String, is_cut: bool },
}

impl Template {
    /// An error is the pointer of a claim that has no text.
    pub fn fill(&self, claims: &Value) -> Result<String, &str> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Claim { pointer, is_cut } => {
                    let claim = claims.pointer(pointer).and_then(scalar).ok_or(pointer.as_str())?;
                    filled += claim.rsplit_once('/').filter(|_| *is_cut).map_or(&claim, |(_, last)| last);
                }
            }
        }
        Ok(filled)
    }

    fn has_claim(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Claim { .. }))
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (claim, after) =
                after.split_once('}').ok_or_else(|| format!("{text:?} has a {{ with no }}"))?;
            let (pointer, is_cut) =
                claim.strip_suffix("|last").map_or((claim, false), |pointer| (pointer, true));
            check_pointer(pointer)?;
            parts.extend([Part::Text(before.into()), Part::Claim { pointer: pointer.into(), is_cut }]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }
}
