//! How many connections agents may have, and for what.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// More would cost more memory than resuming their sessions costs CPU.
const MOST_CONNECTIONS: u64 = 8192;

/// File descriptors that are kept for the registry, the store, Salt and operators.
const RESERVED_DESCRIPTORS: u64 = 128;

pub const MOST_PAGE_CONNECTIONS: usize = 256;

/// An eighth is neither kept nor waiting, so that there is always room for a heartbeat.
#[derive(Clone, Copy)]
pub struct Budget {
    pub all: usize,
    /// Those that stay open between requests.
    pub kept: usize,
    /// Those with a request that waits for SSH keys.
    pub waiting: usize,
}

impl Budget {
    /// Raises the limit on file descriptors first, if it is too low.
    pub fn of_this_process(has_page: bool) -> Self {
        let reserved = RESERVED_DESCRIPTORS + if has_page { MOST_PAGE_CONNECTIONS as u64 } else { 0 };
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, hard)| {
            let wanted = hard.min(MOST_CONNECTIONS + reserved).max(soft);
            setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted)
        });
        let all = limit.saturating_sub(reserved).clamp(16, MOST_CONNECTIONS) as usize;
        Self { all, kept: all * 3 / 8, waiting: all / 2 }
    }
}
