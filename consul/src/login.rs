//! What a login said about itself, which Consul keeps in the token's description.

use std::collections::BTreeMap;
use std::fmt;

use crate::token::is_uuid;

const PREFIX: &str = "token created via login: ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    /// `name` is `namespace/name`.
    Pod {
        name: String,
        uid: Option<String>,
    },
    /// Some pod of this component of consul-k8s.
    Component(String),
    Gateway(String),
    /// A pod, with a name or uid that no pod could have. Looking for it would find it absent.
    Garbled(String),
    Unknown,
}

impl Owner {
    pub fn of(description: &str) -> Self {
        let metadata = description.strip_prefix(PREFIX).and_then(|json| serde_json::from_str(json).ok());
        let mut metadata: BTreeMap<String, String> = metadata.unwrap_or_default();
        if let Some(gateway) = metadata.remove("gateway") {
            return Self::Gateway(gateway);
        }
        if let Some(name) = metadata.remove("pod") {
            let uid = metadata.remove("pod-uid").filter(|uid| !uid.is_empty()).map(|uid| uid.to_lowercase());
            let is_sound = is_pod_name(&name) && uid.as_ref().is_none_or(|uid| is_uuid(uid.as_bytes()));
            return if is_sound { Self::Pod { name, uid } } else { Self::Garbled(name) };
        }
        match metadata.remove("component") {
            Some(component) if metadata.is_empty() => Self::Component(component),
            _ => Self::Unknown,
        }
    }
}

fn is_pod_name(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty() && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    text.split_once('/').is_some_and(|(namespace, name)| is_part(namespace) && is_part(name))
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod { name, .. } | Self::Garbled(name) => write!(f, "pod={name}"),
            Self::Component(name) => write!(f, "component={name}"),
            Self::Gateway(name) => write!(f, "gateway={name}"),
            Self::Unknown => Ok(()),
        }
    }
}
