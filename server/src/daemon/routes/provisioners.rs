//! Provisioners' routes on the TLS port. Each request has a credential, or a proof in its place.

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::post;
use axum::{Extension, Json, Router};
use saltward_base::{Kind, Result};
use saltward_proto::inventory::{Report, Reported};
use saltward_proto::messages::{
    Admit, Admitted, Grant, Granted, GrantedScript, Outcome, Request as _, Retire, RetireGranted, Retired,
    ScriptedGrant,
};
use saltward_proto::{MinionId, Secret, proof};
use saltward_salt::PlainKey;

use super::port::{Allowances, Port, await_key, await_other_masters, check_secret};
use crate::commands::provisioner::{self, Credential, Provisioner};
use crate::daemon::net::http::{Peer, Routes, bearer, parse, refusal, unreadable};
use crate::daemon::net::large_bodies;
use crate::daemon::proofs;
use crate::daemon::tasks::inventory;
use crate::guardian::Guardian;
use crate::model::Event;

pub fn routes(port: &Arc<Port>) -> Router {
    let own = port.clone();
    let route = post(async move |Extension(peer), request| {
        report(&own, &peer, request).await.map(Json).map_err(refusal)
    });
    Routes::new(port)
        .answer(grant)
        .answer(admit)
        .answer(retire)
        .answer(retire_granted)
        .router()
        .route(Report::PATH, route)
}

async fn grant(port: Arc<Port>, peer: Peer, request: ScriptedGrant) -> Result<GrantedScript> {
    let ScriptedGrant { grant: Grant { credential, id, ttl }, script } = request;
    let credential = checked(&port, &peer, credential, Some(&id)).await?;
    let allowances = port.allowances.clone();
    let work = move |guardian: &mut Guardian| {
        as_a_grant(guardian, &allowances, &credential, &id, |guardian| {
            guardian.transact(|tx| provisioner::grant(tx, &credential, id.clone(), ttl))
        })
    };
    let made = port.within_rate(&peer, port.act_for(&peer, |_| true, work)).await?;
    let new = made.reveal(port.server.deployment().contact.clone(), &script, None);
    Ok(GrantedScript {
        granted: Granted { token: new.token, token_id: new.token_id.unwrap_or_default() },
        script: new.script,
    })
}

async fn admit(port: Arc<Port>, peer: Peer, Admit { credential, id, public_key }: Admit) -> Result<Admitted> {
    let (key, credential) =
        (PlainKey::pasted(&public_key)?, checked(&port, &peer, credential, Some(&id)).await?);
    let own = (id.clone(), key.clone().into());
    let allowances = port.allowances.clone();
    let work = move |guardian: &mut Guardian| {
        as_a_grant(guardian, &allowances, &credential, &id, |guardian| guardian.admit(&credential, &id, &key))
    };
    let is_of_use = |it: &Admitted| it.outcome != Outcome::Unchanged;
    let mut admitted = port.within_rate(&peer, port.act_for(&peer, is_of_use, work)).await?;
    await_key(&port.server, own).await?;
    admitted.warnings.extend(await_other_masters(&port.server, admitted.id.clone()).await);
    Ok(admitted)
}

/// Counts `work` against the provisioner's allowance of grants.
fn as_a_grant<T>(
    guardian: &mut Guardian,
    allowances: &Allowances,
    credential: &Credential,
    id: &MinionId,
    work: impl FnOnce(&mut Guardian) -> Result<T>,
) -> Result<T> {
    let who = format!("the provisioner {}", Provisioner::of(guardian.context(), credential, Some(id))?.id);
    allowances.grants.spend(&who, guardian.context().now.listened, |_| true, || work(guardian))
}

async fn retire_granted(port: Arc<Port>, peer: Peer, it: RetireGranted) -> Result<Retired> {
    let credential = checked(&port, &peer, it.credential, Some(&it.id)).await?;
    let work = move |guardian: &mut Guardian| guardian.retire_granted(&credential, &it.id, &it.token_id);
    Ok(Retired { retired: port.within_rate(&peer, port.act_for(&peer, |&retired| retired, work)).await? })
}

async fn retire(port: Arc<Port>, peer: Peer, request: Retire) -> Result<Retired> {
    let key = request.fingerprint.parse().map_err(|cause| Kind::Usage.because("bad-request", cause))?;
    let credential = checked(&port, &peer, request.credential, Some(&request.id)).await?;
    let work = move |guardian: &mut Guardian| guardian.retire(&credential, &request.id, &key);
    Ok(Retired { retired: port.within_rate(&peer, port.act_for(&peer, |&retired| retired, work)).await? })
}

/// The credential is in the head, and is checked before the body is read, which may be large.
async fn report(port: &Arc<Port>, peer: &Peer, request: Request) -> Result<Reported> {
    let (head, body) = request.into_parts();
    let credential = bearer(&head.headers).ok_or_else(|| unreadable("it has no bearer token"))?;
    let credential = checked(port, peer, credential.to_owned().into(), None).await?;
    let work = move |guardian: &mut Guardian| Provisioner::of(guardian.context(), &credential, None);
    let provisioner = port.within_rate(peer, port.act_for(peer, |_| true, work)).await?;
    let _unhurried = peer.take_time();
    let server = port.server.clone();
    let actor = provisioner.actor(&peer.name).into();
    let work = move |report| inventory::take_in(server, actor, provisioner.remit(), report);
    large_bodies::work_on(body, parse::<Report>, work).await
}

/// A proof is checked here. A secret is checked in its turn, against the registry.
async fn checked(port: &Port, peer: &Peer, credential: Secret, id: Option<&MinionId>) -> Result<Credential> {
    if !proof::is_proof(&credential) {
        check_secret(&credential)?;
        return Ok(Credential::Secret(credential));
    }
    let check = async {
        let unproven = match proofs::of_provisioner(&port.server, &credential, id, peer.key).await {
            Ok(provisioner) => return Ok(Credential::Proven(provisioner)),
            Err(unproven) if unproven.told.kind == Kind::Unreachable => return Err(unproven.told),
            Err(unproven) => unproven,
        };
        let (id, detail) = (id.cloned(), format!("a provisioner asked, and {}", unproven.detail));
        let log = move |guardian: &mut Guardian| {
            guardian.transact(|tx| tx.log(Event::Refused, id.as_ref(), None, detail))
        };
        port.act_for(peer, |_| false, log).await.and(Err(unproven.told))
    };
    port.within_rate(peer, check).await
}
