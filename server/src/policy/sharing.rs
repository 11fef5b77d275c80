//! One key under several ids. The proxies of one host have that by design. On anything else it is a fault.

use saltward_proto::MinionId;

/// Names that a minion gives itself when it starts before its config or its host name has landed.
const STOCK_HOST_NAMES: [&str; 10] = [
    "localhost",
    "ubuntu",
    "debian",
    "centos",
    "fedora",
    "rocky",
    "alpine",
    "archlinux",
    "raspberrypi",
    "vagrant",
];

/// What is known of the machine behind an accepted id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Proxy,
    Minion,
    Unknown,
}

impl Machine {
    /// An agent runs beside no proxy. Grains are only the minion's word, so they never let a key in by themselves.
    pub fn of(has_agent: bool, has_proxy_grains: Option<bool>) -> Self {
        match has_proxy_grains {
            _ if has_agent => Self::Minion,
            Some(true) => Self::Proxy,
            Some(false) => Self::Minion,
            None => Self::Unknown,
        }
    }
}

pub fn is_stock_host_name(id: &MinionId) -> bool {
    let host = id.as_str().strip_suffix(".localdomain").unwrap_or(id.as_str());
    STOCK_HOST_NAMES.contains(&host)
}

/// As AWS names a machine: `ip-10-0-0-7`.
fn is_named_for_its_address(id: &MinionId) -> bool {
    let host = id.as_str().split('.').next().and_then(|host| host.strip_prefix("ip-"));
    host.is_some_and(|address| address.replace('-', ".").parse::<std::net::Ipv4Addr>().is_ok())
}

/// Whether `id`, which asks with a key that `owners` have, may be one more proxy of their host.
pub fn may_be_another_proxy(id: &MinionId, owners: &[Machine]) -> bool {
    let is_host_name = is_stock_host_name(id) || is_named_for_its_address(id);
    !owners.contains(&Machine::Minion) && (owners.contains(&Machine::Proxy) || !is_host_name)
}

/// Whether an operator may approve such a key. One that Salt denied is likelier baked into an image.
pub fn may_approve(id: &MinionId, owners: &[Machine], is_pending: bool) -> bool {
    may_be_another_proxy(id, owners) && (is_pending || are_proxies(owners))
}

/// Who else has had the key that an id has.
#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    pub is_another_ids: bool,
    pub was_another_ids: bool,
    pub protected: bool,
}

/// Whether the key fails to show which machine is asking, so that it may neither give the id up nor hand it on.
pub fn is_ambiguous(sharing: Sharing) -> bool {
    sharing.is_another_ids || (sharing.protected && sharing.was_another_ids)
}

/// One that has just been accepted has no grains yet.
pub fn are_proxies(owners: &[Machine]) -> bool {
    owners.contains(&Machine::Proxy) && !owners.contains(&Machine::Minion)
}

#[cfg(test)]
mod tests {
    use super::Machine::{Minion, Proxy, Unknown};
    use super::*;

    #[test]
    fn only_what_may_be_a_proxy_may_share_a_key() {
        let may = |id: &str, owners: &[Machine]| may_be_another_proxy(&id.parse().unwrap(), owners);
        assert!(may("rtr2", &[Proxy]) && may("rtr2", &[Unknown]) && may("debian", &[Proxy]));
        assert!(
            !may("rtr2", &[Proxy, Minion])
                && !may("debian", &[Unknown])
                && !may("ip-10-0-0-7.internal", &[Unknown])
        );
        assert_eq!(Machine::of(true, Some(true)), Minion);
    }

    #[test]
    fn a_key_that_was_once_shared_stays_ambiguous_only_for_a_protected_id() {
        let ambiguous = |(is_another_ids, was_another_ids, protected)| {
            is_ambiguous(Sharing { is_another_ids, was_another_ids, protected })
        };
        let cases = [(false, false, true), (false, true, false), (false, true, true), (true, true, false)];
        assert_eq!(cases.map(ambiguous), [false, false, true, true]);
    }

    #[test]
    fn a_shared_key_is_in_order_only_among_proxies() {
        assert_eq!(
            [&[Proxy, Unknown], &[Proxy, Minion], &[Unknown; 2]].map(|owners| are_proxies(owners)),
            [true, false, false]
        );
    }
}
