//! The routes on the Unix socket.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use saltward_base::{Kind, Result};
use saltward_consul::Accessor;

use super::downloads;
use crate::api::{
    self, CreateToken, Explanation, ExtendToken, GetIdentity, GetProgress, GetStatus, IdentityState, KeyRow,
    List, ListAgents, ListClaimedTokens, ListMasters, ListPools, ListSshMembers, ListTokens, NewToken,
    ReadLog, RevokeToken, Show, SshMember, Status, TokenRow,
};
use crate::daemon::net::http::{Peer, Routes, refusal};
use crate::daemon::parts::writer::STUCK;
use crate::daemon::server::Server;
use crate::daemon::tasks::{jobs, peers};
use crate::guardian::Guardian;
use crate::model::Entry;
use crate::registry::DOWN;
use crate::state_dir::StateDir;

/// How many log entries one reply holds.
const LOG_PAGE: u64 = 2000;

pub fn routes(server: &Arc<Server>, state_dir: &Path) -> Router {
    let routes = Routes::new(server)
        .answer(create_token)
        .answer(
            |server, _, _: ListTokens| async move { server.writer.turn(|guardian| guardian.tokens()).await },
        )
        .answer(revoke_token)
        .answer(extend_token)
        .answer(|server, _, _: ListAgents| downloads::architectures(server))
        .answer(list)
        .answer(show)
        .answer(|server, _, _: ListPools| async move { up_to_date(&server, Guardian::pools).await })
        .answer(list_ssh_members)
        .answer(list_claimed_tokens)
        .answer(read_log)
        .answer(get_status)
        .answer(|server, _, _: ListMasters| async move { server.writer.turn(Guardian::list_masters).await })
        .answer(get_identity)
        .answer(|server, peer, order| jobs::obey(server, peer.name, order))
        .answer(|server, peer, prune| jobs::prune(server, peer.name, prune))
        .answer(|server, _, _: GetProgress| async move { Ok(server.progress.step()) });
    let (server, folder) = (server.clone(), state_dir.to_owned());
    routes
        .finish()
        .route(api::BACKUP_PATH, post(async move || back_up(&server, folder).await.map_err(refusal)))
}

async fn create_token(server: Arc<Server>, peer: Peer, request: CreateToken) -> Result<NewToken> {
    let contact = server.deployment().contact.clone();
    server.writer.act(&peer.name, move |guardian| guardian.create_token(&request, contact)).await
}

async fn revoke_token(server: Arc<Server>, peer: Peer, request: RevokeToken) -> Result<TokenRow> {
    server.writer.act(&peer.name, move |guardian| guardian.revoke_token(&request.token_id)).await
}

async fn extend_token(server: Arc<Server>, peer: Peer, request: ExtendToken) -> Result<TokenRow> {
    server.writer.act(&peer.name, move |guardian| guardian.extend_token(&request.token_id, request.ttl)).await
}

async fn list(server: Arc<Server>, _: Peer, filter: List) -> Result<Vec<KeyRow>> {
    up_to_date(&server, move |guardian| guardian.list(&filter)).await
}

async fn show(server: Arc<Server>, peer: Peer, Show { id }: Show) -> Result<Explanation> {
    server.writer.act(&peer.name, move |guardian| guardian.show(&id)).await
}

async fn list_ssh_members(server: Arc<Server>, _: Peer, filter: ListSshMembers) -> Result<Vec<SshMember>> {
    up_to_date(&server, move |guardian| guardian.ssh_members(filter.pool.as_ref())).await
}

async fn list_claimed_tokens(
    server: Arc<Server>,
    _: Peer,
    _: ListClaimedTokens,
) -> Result<BTreeSet<Accessor>> {
    server.writer.turn(|guardian| guardian.registry().claimed_consul_tokens()).await
}

async fn read_log(server: Arc<Server>, _: Peer, ReadLog { id, after }: ReadLog) -> Result<Vec<Entry>> {
    server.writer.turn(move |guardian| guardian.registry().log_after(id.as_ref(), after, LOG_PAGE)).await
}

async fn get_identity(server: Arc<Server>, _: Peer, _: GetIdentity) -> Result<IdentityState> {
    server.identity.reread().await?;
    peers::refresh(server.clone()).await?;
    let pins = server.identity.keyring.pins();
    let reliance = match *pins.as_slice() {
        [newest, _, ..] => {
            Some(server.writer.turn(move |guardian| guardian.reliance_on_old_keys(newest)).await?)
        }
        _ => None,
    };
    Ok(IdentityState { file: server.identity.path.clone(), pins, reliance })
}

async fn get_status(server: Arc<Server>, _: Peer, _: GetStatus) -> Result<Status> {
    server.writer.catch_up().await;
    status(&server).await
}

/// Runs `work` once recent changes to the store are judged, so that it shows what `salt-key` just did.
async fn up_to_date<T: Send + 'static>(
    server: &Arc<Server>,
    work: impl FnOnce(&mut Guardian) -> Result<T> + Send + 'static,
) -> Result<T> {
    server.writer.catch_up().await;
    server.writer.turn(work).await
}

pub async fn status(server: &Arc<Server>) -> Result<Status> {
    let read = |guardian: &mut Guardian| {
        let (rotations, consul) = (guardian.registry().rotations()?, guardian.owed_consul_tokens()?.len());
        Ok((guardian.problems()?, guardian.counts()?, guardian.is_paused()?, rotations, consul))
    };
    let ((general, troubled), counts, paused, rotations, consul_tokens_owed) =
        match server.writer.turn(read).await {
            Err(failure) if failure.code == DOWN => {
                server.troubles.report(DOWN, Err(failure)).unwrap_or_default()
            }
            Err(failure) if failure.code == STUCK => {
                server.troubles.report(STUCK, Err(failure)).unwrap_or_default()
            }
            read => read.inspect(|_| _ = server.troubles.report(STUCK, Ok(())))?,
        };
    let of_ids = |guardian: &mut Guardian, ids: &[_]| {
        ids.iter().map(|id| guardian.problems_of(id)).collect::<Result<Vec<_>>>().map(|each| each.concat())
    };
    let problems =
        [server.troubles.problems(), general, server.writer.in_batches(troubled, of_ids).await?.concat()]
            .concat();
    let contact = server.deployment().contact.clone();
    Ok(Status {
        ok: problems.is_empty(),
        version: env!("CARGO_PKG_VERSION").into(),
        servers: contact.servers,
        pins: contact.pins,
        salt_master: server.master_state(),
        paused,
        dry_run: server.dry_run,
        aes_rotation_owed: rotations.is_owed() && server.master.config.rotate_aes_key,
        consul_tokens_owed,
        counts,
        problems,
    })
}

/// The command writes the file, since a sandboxed server can write almost nowhere.
async fn back_up(server: &Arc<Server>, folder: PathBuf) -> Result<Vec<u8>> {
    server.writer.turn(Guardian::save_liveness).await?;
    let (settings, identity_pem) = (server.settings(), server.identity.pem());
    let copy = move || StateDir::back_up(&folder, settings.database.as_ref(), &identity_pem);
    tokio::task::spawn_blocking(copy).await.map_err(|error| Kind::Failed.because("internal", error))?
}
