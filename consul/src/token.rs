//! What is read of a Consul token. There is no field for its SecretID, so that is never kept.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How many bytes a UUID has as text.
pub(crate) const UUID_LENGTH: usize = 36;

/// A token's public name. It is enough to delete the token, and no use for signing in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Accessor(String);

saltward_base::text_schema!(Accessor: "The public name of a Consul token");

impl Accessor {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Accessor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        is_uuid(text.as_bytes()).then(|| Self(text.to_owned())).ok_or("a Consul accessor is a UUID")
    }
}

impl fmt::Display for Accessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

saltward_base::serde_as_text!(Accessor);

pub(crate) fn is_uuid(text: &[u8]) -> bool {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    text.len() == UUID_LENGTH && text.iter().enumerate().all(fits)
}

/// A token that a login made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoginToken {
    pub accessor: Accessor,
    pub auth_method: String,
}

/// Where Consul Enterprise keeps a token. In a request, what is `None` is taken from the caller's token.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub namespace: Option<String>,
    pub partition: Option<String>,
}

impl Place {
    pub fn all_of(partition: Option<String>) -> Self {
        Self { namespace: Some("*".into()), partition }
    }

    pub fn is_enterprise(&self) -> bool {
        *self != Self::default()
    }

    /// Only a token from here can have rights elsewhere.
    pub fn is_default(&self) -> bool {
        self.query().all(|(_, name)| name == "default")
    }

    pub fn query(&self) -> impl Iterator<Item = (&str, &str)> {
        let parts = [("ns", &self.namespace), ("partition", &self.partition)];
        parts.into_iter().filter_map(|(key, name)| Some((key, name.as_deref()?)))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Token {
    pub accessor: Accessor,
    pub place: Place,
    /// Only a login sets this. The description can be edited or imitated.
    pub auth_method: Option<String>,
    pub description: String,
    pub created: Option<Timestamp>,
    pub services: Vec<String>,
}

/// A token as Consul writes it. Versions differ in which fields are absent, null or empty.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct WireToken {
    #[serde(rename = "AccessorID")]
    accessor: String,
    namespace: Option<String>,
    partition: Option<String>,
    auth_method: Option<String>,
    description: Option<String>,
    create_time: Option<String>,
    service_identities: Option<Vec<ServiceIdentity>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ServiceIdentity {
    service_name: String,
}

impl WireToken {
    /// `None` for a token from before Consul 1.4 that has not been given an accessor.
    pub fn parse(self) -> Option<Token> {
        let created = self.create_time.and_then(|time| time.parse().ok());
        Some(Token {
            accessor: self.accessor.parse().ok()?,
            place: Place {
                namespace: self.namespace.filter(|name| !name.is_empty()),
                partition: self.partition.filter(|name| !name.is_empty()),
            },
            auth_method: self.auth_method.filter(|method| !method.is_empty()),
            description: self.description.unwrap_or_default(),
            // Go writes a time that was never set as the year 1.
            created: created.filter(|time| *time > Timestamp::UNIX_EPOCH),
            services: self.service_identities.into_iter().flatten().map(|it| it.service_name).collect(),
        })
    }
}
