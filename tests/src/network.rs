//! A network with a firewall of its own.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use crate::{run, skip};

/// A namespace that only the calling thread, and the processes that it starts afterwards, are in. It has only loopback.
pub struct Network(());

impl Network {
    /// Skips the test where that is not allowed.
    pub fn enter() -> Option<Self> {
        if let Err(error) = unshare(CloneFlags::CLONE_NEWNET) {
            skip(&format!("a network namespace needs root: {error}"));
            return None;
        }
        run(Command::new("ip").args(["link", "set", "lo", "up"])).succeeds();
        Some(Self(()))
    }

    /// Makes these the only rules for packets that arrive, in nftables' words.
    pub fn filter(&self, rules: &str) {
        let chain = format!("chain arriving {{ type filter hook input priority 0; {rules} }}");
        run(Command::new("nft").arg(format!("flush ruleset; table inet test {{ {chain}; }}"))).succeeds();
    }

    /// How many packets have met the first rule that has a `counter`.
    pub fn counted(&self) -> u64 {
        let rules = run(Command::new("nft").args(["list", "ruleset"])).succeeds().stdout;
        rules.split("counter packets ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
    }
}
