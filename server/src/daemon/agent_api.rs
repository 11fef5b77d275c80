//! The routes on the TLS port. Each request names its id, and is authorised afresh.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{
    BindTokens, BoundTokens, Enroll, Enrolment, Grant, Granted, Heartbeat, Leave, Master, Outcome, Pulse,
    Retire, Retired, SignIn, Terms, Verified, Verify,
};
use saltward_proto::ssh::{AwaitChanges, Changes, Publish, Published};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{FingerprintPrefix, KeyText, MasterConfig};
use tokio::time::{Instant, sleep, timeout_at};

use super::http::{Peer, Routes};
use super::limiter::network_of;
use super::server::Server;
use super::writer::until_settled;
use super::{consul_tokens, downloads, metrics, pinger};
use crate::guardian::{Answer, Ask, CACHE_PATIENCE, Guardian, not_enrolled};
use crate::model::MasterState;
use crate::time::millis;

/// How long a request waits for news before it is answered with none. NAT gateways forget idle connections.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// How long an enrolment waits for the other masters to write its key.
const SPREAD_PATIENCE: Duration = Duration::from_secs(15);

pub fn routes(server: &Arc<Server>) -> Router {
    let routes = Routes::new(server)
        .answer(enroll)
        .answer(heartbeat)
        .answer(sign_in)
        .answer(leave)
        .answer(verify)
        .answer(grant)
        .answer(retire)
        .answer(publish_ssh_keys)
        .answer(await_ssh_changes)
        .answer(bind_tokens);
    routes
        .finish()
        .route("/v1/health", get(metrics::health).with_state(server.clone()))
        .route("/v1/agent/{architecture}", get(downloads::serve).with_state(server.clone()))
}

async fn enroll(server: Arc<Server>, peer: Peer, request: Enroll) -> Result<Enrolment> {
    let (outlook, id) = (server.outlook(), request.id.clone());
    let answer = within_rate(&server, &peer, async {
        let (proved, key) = (proved_key(&peer)?, KeyText::parse(&request.public_key)?);
        key.check_usable()?;
        if key.id() != proved {
            return Err(Kind::Refused.because(
                "key-mismatch",
                "the key in the request is not the one that the connection proved",
            ));
        }
        let endorsed_by = request
            .endorsement
            .and_then(|endorsement| endorsement.signer(&request.id, proved, &outlook.contact.pins));
        let ask = Ask {
            id: request.id,
            key,
            secret: request.secret,
            endorsed_by,
            run: request.run,
            is_repeat: request.is_repeat,
            source: peer.address.map(network_of),
        };
        // A machine can rotate its key, or ask again, as often as it likes.
        let is_of_use = |answer: &Answer| {
            answer.outcome.is_enrolled() && !matches!(answer.outcome, Outcome::Unchanged | Outcome::Rotated)
        };
        let asked = ask.clone();
        let answer = server.act_for(&peer, is_of_use, move |guardian| guardian.enrol(&asked)).await?;
        if answer.awaits_cache {
            let check =
                |Ask { id, key, .. }| server.guardian(move |guardian| guardian.check_accepted(&id, &key));
            until_settled(CACHE_PATIENCE, || check(ask.clone())).await?;
        }
        Ok(answer)
    })
    .await?;
    if answer.is_new_failure {
        server.limiter.count_failure(peer.address);
    }
    server.counters.count_enrolment(answer.outcome);

    let mut warnings = answer.warnings;
    if answer.outcome.is_enrolled() && server.settings().database.is_some() {
        warnings.extend(await_other_masters(&server, id).await);
    }
    let key = if answer.outcome.is_enrolled() {
        Some(server.read_pki(MasterConfig::public_key).await)
    } else {
        None
    };
    let master = key.map(|key| {
        let key = key.unwrap_or_else(|failure| {
            warnings.push(format!("the master's public key is not installed: {}", failure.message));
            None
        });
        Master {
            public_key: key.filter(|_| !outlook.master_keys_differ).map(|key| key.as_str().to_owned()),
            port: server.salt.port,
        }
    });
    Ok(Enrolment {
        outcome: answer.outcome,
        obstacle: answer.obstacle,
        retry_after_ms: millis(answer.retry_after),
        warnings,
        master,
        restart_minion: answer.restart_minion,
        contact: outlook.contact.clone(),
    })
}

/// The minion may try any master first. Returns a warning if one has not taken its key in time.
async fn await_other_masters(server: &Arc<Server>, id: MinionId) -> Option<String> {
    let (deadline, mut pause) = (Instant::now() + SPREAD_PATIENCE, Duration::from_millis(5));
    loop {
        let id = id.clone();
        let behind = server.guardian(move |guardian| guardian.masters_behind(&id)).await;
        match behind {
            Ok((names, _)) if names.is_empty() => return None,
            Ok((names, is_connected)) if !is_connected || Instant::now() >= deadline => {
                return Some(format!("the key has yet to reach the master {}", names.join(", ")));
            }
            Ok(_) => sleep(pause).await,
            Err(failure) => {
                return Some(format!("the key may not have reached every master: {}", failure.message));
            }
        }
        pause = (2 * pause).min(Duration::from_secs(1));
    }
}

async fn heartbeat(server: Arc<Server>, peer: Peer, beat: Heartbeat) -> Result<Pulse> {
    let (interval, outlook) = (server.settings().heartbeat.0, server.outlook());
    let heard = server.roster.heartbeat(proved_key(&peer)?, &beat, interval, server.clock.now());
    server.counters.heartbeats.inc();
    Ok(Pulse {
        enrolled: heard.is_some(),
        interval_ms: millis(interval),
        restart_minion: heard.is_some_and(|heard| heard.restart_minion),
        master_key: heard.and(outlook.master_key),
        contact: outlook.contact.clone(),
    })
}

async fn sign_in(server: Arc<Server>, peer: Peer, SignIn { id, faults }: SignIn) -> Result<Terms> {
    enrolled_key(&server, &peer, &id)?;
    if let Some(faults) = faults {
        server.roster.note_faults(&id, &faults);
    }
    let (salt, settings, outlook) = (&server.salt, server.settings(), server.outlook());
    let (own, signing_key) =
        server.read_pki(|salt| Ok((salt.public_key().unwrap_or_default(), salt.signing_key()))).await?;
    let common = own.as_ref().filter(|_| !outlook.master_keys_differ);
    Ok(Terms {
        key: common.map(KeyText::id),
        public_key: common.map(|key| key.as_str().to_owned()),
        keys: own.iter().map(KeyText::id).chain(outlook.other_master_keys().flatten()).collect(),
        masters: salt.cluster_id.is_none().then(|| 1 + outlook.other_master_keys().count()),
        hosts: settings.minion_master.clone(),
        port: Some(salt.port),
        is_up: server.master.state(settings.master_grace.0) == MasterState::Up,
        signs_key: Some(salt.signing_key_file.is_some()),
        signing_key,
        transport: Some(salt.transport.clone()),
        uses_tls: salt.uses_tls,
    })
}

async fn leave(server: Arc<Server>, peer: Peer, Leave { id, run }: Leave) -> Result<Retired> {
    let key = proved_key(&peer)?;
    let work = move |guardian: &mut Guardian| guardian.leave(&id, key, run);
    let retired = within_rate(&server, &peer, server.act_for(&peer, |&retired| retired, work)).await?;
    if !retired {
        server.limiter.count_failure(peer.address);
    }
    Ok(Retired { retired })
}

async fn verify(server: Arc<Server>, peer: Peer, Verify { id }: Verify) -> Result<Verified> {
    enrolled_key(&server, &peer, &id)?;
    let obstacle = pinger::verify(&server, id).await.err();
    Ok(Verified { signed_in: obstacle.is_none(), obstacle })
}

async fn grant(server: Arc<Server>, peer: Peer, Grant { credential, id, ttl }: Grant) -> Result<Granted> {
    let contact = server.contact();
    let work = move |guardian: &mut Guardian| guardian.grant_for_provisioner(&credential, &id, ttl, contact);
    let new = within_rate(&server, &peer, server.act_for(&peer, |_| true, work)).await?;
    Ok(Granted { token: new.token, token_id: new.token_id.unwrap_or_default() })
}

async fn retire(
    server: Arc<Server>,
    peer: Peer,
    Retire { credential, id, fingerprint }: Retire,
) -> Result<Retired> {
    let fingerprint: FingerprintPrefix =
        fingerprint.parse().map_err(|cause| Kind::Usage.because("bad-request", cause))?;
    let work = move |guardian: &mut Guardian| guardian.retire_for_provisioner(&credential, &id, &fingerprint);
    Ok(Retired {
        retired: within_rate(&server, &peer, server.act_for(&peer, |&retired| retired, work)).await?,
    })
}

async fn publish_ssh_keys(server: Arc<Server>, peer: Peer, request: Publish) -> Result<Published> {
    let (key, source) = (enrolled_key(&server, &peer, &request.id)?, peer.address);
    let work = move |guardian: &mut Guardian| guardian.publish_ssh_keys(key, source, request);
    within_rate(&server, &peer, server.act_for(&peer, |()| false, work)).await.map(|()| Published {})
}

/// A key that is no longer enrolled can learn that it has left its pool, but cannot wait.
async fn await_ssh_changes(server: Arc<Server>, peer: Peer, request: AwaitChanges) -> Result<Changes> {
    let (key, deadline) = (proved_key(&peer)?, Instant::now() + LONGEST_WAIT);
    loop {
        // Another server may have news of a ban.
        server.check_in_touch()?;
        let (changes, news) = server.ledger.changes(&request, key);
        let may_wait = !request.is_first && (changes.published.is_some() || !request.has_published);
        let Some(mut news) = news.filter(|_| may_wait) else {
            return Ok(changes);
        };
        enrolled_key(&server, &peer, &request.id)?;
        let _seat = server.waiting_room.try_acquire().map_err(|_| {
            Kind::Unreachable
                .because("busy", "too many agents are waiting for SSH keys, so news comes some seconds late")
                .next("Give [ssh] to fewer agents, or add a server.")
        })?;
        if timeout_at(deadline, news.changed()).await.is_err() {
            return Ok(changes);
        }
    }
}

async fn bind_tokens(
    server: Arc<Server>,
    peer: Peer,
    BindTokens { id, secrets }: BindTokens,
) -> Result<BoundTokens> {
    let key = enrolled_key(&server, &peer, &id)?;
    let tokens = within_rate(&server, &peer, consul_tokens::identify(&server, &secrets)).await?;
    let bound = tokens.len();
    server.act_for(&peer, |()| false, move |guardian| guardian.bind_consul_tokens(&id, key, &tokens)).await?;
    Ok(BoundTokens { bound })
}

fn enrolled_key(server: &Server, peer: &Peer, id: &MinionId) -> Result<KeyId> {
    let key = proved_key(peer)?;
    let is_enrolled =
        server.roster.get(id).is_some_and(|member| member.key == key && member.standing.managed);
    if is_enrolled { Ok(key) } else { Err(not_enrolled(id)) }
}

fn proved_key(peer: &Peer) -> Result<KeyId> {
    peer.key.ok_or_else(|| {
        Kind::Refused.because("no-certificate", "this route needs a client certificate for the minion's key")
    })
}

/// Does `work` unless the peer's address has failed too often, and counts a refusal against it.
async fn within_rate<T>(server: &Server, peer: &Peer, work: impl Future<Output = Result<T>>) -> Result<T> {
    let most = server.settings().failed_enrolments_per_minute;
    if !server.limiter.allows(peer.address, most, server.clock.now().watch) {
        server.counters.rate_limited.inc();
        return Err(Kind::Unreachable
            .because(
                "rate-limited",
                format_args!("{most} enrolments from this address have failed within a minute"),
            )
            .next("Try again in a minute. The master's log shows who is failing: saltward log"));
    }
    let is_the_peers_fault = |failure: &Failure| matches!(failure.kind, Kind::Refused | Kind::Usage);
    work.await.inspect_err(|failure| {
        if is_the_peers_fault(failure) {
            server.limiter.count_failure(peer.address);
        }
    })
}
