//! The few grains that tell an operator what a machine is. A minion chooses them, so they prove nothing.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::net::IpAddr;
use std::sync::Arc;

use saltward_base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::msgpack::Reader;

/// The most bytes that are read of one file.
const MOST_BYTES: u64 = 4 << 20;

/// Salt gives a proxy minion the value `proxy` in these grains. Its module may replace some.
const PROXY_GRAINS: [&str; 4] = ["kernel", "kernelrelease", "os_family", "osfullname"];

/// The most telling first.
const HOST_GRAINS: [&str; 3] = ["fqdn", "host", "nodename"];

const OTHER_GRAINS: [&str; 3] = ["os", "osrelease", "saltversion"];

/// Each text is safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Grains {
    pub os: Option<Arc<str>>,
    pub host_name: Option<Arc<str>>,
    pub salt_version: Option<Arc<str>>,
    pub addresses: Vec<IpAddr>,
    #[serde(skip)]
    pub(super) is_proxy: bool,
}

impl Grains {
    /// In characters.
    pub const LONGEST_TEXT: usize = 100;
    pub const MOST_ADDRESSES: usize = 32;

    /// Reads Salt 3008's file, which has nothing else. `None` if it is damaged or too long.
    pub fn read(file: impl Read) -> Option<Self> {
        Self::from_map(&mut reader(file)).ok()?
    }

    /// The same for the file of earlier versions. The pillar in it is passed over, or not reached at all.
    pub fn read_beside_pillar(file: impl Read) -> Option<Self> {
        let mut reader = reader(file);
        for _ in 0..reader.map().ok()? {
            if short_text(&mut reader).ok()? == "grains" {
                return Self::from_map(&mut reader).ok()?;
            }
            reader.skip().ok()?;
        }
        None
    }

    fn from_map(reader: &mut Reader<impl BufRead>) -> io::Result<Option<Self>> {
        let (entries, mut texts, mut addresses) = (reader.map()?, HashMap::new(), Addresses::default());
        for _ in 0..entries {
            let name = short_text(reader)?;
            match PROXY_GRAINS.iter().chain(&HOST_GRAINS).chain(&OTHER_GRAINS).find(|it| **it == name) {
                Some(&grain) => drop(texts.insert(grain, short_text(reader)?)),
                None if name == "ipv4" || name == "ipv6" => addresses.read(reader)?,
                None => reader.skip()?,
            }
        }
        let grain = |name: &str| texts.get(name).map_or("", |text| text.trim());
        let hosts = HOST_GRAINS.map(grain).into_iter().filter(|name| !name.is_empty());
        Ok((entries > 0).then(|| Self {
            os: shown(format!("{} {}", grain("os"), grain("osrelease")).trim()),
            host_name: hosts.min_by_key(|name| name.starts_with("localhost")).and_then(shown),
            salt_version: shown(grain("saltversion")),
            addresses: addresses.telling(),
            is_proxy: PROXY_GRAINS.map(grain).contains(&"proxy"),
        }))
    }
}

#[derive(Default)]
struct Addresses {
    routed: Vec<IpAddr>,
    /// Every machine has these.
    local: Vec<IpAddr>,
}

impl Addresses {
    fn read(&mut self, reader: &mut Reader<impl BufRead>) -> io::Result<()> {
        for _ in 0..reader.list()? {
            let Ok(address) = short_text(reader)?.parse::<IpAddr>() else { continue };
            let is_local = match address {
                IpAddr::V4(address) => address.is_loopback() || address.is_link_local(),
                IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local(),
            };
            let kind = if is_local { &mut self.local } else { &mut self.routed };
            if kind.len() < Grains::MOST_ADDRESSES && !kind.contains(&address) {
                kind.push(address);
            }
        }
        Ok(())
    }

    fn telling(self) -> Vec<IpAddr> {
        if self.routed.is_empty() { self.local } else { self.routed }
    }
}

fn reader(file: impl Read) -> Reader<impl BufRead> {
    Reader(BufReader::new(file.take(MOST_BYTES)))
}

/// Enough to tell that it is longer than what is shown.
fn short_text(reader: &mut Reader<impl BufRead>) -> io::Result<String> {
    reader.text((char::MAX.len_utf8() * (Grains::LONGEST_TEXT + 1)) as u64)
}

fn shown(grain: &str) -> Option<Arc<str>> {
    (!grain.is_empty()).then(|| text::excerpt(grain, Grains::LONGEST_TEXT).into())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn packed(value: &Value) -> Vec<u8> {
        rmp_serde::to_vec(value).unwrap()
    }

    fn read(grains: &Value) -> Grains {
        Grains::read(&*packed(grains)).unwrap()
    }

    /// A map whose first grain is `first`, already packed.
    fn before_os(first: &[u8]) -> Vec<u8> {
        [b"\x82\xa1a", first, b"\xa2os\xa6Debian"].concat()
    }

    #[test]
    fn the_system_the_name_and_the_addresses_that_tell_are_read() {
        let grains = read(&json!({
            "os": "Debian", "osrelease": "12", "saltversion": "3008.4", "fqdn": "localhost", "nodename": "web1",
            "ipv4": ["127.0.0.1", "192.0.2.7", 5, "no address"], "ipv6": ["::1", "2001:db8::7", "fe80::1"],
        }));
        let addresses = ["192.0.2.7", "2001:db8::7"];
        let facts =
            json!({"os": "Debian 12", "host_name": "web1", "salt_version": "3008.4", "addresses": addresses});
        assert_eq!(json!(grains), facts);
        assert_eq!(json!(read(&json!({ "ipv4": ["127.0.0.1"] })).addresses), json!(["127.0.0.1"]));
    }

    #[test]
    fn a_grain_of_any_other_kind_or_depth_costs_only_itself() {
        let deep = [vec![0x91; 1_000_000], vec![0xc0]].concat();
        let mut others: Vec<_> = [json!(-70_000), json!(1.5), json!(u64::MAX), json!({ "a": [null, 300] })]
            .iter()
            .map(packed)
            .collect();
        others.extend([deep, b"\xd5\x4e12".into(), b"\xc7\x03\x4e123".into(), b"\xc4\x01\xff".into()]);
        for other in others {
            assert_eq!(Grains::read(&*before_os(&other)).unwrap().os.as_deref(), Some("Debian"));
        }
        assert_eq!(read(&json!({ "os": ["Debian"], "ipv4": "192.0.2.7" })), Grains::default());
    }

    #[test]
    fn text_and_addresses_are_cut_at_their_limits() {
        let os = |text: &str| read(&json!({ "os": text })).os.unwrap().to_string();
        assert_eq!(os(&"é".repeat(100)), "é".repeat(100));
        assert_eq!(os(&"🦀".repeat(101)), "🦀".repeat(99) + "…");
        assert_eq!(os("\x1b[2J\n\0a"), r"\u{1b}[2J\n\u{0}a");
        for (count, kept) in [(32, 32), (33, 32)] {
            let addresses: Vec<_> = (0..count).map(|number| format!("192.0.2.{number}")).collect();
            assert_eq!(read(&json!({ "ipv4": addresses })).addresses.len(), kept);
        }
    }

    #[test]
    fn a_file_past_the_limit_or_cut_short_has_no_grains() {
        let filling = |length: usize| before_os(&packed(&json!("x".repeat(length - 18))));
        assert_eq!(filling(4 << 20).len(), 4 << 20);
        assert!(Grains::read(&*filling(4 << 20)).is_some());
        assert!(Grains::read(&*filling((4 << 20) + 1)).is_none());
        let whole = before_os(b"\x92\x01\x02");
        assert!((0..whole.len()).all(|length| Grains::read(&whole[..length]).is_none()));
    }

    #[test]
    fn pillar_gives_no_facts_and_is_not_read_after_the_grains() {
        let (grains, pillar) = (packed(&json!({ "os": "Debian" })), packed(&json!({ "fqdn": "secret" })));
        let pillar_first = [b"\x82\xa6pillar", &*pillar, b"\xa6grains", &grains].concat();
        let damaged_pillar_last = [b"\x82\xa6grains", &*grains, b"\xc1"].concat();
        for file in [pillar_first, damaged_pillar_last] {
            assert_eq!(Grains::read_beside_pillar(&*file), Grains::read(&*grains));
        }
    }
}
