use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use saltward_base::{serde_as_text, text_schema};
use serde::{Deserialize, Serialize};

use crate::{DEFAULT_PORT, KeyId};

/// How to reach a deployment's servers, and how to recognise them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub servers: Vec<Address>,
    pub pins: Vec<KeyId>,
}

impl Contact {
    pub fn is_usable(&self) -> bool {
        !self.servers.is_empty() && !self.pins.is_empty()
    }
}

/// `HOST:PORT`, where the host holds nothing that a URL, a shell or YAML gives a meaning to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn host(&self) -> &str {
        &self.host
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare_ip = || text.trim_matches(['[', ']']).parse::<IpAddr>().map(|ip| (ip, DEFAULT_PORT).into());
        let invalid = || format!("{text:?} is not HOST:PORT");
        let address = match text.parse::<SocketAddr>().or_else(|_| bare_ip()) {
            Ok(socket) if socket.ip().is_unspecified() => {
                return Err(format!("no agent can connect to {text}"));
            }
            Ok(socket) => socket.into(),
            Err(_) => {
                let (host, port) = match text.split_once(':') {
                    Some((host, port)) => (host, port.parse().map_err(|_| invalid())?),
                    None => (text, DEFAULT_PORT),
                };
                let allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
                if !host.starts_with(|c: char| c.is_ascii_alphanumeric()) || !host.chars().all(allowed) {
                    return Err(invalid());
                }
                Self { host: host.to_owned(), port }
            }
        };
        if address.port == 0 { Err(invalid()) } else { Ok(address) }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.parse::<Ipv6Addr>().is_ok() {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

serde_as_text!(Address);
text_schema!(Address: "HOST:PORT");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_is_optional_and_ipv6_keeps_its_brackets() {
        let read = |text: &str| text.parse::<Address>().unwrap().to_string();
        assert_eq!(
            ["salt", "salt:1", "::1", "[::1]:2"].map(read),
            ["salt:4507", "salt:1", "[::1]:4507", "[::1]:2"]
        );
    }

    #[test]
    fn what_no_agent_could_use_is_refused() {
        for text in ["", "0.0.0.0:4507", "salt:0", "https://salt", "a b:1", "salt:99999", "$(id):1"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
