//! SSH keys that the members of a pool share.
//!
//! Each type here is checked when it is read and written again from its parts, so nothing that a member sends
//! can become an option, a pattern or a second line in another member's files.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use saltward_base::serde_as_text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, PublicKey};

use crate::{KeyId, MinionId, PoolName, routes};

/// The most host and user keys of one incarnation.
pub const MOST_KEYS: usize = 32;

routes! {
    "/v1/ssh/publish": Publish => Published;
    "/v1/ssh/changes": AwaitChanges => Changes;
}

/// `ALGORITHM BASE64`, with no options and no comment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct SshKey(String);

impl SshKey {
    pub fn new(key: &PublicKey) -> Result<Self, &'static str> {
        match key.key_data() {
            KeyData::Ed25519(_)
            | KeyData::Ecdsa(_)
            | KeyData::SkEd25519(_)
            | KeyData::SkEcdsaSha2NistP256(_) => {}
            KeyData::Rsa(rsa) if (2048..=16_384).contains(&rsa.key_size()) => {}
            _ => return Err("an SSH key must be Ed25519, ECDSA, or RSA of at least 2048 bits"),
        }
        PublicKey::from(key.key_data().clone())
            .to_openssh()
            .map(Self)
            .map_err(|_| "the SSH key cannot be written")
    }

    /// As `ssh-keygen -l` prints it.
    pub fn fingerprint(&self) -> String {
        PublicKey::from_openssh(&self.0)
            .map(|key| key.fingerprint(HashAlg::Sha256).to_string())
            .unwrap_or_default()
    }
}

impl FromStr for SshKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let line = Some(text.trim()).filter(|line| !line.contains(['\n', '\r']));
        Self::new(
            &line
                .and_then(|line| PublicKey::from_openssh(line).ok())
                .ok_or("that is not one bare SSH public key")?,
        )
    }
}

/// A login name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct UserName(String);

impl FromStr for UserName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._@$".contains(&byte));
        if is_plain { Ok(Self(name.into())) } else { Err(format!("{name:?} is not a user name")) }
    }
}

/// A host name or an address, which a known-hosts file can read in no other way. It is in lower case, as SSH compares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct HostName(String);

impl FromStr for HostName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_plain = (1..=255).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:".contains(&byte));
        if is_plain {
            Ok(Self(name.to_ascii_lowercase()))
        } else {
            Err(format!("{name:?} is not a host name"))
        }
    }
}

macro_rules! displayed_as_is {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )+};
}

displayed_as_is!(SshKey, UserName, HostName);
serde_as_text!(SshKey, UserName, HostName);

/// A machine's public keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Keys {
    pub host: BTreeSet<SshKey>,
    pub users: BTreeMap<UserName, SshKey>,
}

impl Keys {
    pub fn count(&self) -> usize {
        self.host.len() + self.users.len()
    }

    /// Lets agent and server see whether they agree without sending the keys.
    pub fn digest(&self) -> KeyId {
        KeyId::of(&serde_json::to_vec(self).expect("keys are plain data"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub id: MinionId,
    pub keys: Keys,
    /// The machine's own addresses. The server uses only the one that the request came from.
    #[serde(default)]
    pub addresses: Vec<std::net::IpAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Published {}

/// A member of a pool, as the others are to trust it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Member {
    pub id: MinionId,
    pub names: Vec<HostName>,
    pub keys: Keys,
}

impl Member {
    pub fn known_hosts_lines(&self) -> impl Iterator<Item = String> {
        let names = self.names.iter().map(|name| name.0.as_str()).collect::<Vec<_>>().join(",");
        self.keys.host.iter().filter(|_| !self.names.is_empty()).map(move |key| format!("{names} {key}"))
    }

    pub fn authorized_keys_line(&self, user: &UserName) -> Option<String> {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "-._".contains(c) { c } else { '_' };
        let id: String = self.id.as_str().chars().map(plain).collect();
        Some(format!("{} {user}@{id}", self.keys.users.get(user)?))
    }
}

/// An agent's position in a pool's list of changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub pool: PoolName,
    pub stamp: u64,
}

/// The server answers when there are changes, or after half a minute with none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitChanges {
    pub id: MinionId,
    #[serde(default)]
    pub cursor: Option<Cursor>,
    /// If the agent has published and the server has nothing from it, the server says so at once.
    #[serde(default)]
    pub has_published: bool,
    /// The agent has only what it stored, which may be stale or lost. The server answers at once.
    #[serde(default)]
    pub is_first: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Forget every member first: this machine has joined a pool, or left one.
    pub reset: bool,
    /// Where to go on from. `None` outside a pool that shares.
    pub cursor: Option<Cursor>,
    pub changes: Vec<Change>,
    /// The digest of what the server has from this machine, if anything.
    pub published: Option<KeyId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    /// The Salt key of the incarnation.
    pub key: KeyId,
    /// `None` if it is no longer to be trusted.
    pub member: Option<std::sync::Arc<Member>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB";

    #[test]
    fn a_key_is_written_anew_without_its_comment() {
        assert_eq!(format!(" {KEY} any \"text\", *\r\n").parse::<SshKey>().unwrap().to_string(), KEY);
    }

    #[test]
    fn a_key_with_options_or_more_lines_is_refused() {
        for text in [
            format!("command=\"id\" {KEY}"),
            format!("cert-authority {KEY}"),
            format!("@cert-authority * {KEY}"),
            format!("* {KEY}"),
            format!("{KEY} x\n{KEY}"),
            format!("{KEY} x\r{KEY}"),
            KEY.replace("ssh-ed25519 ", "ssh-rsa "),
            format!("{KEY}AAAA"),
        ] {
            assert!(text.parse::<SshKey>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_name_cannot_be_a_pattern_a_list_or_a_marker() {
        for name in ["*", "web?", "a,b", "!a", "a b", "@revoked", "|1|x|y", "[a]:22", "#", "a\n", ""] {
            assert!(name.parse::<HostName>().is_err(), "{name}");
        }
    }

    #[test]
    fn an_id_stays_a_comment() {
        let user: UserName = "deploy".parse().unwrap();
        let keys = Keys {
            users: [(user.clone(), KEY.parse().unwrap())].into(),
            host: [KEY.parse().unwrap()].into(),
        };
        let member = Member { id: "a\nb c".parse().unwrap(), names: Vec::new(), keys };
        assert_eq!(member.authorized_keys_line(&user).unwrap(), format!("{KEY} deploy@a_b_c"));
        assert_eq!(member.known_hosts_lines().count(), 0);
    }
}
