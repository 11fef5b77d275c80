//! What agents' and provisioners' routes share.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_proto::pace::Backoff;
use saltward_proto::{KeyId, MinionId, Secret};
use saltward_salt::KeyText;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::commands::read_back;
use crate::daemon::net::allowance::Allowance;
use crate::daemon::net::fields;
use crate::daemon::net::http::Peer;
use crate::daemon::net::limiter::Limiter;
use crate::daemon::net::queue::RequestQueue;
use crate::daemon::parts::writer::until_settled;
use crate::daemon::server::Server;
use crate::daemon::tasks::consul_tokens::ConsulTokens;
use crate::daemon::tasks::pinger::Verifier;
use crate::guardian::{CACHE_PATIENCE, Guardian, REPLICATION_PATIENCE, SETTLE_PATIENCE};
use crate::roster::not_enrolled;
use crate::ssh::TrustList;

/// An honest machine makes a few in a year, or at each boot.
const MAX_CHANGES_PER_HOUR: u32 = 100;

const MAX_GRANTS_PER_HOUR: u32 = 10_000;

/// No secret that a server has made comes near it.
const MAX_SECRET_BYTES: usize = 256;

/// For what each id or provisioner could otherwise add to the registry as fast as the server can write.
pub struct Allowances {
    pub rotations: Allowance,
    pub ssh_publications: Allowance,
    pub consul_bindings: Allowance,
    pub grants: Allowance,
}

impl Default for Allowances {
    fn default() -> Self {
        Self {
            rotations: Allowance::new("key rotations", MAX_CHANGES_PER_HOUR),
            ssh_publications: Allowance::new("changes of SSH keys", MAX_CHANGES_PER_HOUR),
            consul_bindings: Allowance::new("changes of Consul tokens", MAX_CHANGES_PER_HOUR),
            grants: Allowance::new("grants", MAX_GRANTS_PER_HOUR),
        }
    }
}

/// A secret is hashed in the writer's turn, so a long one is refused before that.
pub fn check_secret(secret: &Secret) -> Result<()> {
    fields::check_length("the secret", secret.expose().len(), MAX_SECRET_BYTES)
}

/// What only the TLS port needs.
pub struct Port {
    pub server: Arc<Server>,
    pub queue: RequestQueue,
    pub limiter: Limiter,
    pub allowances: Arc<Allowances>,
    pub trust_list: Arc<TrustList>,
    /// For requests that wait for SSH keys.
    pub waiting_room: Semaphore,
    pub verifier: Verifier,
    pub consul_tokens: Arc<ConsulTokens>,
}

pub fn proved_key(peer: &Peer) -> Result<KeyId> {
    peer.key.ok_or_else(|| {
        Kind::Refused.because("no-certificate", "this route needs a client certificate for the minion's key")
    })
}

impl Port {
    pub fn enrolled_key(&self, peer: &Peer, id: &MinionId) -> Result<KeyId> {
        let (key, member) = (proved_key(peer)?, self.server.roster.get(id));
        let is_enrolled = member.is_some_and(|member| member.is_enrolled_with(key));
        if is_enrolled { Ok(key) } else { Err(not_enrolled(id)) }
    }

    /// Takes a turn in the peer's name. `is_of_use` tells a change to the fleet from what could be asked for ever.
    pub async fn act_for<T, W>(&self, peer: &Peer, is_of_use: fn(&T) -> bool, work: W) -> Result<T>
    where
        T: Send + 'static,
        W: FnOnce(&mut Guardian) -> Result<T> + Clone + Send + Sync + 'static,
    {
        until_settled(SETTLE_PATIENCE, || {
            let (actor, work) = (peer.name.clone(), work.clone());
            self.queue.pass(peer.address, async move {
                let result =
                    self.server.writer.turn(move |guardian| work(guardian.on_behalf_of(&actor))).await;
                let was_of_use = result.as_ref().is_ok_and(is_of_use);
                (result, was_of_use)
            })
        })
        .await
    }

    /// Does `work` unless the peer's address has failed too often, and counts a refusal against it.
    pub async fn within_rate<T>(&self, peer: &Peer, work: impl Future<Output = Result<T>>) -> Result<T> {
        let most = self.server.settings().failed_enrolments_per_minute;
        if !self.limiter.allows(peer.address, most, self.server.writer.now().listened) {
            self.server.writer.counters.rate_limited.inc();
            let cause = format!("{most} enrolments from this address have failed within a minute");
            let next = "Try again in a minute. The master's log shows who is failing: saltward log";
            return Err(Kind::Unreachable.because("rate-limited", cause).next(next));
        }
        work.await.inspect_err(|failure| {
            if matches!(failure.kind, Kind::Refused | Kind::Usage) {
                self.limiter.count_failure(peer.address);
            }
        })
    }
}

/// Reads a key back from the store, which it may not reach until Salt has cleared its cache.
pub async fn await_key(server: &Server, own: (MinionId, KeyText)) -> Result<()> {
    let check = |(id, key)| server.writer.look(move |cx| read_back::check_accepted(cx, &id, &key));
    until_settled(CACHE_PATIENCE, || check(own.clone())).await
}

/// The minion may try any master first. Returns a warning if one has not taken its key in time.
pub async fn await_other_masters(server: &Arc<Server>, id: MinionId) -> Option<String> {
    // Without a shared registry there are none.
    server.settings().database.as_ref()?;
    let deadline = Instant::now() + REPLICATION_PATIENCE;
    let mut backoff = Backoff::between(Duration::from_millis(5), Duration::from_secs(1));
    loop {
        let id = id.clone();
        let behind = server.writer.look(move |cx| {
            let (absent, behind) = (cx.absent_masters()?, cx.masters_owed(&id)?);
            let names: Vec<_> = behind.iter().map(|master| master.name.clone()).collect();
            Ok((names, behind.iter().any(|master| !absent.contains(master))))
        });
        match behind.await {
            Ok((names, _)) if names.is_empty() => return None,
            Ok((names, is_connected)) if !is_connected || Instant::now() >= deadline => {
                return Some(format!("the key has yet to reach the master {}", names.join(", ")));
            }
            Ok(_) => sleep(backoff.next_pause()).await,
            Err(failure) => {
                return Some(format!("the key may not have reached every master: {}", failure.message));
            }
        }
    }
}
