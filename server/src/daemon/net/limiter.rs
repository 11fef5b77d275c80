//! The rate of failed enrolments that one source address is allowed.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Duration;

use saltward_base::lock;

use crate::model::ListenTime;

const WINDOW: Duration = Duration::from_secs(60);

/// How many sources are tracked in one window. Any more share one allowance.
const MOST_SOURCES: usize = 65_536;

#[derive(Debug, Default)]
pub struct Limiter(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    began: ListenTime,
    failures: HashMap<Option<IpAddr>, u32>,
}

impl Limiter {
    pub fn allows(&self, address: Option<IpAddr>, per_minute: NonZeroU32, now: ListenTime) -> bool {
        let window = &mut *lock(&self.0);
        if now - window.began >= WINDOW {
            *window = Window { began: now, failures: HashMap::new() };
        }
        window.failures.get(&window.source(address)).is_none_or(|&count| count < per_minute.get())
    }

    pub fn count_failure(&self, address: Option<IpAddr>) {
        let window = &mut *lock(&self.0);
        *window.failures.entry(window.source(address)).or_default() += 1;
    }
}

impl Window {
    fn source(&self, address: Option<IpAddr>) -> Option<IpAddr> {
        let source = address.map(network_of);
        source.filter(|_| self.failures.len() < MOST_SOURCES || self.failures.contains_key(&source))
    }
}

/// What counts as one source. One IPv6 host commonly has a whole /64 to itself.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_refused_for_the_rest_of_the_minute_and_others_are_not() {
        let limiter = Limiter::default();
        let allows =
            |address: &str, now| limiter.allows(address.parse().ok(), NonZeroU32::MIN, ListenTime(now));
        limiter.count_failure("2001:db8::1".parse().ok());
        assert_eq!(
            [allows("2001:db8::2", 1), allows("2001:db8:1::1", 1), allows("2001:db8::1", 60_000)],
            [false, true, true]
        );
    }
}
