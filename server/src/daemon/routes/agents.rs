//! The routes on the TLS port. Each request names its id, and is authorised afresh.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use saltward_base::{Kind, Result};
use saltward_proto::messages::{
    Admit, Admitted, BindTokens, BoundTokens, Enroll, Enrolment, FullHeartbeat, Granted, GrantedScript,
    Leave, Master, Outcome, Pulse, Retire, RetireGranted, Retired, ScriptedGrant, SignIn, Terms, Verified,
    Verify,
};
use saltward_proto::pace::Backoff;
use saltward_proto::ssh::{AwaitChanges, Changes, Publish, Published};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{KeyText, MasterConfig};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use crate::commands::enrol::{Answer, Request};
use crate::commands::{consul, provisioner, read_back, ssh};
use crate::daemon::net::budget::Budget;
use crate::daemon::net::http::{Peer, Routes};
use crate::daemon::net::limiter::{Limiter, network_of};
use crate::daemon::net::queue::RequestQueue;
use crate::daemon::parts::writer::until_settled;
use crate::daemon::server::Server;
use crate::daemon::tasks::consul_tokens::ConsulTokens;
use crate::daemon::tasks::pinger::Verifier;
use crate::guardian::{CACHE_PATIENCE, Guardian, REPLICATION_PATIENCE, SETTLE_PATIENCE};
use crate::model::{MasterState, millis};
use crate::roster::not_enrolled;
use crate::ssh::TrustList;

/// How long a request waits for news before it is answered with none. NAT gateways forget idle connections.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// What only the TLS port needs.
struct Port {
    server: Arc<Server>,
    queue: RequestQueue,
    limiter: Limiter,
    trust_list: Arc<TrustList>,
    /// For requests that wait for SSH keys.
    waiting_room: Semaphore,
    verifier: Verifier,
    consul_tokens: Arc<ConsulTokens>,
}

pub fn routes(
    server: &Arc<Server>,
    trust_list: Arc<TrustList>,
    budget: Budget,
    verifier: Verifier,
    consul_tokens: Arc<ConsulTokens>,
) -> Router {
    let (server, waiting_room) = (server.clone(), Semaphore::new(budget.waiting));
    let (queue, limiter) = Default::default();
    let port = Port { server, queue, limiter, trust_list, waiting_room, verifier, consul_tokens };
    Routes::new(&port.into())
        .answer(enroll)
        .answer(heartbeat)
        .answer(sign_in)
        .answer(leave)
        .answer(verify)
        .answer(grant)
        .answer(admit)
        .answer(retire)
        .answer(retire_granted)
        .answer(publish_ssh_keys)
        .answer(await_ssh_changes)
        .answer(bind_tokens)
        .finish()
}

async fn enroll(port: Arc<Port>, peer: Peer, request: Enroll) -> Result<Enrolment> {
    let server = &port.server;
    let (deployment, id) = (server.deployment(), request.id.clone());
    let answer = port.within_rate(&peer, decide_enrolment(&port, &peer, request)).await?;
    if answer.is_new_failure {
        port.limiter.count_failure(peer.address);
    }
    server.writer.counters.count_enrolment(answer.outcome);

    let mut warnings = answer.warnings;
    let mut master = None;
    if answer.outcome.is_enrolled() {
        warnings.extend(await_other_masters(server, id).await);
        let key = server.master.read_pki(MasterConfig::public_key).await;
        let failure = key.as_ref().err().map(|failure| &failure.message);
        warnings.extend(failure.map(|cause| format!("the master's public key is not installed: {cause}")));
        let key = key.unwrap_or_default().filter(|_| !deployment.master_keys_differ);
        let public_key = key.map(|key| key.as_str().to_owned());
        master = Some(Master { public_key, port: server.master.config.port });
    }
    Ok(Enrolment {
        outcome: answer.outcome,
        obstacle: answer.obstacle,
        retry_after_ms: millis(answer.retry_after),
        warnings,
        master,
        restart_minion: answer.restart_minion,
        contact: deployment.contact.clone(),
    })
}

async fn decide_enrolment(port: &Port, peer: &Peer, request: Enroll) -> Result<Answer> {
    let Enroll { id, public_key, secret, endorsement, run, is_repeat, .. } = request;
    let (proved, key) = (proved_key(peer)?, KeyText::parse(&public_key)?);
    key.check_usable()?;
    if key.id() != proved {
        let cause = "the key in the request is not the one that the connection proved";
        return Err(Kind::Refused.because("key-mismatch", cause));
    }
    let endorsed_by =
        endorsement.and_then(|it| it.signer(&id, proved, &port.server.deployment().contact.pins));
    let (source, own) = (peer.address.map(network_of), (id.clone(), key.clone()));
    let request = Request { id, key, secret, endorsed_by, run, is_repeat, source, address: peer.address };
    // A machine can rotate its key, or ask again, as often as it likes.
    let is_of_use = |it: &Answer| {
        it.outcome.is_enrolled() && !matches!(it.outcome, Outcome::Unchanged | Outcome::Rotated)
    };
    let answer = port.act_for(peer, is_of_use, move |guardian| guardian.enrol(&request)).await?;
    if answer.awaits_cache {
        await_key(&port.server, own).await?;
    }
    Ok(answer)
}

/// Reads a key back from the store, which it may not reach until Salt has cleared its cache.
async fn await_key(server: &Server, own: (MinionId, KeyText)) -> Result<()> {
    let check = |(id, key)| server.writer.look(move |cx| read_back::check_accepted(cx, &id, &key));
    until_settled(CACHE_PATIENCE, || check(own.clone())).await
}

/// The minion may try any master first. Returns a warning if one has not taken its key in time.
async fn await_other_masters(server: &Arc<Server>, id: MinionId) -> Option<String> {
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

async fn heartbeat(port: Arc<Port>, peer: Peer, full: FullHeartbeat) -> Result<Pulse> {
    let server = &port.server;
    let (settings, deployment, now) = (server.settings(), server.deployment(), server.writer.now());
    let (key, interval) = (proved_key(&peer)?, settings.heartbeat.0);
    let heard = server.roster.heartbeat(key, peer.address, &full, interval, now);
    let rotate = heard.and(full.beat.run).is_some()
        && server.invitations.is_turn_of(key, &full, settings.key_rotations_per_minute, now.listened);
    server.writer.counters.heartbeats.inc();
    Ok(Pulse {
        enrolled: heard.is_some(),
        interval_ms: millis(interval),
        restart_minion: heard.is_some_and(|heard| heard.restart_minion),
        master_key: heard.and(deployment.master_key),
        minion_down: heard.is_some_and(|heard| heard.minion_down),
        rotate,
        contact: deployment.contact.clone(),
    })
}

async fn sign_in(port: Arc<Port>, peer: Peer, SignIn { id, faults }: SignIn) -> Result<Terms> {
    let server = &port.server;
    port.enrolled_key(&peer, &id)?;
    if let Some(faults) = faults {
        server.roster.note_faults(&id, &faults);
    }
    let (salt, settings, deployment) = (&server.master.config, server.settings(), server.deployment());
    let (own, signing_key) = server
        .master
        .read_pki(|salt| Ok((salt.public_key().unwrap_or_default(), salt.signing_key())))
        .await?;
    let common = own.as_ref().filter(|_| !deployment.master_keys_differ);
    Ok(Terms {
        key: common.map(KeyText::id),
        public_key: common.map(|key| key.as_str().to_owned()),
        keys: own.iter().map(KeyText::id).chain(deployment.other_master_keys().flatten()).collect(),
        masters: salt.cluster_id.is_none().then(|| 1 + deployment.other_master_keys().count()),
        hosts: settings.minion_master.clone(),
        port: Some(salt.port),
        is_up: server.master_state() == MasterState::Up,
        signs_key: Some(salt.signing_key_file.is_some()),
        signing_key,
        transport: Some(salt.transport.clone()),
        uses_tls: salt.uses_tls,
    })
}

async fn leave(port: Arc<Port>, peer: Peer, Leave { id, run }: Leave) -> Result<Retired> {
    let key = proved_key(&peer)?;
    let work = move |guardian: &mut Guardian| guardian.leave(&id, key, run);
    let retired = port.within_rate(&peer, port.act_for(&peer, |&retired| retired, work)).await?;
    if !retired {
        port.limiter.count_failure(peer.address);
    }
    Ok(Retired { retired })
}

async fn verify(port: Arc<Port>, peer: Peer, Verify { id }: Verify) -> Result<Verified> {
    port.enrolled_key(&peer, &id)?;
    let obstacle = port.verifier.verify(id).await.err();
    Ok(Verified { signed_in: obstacle.is_none(), obstacle })
}

async fn grant(port: Arc<Port>, peer: Peer, request: ScriptedGrant) -> Result<GrantedScript> {
    let ScriptedGrant { grant, script } = request;
    let work = move |guardian: &mut Guardian| guardian.transact(|tx| provisioner::grant(tx, grant));
    let made = port.within_rate(&peer, port.act_for(&peer, |_| true, work)).await?;
    let new = made.reveal(port.server.deployment().contact.clone(), &script);
    Ok(GrantedScript {
        granted: Granted { token: new.token, token_id: new.token_id.unwrap_or_default() },
        script: new.script,
    })
}

async fn admit(port: Arc<Port>, peer: Peer, Admit { credential, id, public_key }: Admit) -> Result<Admitted> {
    let key = KeyText::pasted(&public_key)?;
    let own = (id.clone(), key.clone());
    let work = move |guardian: &mut Guardian| guardian.admit(&credential, &id, &key);
    let is_of_use = |it: &Admitted| it.outcome != Outcome::Unchanged;
    let mut admitted = port.within_rate(&peer, port.act_for(&peer, is_of_use, work)).await?;
    await_key(&port.server, own).await?;
    admitted.warnings.extend(await_other_masters(&port.server, admitted.id.clone()).await);
    Ok(admitted)
}

async fn retire_granted(port: Arc<Port>, peer: Peer, it: RetireGranted) -> Result<Retired> {
    let work = move |guardian: &mut Guardian| guardian.retire_granted(&it.credential, &it.id, &it.token_id);
    Ok(Retired { retired: port.within_rate(&peer, port.act_for(&peer, |&retired| retired, work)).await? })
}

async fn retire(port: Arc<Port>, peer: Peer, request: Retire) -> Result<Retired> {
    let key = request.fingerprint.parse().map_err(|cause| Kind::Usage.because("bad-request", cause))?;
    let work = move |guardian: &mut Guardian| guardian.retire(&request.credential, &request.id, &key);
    Ok(Retired { retired: port.within_rate(&peer, port.act_for(&peer, |&retired| retired, work)).await? })
}

async fn publish_ssh_keys(port: Arc<Port>, peer: Peer, request: Publish) -> Result<Published> {
    let (key, source) = (port.enrolled_key(&peer, &request.id)?, peer.address);
    let work = move |guardian: &mut Guardian| guardian.transact(|tx| ssh::publish(tx, key, source, request));
    port.within_rate(&peer, port.act_for(&peer, |()| false, work)).await.map(|()| Published {})
}

/// A key that is no longer enrolled can learn that it has left its pool, but cannot wait.
async fn await_ssh_changes(port: Arc<Port>, peer: Peer, request: AwaitChanges) -> Result<Changes> {
    let (key, deadline) = (proved_key(&peer)?, Instant::now() + LONGEST_WAIT);
    loop {
        // Another server may have news of a ban.
        port.server.troubles.check_in_touch()?;
        let (changes, news) = port.trust_list.changes(&request, key);
        let may_wait = !request.is_first && (changes.published.is_some() || !request.has_published);
        let Some(mut news) = news.filter(|_| may_wait) else {
            return Ok(changes);
        };
        port.enrolled_key(&peer, &request.id)?;
        let _seat = port.waiting_room.try_acquire().map_err(|_| {
            Kind::Unreachable
                .because("busy", "too many agents are waiting for SSH keys, so news comes some seconds late")
                .next("Give [ssh] to fewer agents, or add a server.")
        })?;
        if timeout_at(deadline, news.changed()).await.is_err() {
            return Ok(changes);
        }
    }
}

async fn bind_tokens(port: Arc<Port>, peer: Peer, request: BindTokens) -> Result<BoundTokens> {
    let BindTokens { id, secrets } = request;
    let key = port.enrolled_key(&peer, &id)?;
    let tokens = port.within_rate(&peer, port.consul_tokens.identify(&port.server, &secrets)).await?;
    let bound = tokens.len();
    let work = move |guardian: &mut Guardian| guardian.transact(|tx| consul::bind(tx, &id, key, &tokens));
    port.act_for(&peer, |()| false, work).await.map(|()| BoundTokens { bound })
}

fn proved_key(peer: &Peer) -> Result<KeyId> {
    peer.key.ok_or_else(|| {
        Kind::Refused.because("no-certificate", "this route needs a client certificate for the minion's key")
    })
}

impl Port {
    fn enrolled_key(&self, peer: &Peer, id: &MinionId) -> Result<KeyId> {
        let (key, member) = (proved_key(peer)?, self.server.roster.get(id));
        let is_enrolled = member.is_some_and(|member| member.key == key && member.record.managed);
        if is_enrolled { Ok(key) } else { Err(not_enrolled(id)) }
    }

    /// Takes a turn in the peer's name. `is_of_use` tells a change to the fleet from what could be asked for ever.
    async fn act_for<T, W>(&self, peer: &Peer, is_of_use: fn(&T) -> bool, work: W) -> Result<T>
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
    async fn within_rate<T>(&self, peer: &Peer, work: impl Future<Output = Result<T>>) -> Result<T> {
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
