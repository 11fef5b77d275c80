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
    /// Each selector, as [`select`] takes it, with the texts that it may lead to.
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
    pub keys_url: Option<url::Url>,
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
    keys_url: Option<String>,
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

impl Written {
    fn key_source(&self) -> Result<KeySource, String> {
        let safe_url = |text: &str| text.parse().ok().filter(is_safe_for_keys);
        let keys_url = match (&self.keys_file, &self.keys_url) {
            (Some(_), Some(_)) => return Err("a rule has keys-file or keys-url, and not both".into()),
            (None, Some(url)) => Some(safe_url(url).ok_or("keys-url must be an https address")?),
            (None, None) if safe_url(&self.issuer).is_none() => {
                return Err("without keys-file or keys-url, issuer must be an https address".into());
            }
            (_, None) => None,
        };
        Ok(KeySource {
            issuer: self.issuer.clone(),
            keys_file: self.keys_file.clone(),
            keys_url,
            ca_file: self.ca_file.clone(),
        })
    }
}

impl TryFrom<Written> for JoinRule {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let keys = written.key_source()?;
        let Written { claims, id, machine, pool, glob, role, audience, .. } = written;
        if claims.keys().all(|selector| COMMON_CLAIMS.contains(&split_selector(selector).0)) {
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
        Ok(Self { keys, claims, minion, pool, glob, audience })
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

/// The part of a claim that a selector asks for.
enum Cut {
    Whole,
    /// What follows the last slash.
    Last,
    /// What precedes the last slash. Unlike a prefix, it cannot fit a longer name or a deeper path.
    Parent,
}

fn split_selector(selector: &str) -> (&str, Cut) {
    match selector.rsplit_once('|') {
        Some((pointer, "last")) => (pointer, Cut::Last),
        Some((pointer, "parent")) => (pointer, Cut::Parent),
        _ => (selector, Cut::Whole),
    }
}

/// The text that `selector` leads to. That is a JSON pointer, which `|last` or `|parent` may follow.
pub fn select(claims: &Value, selector: &str) -> Option<String> {
    let (pointer, cut) = split_selector(selector);
    let claim = scalar(claims.pointer(pointer)?)?;
    match (cut, claim.rsplit_once('/')) {
        (Cut::Whole, _) | (Cut::Last, None) => Some(claim),
        (Cut::Last, Some((_, last))) => Some(last.to_owned()),
        (Cut::Parent, parts) => parts.map(|(parent, _)| parent.to_owned()),
    }
}

/// A claim as text. Platforms differ on whether a number is quoted.
fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Text with `{SELECTOR}` for a claim. See [`select`].
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Claim(String),
}

impl Template {
    /// An error is the pointer of a claim that has no text.
    pub fn fill(&self, claims: &Value) -> Result<String, &str> {
        let mut filled = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => filled += text,
                Part::Claim(selector) => {
                    filled += &select(claims, selector).ok_or(split_selector(selector).0)?
                }
            }
        }
        Ok(filled)
    }

    fn has_claim(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Claim(_)))
    }
}

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (mut parts, mut rest) = (Vec::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('{') {
            let (claim, after) =
                after.split_once('}').ok_or_else(|| format!("{text:?} has a {{ with no }}"))?;
            check_pointer(claim)?;
            parts.extend([Part::Text(before.into()), Part::Claim(claim.into())]);
            rest = after;
        }
        parts.push(Part::Text(rest.into()));
        Ok(Self(parts))
    }
}
