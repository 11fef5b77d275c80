//! Agents' routes on the TLS port. Each request names its id, and is authorised afresh.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use saltward_base::{Kind, Result};
use saltward_proto::messages::{
    BindTokens, BoundTokens, Enroll, Enrolment, Leave, Master, Noted, Outcome, ProvenEnroll, ReportingSignIn,
    Retired, Shutdown, SignIn, Terms, Verified, Verify,
};
use saltward_proto::ssh::{AwaitChanges, Changes, Publish, Published};
use saltward_proto::tpm::{AskChallenge, Challenge};
use saltward_salt::PlainKey;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::master_key::{Asker, Offer};
use super::port::{Allowances, Port, await_key, await_other_masters, check_secret, proved_key};
use super::{heartbeats, provisioners};
use crate::commands::enrol::{Answer, Request};
use crate::commands::{consul, ssh};
use crate::daemon::net::budget::Budget;
use crate::daemon::net::http::{Peer, Routes};
use crate::daemon::net::limiter::network_of;
use crate::daemon::proofs;
use crate::daemon::server::Server;
use crate::daemon::tasks::consul_tokens::ConsulTokens;
use crate::daemon::tasks::peers;
use crate::daemon::tasks::pinger::Verifier;
use crate::guardian::Guardian;
use crate::model::{MasterState, millis};
use crate::ssh::TrustList;

/// How long a request waits for news before it is answered with none. NAT gateways forget idle connections.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub fn routes(
    server: &Arc<Server>,
    trust_list: Arc<TrustList>,
    budget: Budget,
    verifier: Verifier,
    consul_tokens: Arc<ConsulTokens>,
) -> Router {
    let (server, waiting_room) = (server.clone(), Semaphore::new(budget.waiting));
    let (queue, limiter, allowances) = Default::default();
    let port = Arc::new(Port {
        server,
        queue,
        limiter,
        allowances,
        trust_list,
        waiting_room,
        verifier,
        consul_tokens,
    });
    Routes::new(&port)
        .answer(enroll)
        .answer(challenge_tpm)
        .answer(shutdown)
        .answer(heartbeats::over_https)
        .answer(sign_in)
        .answer(leave)
        .answer(verify)
        .answer(publish_ssh_keys)
        .answer(await_ssh_changes)
        .answer(bind_tokens)
        .finish()
        .merge(provisioners::routes(&port))
}

async fn enroll(port: Arc<Port>, peer: Peer, request: ProvenEnroll) -> Result<Enrolment> {
    let server = &port.server;
    let (deployment, id) = (server.deployment(), request.enroll.id.clone());
    let answer = port.within_rate(&peer, decide_enrolment(&port, &peer, request)).await?;
    if answer.is_new_failure {
        port.limiter.count_failure(peer.address);
    }
    server.writer.counters.count_enrolment(answer.outcome);

    let mut warnings = answer.warnings;
    let mut master = None;
    if answer.outcome.is_enrolled() {
        warnings.extend(await_other_masters(server, id.clone()).await);
        let key = server.master.key();
        if key.is_none() {
            warnings
                .push("the master has not shown which key it uses, so the minion is given none".to_owned());
        }
        // A new machine should not go without a key that the server has only just learnt.
        if key.is_some() && deployment.master_key.is_none() {
            peers::refresh(server.clone()).await.ok();
        }
        let offer = Offer::to(server, &id, Asker::Agent, key);
        if matches!(offer, Offer::NotYet) {
            let warning =
                "the master has a new key, and it is not this machine's turn for it: see saltward master key";
            warnings.push(warning.to_owned());
        }
        let public_key = offer.key().map(|key| key.as_str().to_owned());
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

async fn decide_enrolment(port: &Port, peer: &Peer, request: ProvenEnroll) -> Result<Answer> {
    let ProvenEnroll { enroll: Enroll { id, public_key, secret, endorsement, run, is_repeat }, proof, tpm } =
        request;
    let (proved, key) = (proved_key(peer)?, PlainKey::parse(&public_key)?);

    if key.id() != proved {
        let cause = "the key in the request is not the one that the connection proved";
        return Err(Kind::Refused.because("key-mismatch", cause));
    }
    if let Some(secret) = &secret {
        check_secret(secret)?;
    }
    let endorsed_by =
        endorsement.and_then(|it| it.signer(&id, proved, &port.server.deployment().contact.pins));
    let tpm = tpm.and_then(|activation| proofs::tpm::proven(&port.server, &activation, &id, proved));
    let proof = match proof {
        Some(jwt) => Some(proofs::of_minion(&port.server, &jwt, &id, proved).await),
        None => None,
    };
    let is_free = !port.server.roster.members().contains_key(&id);
    let autorejected = if is_free { Some(port.server.master.is_autorejected(&id).await?) } else { None };
    let (source, own) = (peer.address.map(network_of), (id.clone(), key.clone().into()));
    let request = Request {
        id,
        key,
        secret,
        proof,
        tpm,
        endorsed_by,
        run,
        is_repeat,
        autorejected,
        source,
        address: peer.address,
    };
    // A machine can rotate its key, or ask again, as often as it likes.
    let is_of_use = |it: &Answer| {
        it.outcome.is_enrolled() && !matches!(it.outcome, Outcome::Unchanged | Outcome::Rotated)
    };
    let allowances = port.allowances.clone();
    let answer =
        port.act_for(peer, is_of_use, move |guardian| enrol(guardian, &allowances, &request)).await?;
    if answer.awaits_cache {
        await_key(&port.server, own).await?;
    }
    Ok(answer)
}

/// A repeat of a rotation that has been made is always answered, since its machine's old key no longer works.
fn enrol(guardian: &mut Guardian, allowances: &Allowances, request: &Request) -> Result<Answer> {
    let cx = guardian.context();
    let is_rotation =
        cx.roster.get(&request.id).is_some_and(|holder| Some(holder.key) == request.endorsed_by);
    if !is_rotation {
        return guardian.enrol(request);
    }
    let has_rotated = |answer: &Answer| answer.outcome == Outcome::Rotated;
    allowances
        .rotations
        .spend(&request.id.to_string(), cx.now.listened, has_rotated, || guardian.enrol(request))
}

async fn challenge_tpm(port: Arc<Port>, peer: Peer, request: AskChallenge) -> Result<Challenge> {
    port.within_rate(&peer, async { proofs::tpm::challenge(&port.server, &request, proved_key(&peer)?) })
        .await
}

/// Like a heartbeat, it goes to the roster, so that a whole fleet can send it at once.
async fn shutdown(port: Arc<Port>, peer: Peer, Shutdown { id, run }: Shutdown) -> Result<Noted> {
    port.enrolled_key(&peer, &id)?;
    Ok(Noted { noted: port.server.roster.note_shutdown(&id, run, port.server.listening()) })
}

async fn sign_in(port: Arc<Port>, peer: Peer, request: ReportingSignIn) -> Result<Terms> {
    let ReportingSignIn { sign_in: SignIn { id, faults }, readiness } = request;
    let server = &port.server;
    port.enrolled_key(&peer, &id)?;
    if let Some(readiness) = readiness {
        server.roster.note_readiness(&id, readiness, server.writer.now().listened);
    }
    if let Some(faults) = &faults {
        server.roster.note_faults(&id, faults);
    }
    let (salt, settings, deployment) = (&server.master.config, server.settings(), server.deployment());
    let own = server.master.key();
    let signing_key = server.master.read_pki(|salt| Ok(salt.signing_key())).await?;
    // Whoever acts on these terms has just sent a heartbeat or enrolled, and has had the chance of a turn then.
    let offer = Offer::to(server, &id, Asker::Query, own.clone());
    let common = offer.key();
    let is_key_in_doubt = own.as_ref().map(|key| key.id()) != deployment.last_known_key;
    if is_key_in_doubt && faults.is_some() {
        server.roster.note_terms_without_key(&id);
    }
    Ok(Terms {
        key: common.map(|key| key.id()),
        public_key: common.map(|key| key.as_str().to_owned()),
        keys: own.iter().map(|key| key.id()).chain(deployment.other_master_keys().flatten()).collect(),
        is_key_withheld: matches!(offer, Offer::NotYet),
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

async fn publish_ssh_keys(port: Arc<Port>, peer: Peer, mut request: Publish) -> Result<Published> {
    let (key, source) = (port.enrolled_key(&peer, &request.id)?, peer.address);
    ssh::check_and_trim(&mut request, source)?;
    let who = request.id.to_string();
    let allowances = port.allowances.clone();
    let work = move |guardian: &mut Guardian| {
        let now = guardian.context().now.listened;
        let publish = || guardian.transact(|tx| ssh::publish(tx, key, source, request));
        allowances.ssh_publications.spend(&who, now, |&has_changed| has_changed, publish)
    };
    port.within_rate(&peer, port.act_for(&peer, |_| false, work)).await.map(|_| Published {})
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
    let allowances = port.allowances.clone();
    let work = move |guardian: &mut Guardian| {
        let now = guardian.context().now.listened;
        let bind = || guardian.transact(|tx| consul::bind(tx, &id, key, &tokens));
        allowances.consul_bindings.spend(&id.to_string(), now, |&has_changed| has_changed, bind)
    };
    port.act_for(&peer, |_| false, work).await.map(|_| BoundTokens { bound })
}
