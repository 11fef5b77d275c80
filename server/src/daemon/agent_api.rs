//! The routes on the TLS port. Each request names its id, and is authorised afresh.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::KeyId;
use saltward_proto::messages::{
    Enroll, Enrolment, Grant, Granted, Heartbeat, Leave, Master, Pulse, Retire, Retired, Verified, Verify,
};
use saltward_salt::{FingerprintPrefix, KeyText};

use super::http::{Peer, Routes};
use super::server::Server;
use super::{downloads, metrics, pinger};
use crate::guardian::{Ask, Guardian};
use crate::lock;
use crate::time::millis;

pub fn routes(server: &Arc<Server>) -> Router {
    let routes = Routes::new(server)
        .answer(enroll)
        .answer(heartbeat)
        .answer(leave)
        .answer(verify)
        .answer(grant)
        .answer(retire);
    routes
        .finish()
        .route("/v1/health", get(metrics::health).with_state(server.clone()))
        .route("/v1/agent/{architecture}", get(downloads::serve).with_state(server.clone()))
}

async fn enroll(server: Arc<Server>, peer: Peer, request: Enroll) -> Result<Enrolment> {
    let contact = server.contact();
    let answer = within_rate(&server, &peer, async {
        let (proved, key) = (proved_key(&peer)?, KeyText::parse(&request.public_key)?);
        if key.id() != proved {
            return Err(Kind::Refused.because(
                "key-mismatch",
                "the key in the request is not the one that the connection proved",
            ));
        }
        let endorsed_by = request
            .endorsement
            .and_then(|endorsement| endorsement.signer(&request.id, proved, &contact.pins));
        let ask = Ask { id: request.id, key, secret: request.secret, endorsed_by };
        server.act(&peer.name, move |guardian| guardian.enrol(&ask)).await
    })
    .await?;
    if answer.is_new_failure {
        server.limiter.count_failure(peer.address);
    }
    server.counters.count_enrolment(answer.outcome);

    let mut warnings = answer.warnings;
    let master = answer.outcome.is_enrolled().then(|| {
        let key = server.salt.public_key().unwrap_or_else(|failure| {
            warnings.push(format!("the master's public key is not installed: {}", failure.message));
            None
        });
        Master { public_key: key.map(|key| key.as_str().to_owned()), port: server.salt.port }
    });
    Ok(Enrolment {
        outcome: answer.outcome,
        obstacle: answer.obstacle,
        retry_after_ms: millis(answer.retry_after),
        warnings,
        master,
        restart_minion: answer.restart_minion,
        contact,
    })
}

async fn heartbeat(server: Arc<Server>, peer: Peer, beat: Heartbeat) -> Result<Pulse> {
    let interval = server.settings().heartbeat.0;
    let heard = server.roster.heartbeat(proved_key(&peer)?, &beat, interval, server.clock.now());
    server.counters.heartbeats.inc();
    Ok(Pulse {
        enrolled: heard.is_some(),
        interval_ms: millis(interval),
        restart_minion: heard.is_some_and(|heard| heard.restart_minion),
        master_key: heard.and(*lock(&server.master_key)),
        contact: server.contact(),
    })
}

async fn leave(server: Arc<Server>, peer: Peer, Leave { id }: Leave) -> Result<Retired> {
    let key = proved_key(&peer)?;
    let retired =
        within_rate(&server, &peer, server.act(&peer.name, move |guardian| guardian.leave(&id, key))).await?;
    Ok(Retired { retired })
}

async fn verify(server: Arc<Server>, peer: Peer, Verify { id }: Verify) -> Result<Verified> {
    let key = proved_key(&peer)?;
    if server.roster.get(&id).is_none_or(|member| member.key != key) {
        return Err(Kind::Refused
            .because("not-enrolled", format_args!("the master does not accept this machine's key for {id}"))
            .next("Run saltward-agent enroll to learn why."));
    }
    let obstacle = pinger::verify(&server, id).await.err();
    Ok(Verified { signed_in: obstacle.is_none(), obstacle })
}

async fn grant(server: Arc<Server>, peer: Peer, Grant { credential, id, ttl }: Grant) -> Result<Granted> {
    let contact = server.contact();
    let work = move |guardian: &mut Guardian| guardian.grant_for_provisioner(&credential, &id, ttl, contact);
    let new = within_rate(&server, &peer, server.act(&peer.name, work)).await?;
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
    Ok(Retired { retired: within_rate(&server, &peer, server.act(&peer.name, work)).await? })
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
