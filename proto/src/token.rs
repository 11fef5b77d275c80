//! The one string that an operator hands to a machine: `sw1.BODY.CHECK`.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use saltward_base::{Failure, Kind, text, text_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Contact, MinionId};

const PREFIX: &str = "sw1.";

/// A value that must never be printed. Only serialising it, or [`Self::expose`], gets it out.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn random() -> Self {
        Self(BASE64.encode(rand::random::<[u8; 24]>()))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// What a server stores. The secret is random, so a slow hash would add nothing.
    pub fn hash(&self) -> String {
        hex::encode(Sha256::digest(&self.0))
    }
}

text_schema!(Secret: "Keep it out of logs and process lists");

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TokenKind {
    Grant,
    Pool,
    Public,
    Provisioner,
    Operator,
    #[serde(other)]
    Unknown,
}

/// The kind and id are hints for the agent. A server uses what it stored for the secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub kind: TokenKind,
    #[serde(flatten)]
    pub contact: Contact,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<MinionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Secret>,
}

impl Token {
    pub fn encode(&self) -> Secret {
        let body = BASE64.encode(serde_json::to_vec(self).expect("a token is plain data"));
        Secret(format!("{PREFIX}{body}.{}", checksum(&body)))
    }

    /// An error names the `source` of the text.
    pub fn parse_from(text: &str, source: &str) -> Result<Self, Failure> {
        text.parse().map_err(|it: Failure| Failure { message: format!("{source}: {}", it.message), ..it })
    }

    /// From a file that must exist, or from stdin for `-`.
    pub fn from_named_file(path: &Path) -> Result<Self, Failure> {
        let missing = || text::no_such_file(Kind::Config, "bad-token", path);
        let text = text::read_named(path).map_err(|failure| failure.of_kind(Kind::Config))?;
        Self::parse_from(&text.ok_or_else(missing)?, &text::source_named(path))
    }
}

/// Tells a damaged copy from a wrong secret before anything is sent.
fn checksum(body: &str) -> String {
    hex::encode(&Sha256::digest(body)[..4])
}

impl FromStr for Token {
    type Err = Failure;

    /// Reads a token as people paste it: wrapped, quoted, or among blank lines and comments.
    fn from_str(text: &str) -> Result<Self, Failure> {
        let bad_token = |fault: &str| {
            Kind::Config
                .because("bad-token", format_args!("the token {fault}"))
                .next("Copy it again, whole, or make a new one on the master: saltward token create")
        };
        let lines =
            text.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim_start().starts_with('#'));
        let joined: String = lines.flat_map(str::split_whitespace).collect();
        let token = joined.trim_matches(['"', '\'']);
        if token.is_empty() {
            return Err(bad_token("is empty"));
        }
        let rest = token.strip_prefix(PREFIX).ok_or_else(|| bad_token("does not start with \"sw1.\""))?;
        let (body, check) = rest.split_once('.').ok_or_else(|| bad_token("is cut short"))?;
        if check.contains(PREFIX) {
            return Err(bad_token("is followed by a second one"));
        }
        if check != checksum(body) {
            return Err(bad_token("is damaged: its checksum does not match"));
        }
        let json = BASE64.decode(body).ok();
        json.and_then(|json| serde_json::from_slice::<Self>(&json).ok())
            .filter(|token| token.contact.is_usable())
            .ok_or_else(|| bad_token("is damaged: its contents cannot be read"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::KeyId;

    fn grant() -> Token {
        let contact = Contact { servers: vec!["salt".parse().unwrap()], pins: vec![KeyId::of(b"key")] };
        Token { kind: TokenKind::Grant, contact, id: "web1".parse().ok(), secret: Some(Secret::random()) }
    }

    #[test]
    fn a_token_survives_being_saved_by_a_person() {
        let token = grant();
        let text = token.encode().0;
        let (head, tail) = text.split_at(70);
        for saved in [format!("\u{feff}\r\n# web1\r\n {text} \r\n\r\n"), format!("\"{head}\n  {tail}\"")] {
            assert_eq!(saved.parse::<Token>().unwrap(), token);
        }
    }

    #[test]
    fn every_cut_and_every_changed_character_is_noticed() {
        let text = grant().encode().0;
        for at in 0..text.len() {
            let mut changed = text.clone();
            changed.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
            for bad_token in [&text[..at], &changed] {
                assert_eq!(bad_token.parse::<Token>().unwrap_err().code, "bad-token");
            }
        }
    }

    #[test]
    fn debug_output_hides_the_secret() {
        let token = grant();
        assert!(!format!("{token:?}").contains(token.secret.as_ref().unwrap().expose()));
    }
}
