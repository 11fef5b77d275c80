//! The names under which others may trust a machine's host keys. A machine chooses none of them.

use std::net::IpAddr;

use saltward_proto::MinionId;
use saltward_proto::ssh::HostName;

#[derive(Clone, Copy, Debug)]
pub struct NameFacts {
    /// Where its agent connected from.
    pub source: Option<IpAddr>,
    /// The agent says that the source is the machine's own address, and not a gateway's.
    pub source_is_own: bool,
    /// Another machine's agent has connected from there too.
    pub source_is_shared: bool,
    /// An older id differs only in letter case, which SSH ignores.
    pub has_older_case_twin: bool,
}

pub fn names(id: &MinionId, facts: NameFacts) -> Vec<HostName> {
    let NameFacts { source, source_is_own, source_is_shared, has_older_case_twin } = facts;
    let name = id.as_str().to_ascii_lowercase();
    // An id is free text, so one that reads as an address or as "this host" is not known to be this machine.
    let is_address = name.parse::<IpAddr>().is_ok() || name.contains(':');
    let is_local = name == "localhost" || name.starts_with("localhost.") || name.ends_with(".localhost");
    let name = (!is_address && !is_local && !has_older_case_twin).then_some(name);
    let address = source.filter(|source| source_is_own && !source_is_shared && !source.is_loopback());
    name.into_iter()
        .chain(address.map(|address| address.to_string()))
        .filter_map(|name| name.parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(id: &str, change: impl FnOnce(&mut NameFacts)) -> String {
        let mut facts = NameFacts {
            source: "192.0.2.1".parse().ok(),
            source_is_own: true,
            source_is_shared: false,
            has_older_case_twin: false,
        };
        change(&mut facts);
        names(&id.parse().unwrap(), facts).iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn a_machine_is_known_by_its_id_and_its_own_address() {
        assert_eq!(named("Web1.example", |_| {}), "web1.example,192.0.2.1");
    }

    #[test]
    fn an_address_that_may_be_anothers_is_left_out() {
        assert_eq!(named("web1", |at| at.source_is_own = false), "web1");
        assert_eq!(named("web1", |at| at.source_is_shared = true), "web1");
        assert_eq!(named("web1", |at| at.source = "127.0.0.1".parse().ok()), "web1");
    }

    #[test]
    fn an_id_that_may_be_anothers_name_is_left_out() {
        for id in ["192.0.2.7", "::1", "LocalHost", "!web1", "@revoked", "a b"] {
            assert_eq!(named(id, |_| {}), "192.0.2.1", "{id}");
        }
        assert_eq!(named("web1", |at| at.has_older_case_twin = true), "192.0.2.1");
    }
}
