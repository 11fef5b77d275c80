//! The routes on the Unix socket.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use saltward_base::{Kind, Result};
use saltward_proto::Contact;

use super::downloads;
use crate::api::*;
use crate::commands::tokens;
use crate::daemon::net::http::{Peer, Routes, in_pieces, refusal};
use crate::daemon::parts::writer::{STUCK, until_settled};
use crate::daemon::server::Server;
use crate::daemon::tasks::{jobs, key_rotation, peers, survey};
use crate::guardian::{Guardian, SETTLE_PATIENCE};
use crate::registry::{DOWN, Transaction};
use crate::state_dir::StateDir;
use crate::views;

/// How many log entries one reply holds.
const LOG_PAGE: u64 = 2000;

pub fn routes(server: &Arc<Server>, state_dir: &Path) -> Router {
    let routes = Routes::new(server)
        .answer(create_token)
        .answer(|server, peer, it: RevokeToken| act(server, peer, move |tx| tokens::revoke(tx, &it.token_id)))
        .answer(|server, peer, it: ExtendToken| {
            act(server, peer, move |tx| tokens::extend(tx, &it.token_id, it.ttl))
        })
        .answer(|server, _, _: ListAgents| downloads::architectures(server))
        .answer(|server, _, _: ListTokens| server.view(views::tokens::list))
        .answer(|server, _, _: ListMasters| server.view(views::masters::list))
        .answer(|server, _, _: ListClaimedTokens| server.view(|cx| cx.claimed_consul_tokens()))
        .answer(|server, _, it: ReadLog| server.view(move |cx| cx.search_log(&it, cx.now, LOG_PAGE)))
        .answer_with(in_pieces, list)
        .answer(read_history)
        .answer(|server, _, _: ListPools| server.fresh_view(views::pools::list))
        .answer(|server, _, it: ListSshMembers| {
            server.fresh_view(move |cx| views::list::ssh_members(cx, it.pool))
        })
        .answer(show)
        .answer(get_status)
        .answer(get_identity)
        .answer(|server, peer, order| jobs::order(server, peer.name, order))
        .answer(|server, peer, prune| jobs::prune(server, peer.name, prune))
        .answer(|server, _, it| key_rotation::progress(server, it))
        .answer(|server, _, _: GetProgress| async move { Ok(server.progress.step()) });
    let (server, folder) = (server.clone(), state_dir.to_owned());
    routes.finish().route(BACKUP_PATH, post(async move || back_up(&server, folder).await.map_err(refusal)))
}

/// One transaction in the operator's name.
async fn act<T: Send + 'static>(
    server: Arc<Server>,
    peer: Peer,
    work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
) -> Result<T> {
    server.writer.turn(move |guardian| guardian.on_behalf_of(&peer.name).transact(work)).await
}

async fn create_token(server: Arc<Server>, peer: Peer, request: CreateToken) -> Result<NewToken> {
    let contact = server.deployment().contact.clone();
    act(server, peer, |tx| tokens::create(tx, request, None, contact)).await
}

async fn list(server: Arc<Server>, _: Peer, filter: List) -> Result<Vec<KeyRow>> {
    survey::await_first(&server).await;
    server.fresh_view(move |cx| views::list::keys(cx, &filter)).await
}

async fn read_history(server: Arc<Server>, _: Peer, _: ReadHistory) -> Result<Option<String>> {
    server.catch_up().await;
    survey::read_history(&server).await.map(|()| views::evidence::no_history(&server.master.config))
}

/// It has the id's files read first, since a network file system gives no hints.
async fn show(server: Arc<Server>, peer: Peer, Show { id }: Show) -> Result<Explanation> {
    let own = id.clone();
    let settle = move |guardian: &mut Guardian| match guardian.on_behalf_of(&peer.name).settle(&own, false) {
        // A file that cannot be read is one of the things to explain.
        Err(_) if guardian.context().findings().faults.contains_key(&own) => Ok(()),
        settled => settled,
    };
    let settled = until_settled(SETTLE_PATIENCE, || server.writer.turn(settle.clone()));
    let was_read = server.writer.unless_hung(SETTLE_PATIENCE, settled).await.transpose()?.is_some();
    survey::try_to_read(&server, &id).await;
    let explanation =
        server.clone().view(move |cx| views::show::explain(cx, &id)).await.map_err(|failure| {
            let cause =
                "saltward does not know that id yet, and cannot look in Salt's key store while a write hangs";
            let is_unsure = !was_read && failure.code == "not-found";
            if is_unsure { Kind::Unreachable.because(STUCK, cause).next("Try again.") } else { failure }
        })?;
    Ok(Explanation {
        master_version: server.master.major_version(server.salt_commands()).await,
        ..explanation
    })
}

async fn get_identity(server: Arc<Server>, _: Peer, _: GetIdentity) -> Result<IdentityState> {
    server.identity.reread().await?;
    peers::refresh(server.clone()).await?;
    let (pins, mut reliance) = (server.identity.keyring.pins(), None);
    if let [newest, _, ..] = *pins.as_slice() {
        server.writer.turn(Guardian::save_liveness).await?;
        reliance = Some(server.writer.look(move |cx| views::tls_key_users::without(cx, newest)).await?);
    }
    Ok(IdentityState { file: server.identity.path.clone(), pins, reliance })
}

async fn get_status(server: Arc<Server>, _: Peer, _: GetStatus) -> Result<Status> {
    server.catch_up().await;
    status(&server).await
}

pub async fn status(server: &Arc<Server>) -> Result<Status> {
    let known = match server.clone().view(views::status::overview).await {
        Err(failure) if failure.code == DOWN => {
            server.troubles.report(DOWN, Err(failure)).unwrap_or_default()
        }
        Err(failure) if failure.code == STUCK => Status::default(),
        known => known?,
    };
    server.troubles.report(STUCK, server.writer.check_not_stuck());
    let (problems, version) =
        ([server.troubles.problems(), known.problems].concat(), env!("CARGO_PKG_VERSION").into());
    let Contact { servers, pins } = server.deployment().contact.clone();
    let (salt_master, dry_run) = (server.master_state(), server.dry_run);
    Ok(Status { ok: problems.is_empty(), version, servers, pins, salt_master, dry_run, problems, ..known })
}

/// The command writes the file, since a sandboxed server can write almost nowhere.
async fn back_up(server: &Arc<Server>, folder: PathBuf) -> Result<Vec<u8>> {
    server.writer.turn(Guardian::save_liveness).await?;
    let (settings, identity_pem) = (server.settings(), server.identity.pem());
    let copy = move || StateDir::back_up(&folder, settings.database.as_ref(), &identity_pem);
    tokio::task::spawn_blocking(copy).await.map_err(|error| Kind::Failed.because("internal", error))?
}
