//! The routes on the Unix socket.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::post;
use saltward_base::span::roughly;
use saltward_base::{IoContext, Result, text};
use saltward_consul::Accessor;

use super::http::{Peer, Routes, refusal};
use super::server::{SETTLE_PATIENCE, SETTLE_POLL, Server};
use super::{downloads, peers, pinger};
use crate::admin::{
    self, Changes, CreateToken, ExtendToken, GetProgress, GetStatus, List, ListPools, ListTokens,
};
use crate::admin::{
    Explanation, KeyRow, ListAgents, NewToken, Order, Prune, ReadLog, RevokeToken, Show, Status, TokenRow,
};
use crate::admin::{GetIdentity, IdentityState, ListClaimedTokens, ListMasters, ListSshMembers, SshMember};
use crate::guardian::Guardian;
use crate::lock;
use crate::model::{Entry, MasterState};
use crate::registry::DOWN;

/// How many log entries one reply holds.
const LOG_PAGE: u64 = 2000;

pub fn routes(server: &Arc<Server>, state_dir: &Path) -> Router {
    let routes = Routes::new(server)
        .answer(create_token)
        .answer(|server, _, _: ListTokens| async move { server.guardian(|guardian| guardian.tokens()).await })
        .answer(revoke_token)
        .answer(extend_token)
        .answer(|server, _, _: ListAgents| async move { Ok(downloads::architectures(&server)) })
        .answer(list)
        .answer(show)
        .answer(|server, _, _: ListPools| async move { up_to_date(&server, Guardian::pools).await })
        .answer(list_ssh_members)
        .answer(list_claimed_tokens)
        .answer(read_log)
        .answer(get_status)
        .answer(|server, _, _: ListMasters| async move { server.guardian(Guardian::list_masters).await })
        .answer(get_identity)
        .answer(obey)
        .answer(prune)
        .answer(|server, _, _: GetProgress| async move { Ok(lock(&server.progress).clone()) });
    let (server, folder) = (server.clone(), state_dir.to_owned());
    routes
        .finish()
        .route(admin::BACKUP_PATH, post(async move || back_up(&server, folder).await.map_err(refusal)))
}

async fn create_token(server: Arc<Server>, peer: Peer, request: CreateToken) -> Result<NewToken> {
    let contact = server.contact();
    server.act(&peer.name, move |guardian| guardian.create_token(&request, contact)).await
}

async fn revoke_token(server: Arc<Server>, peer: Peer, request: RevokeToken) -> Result<TokenRow> {
    server.act(&peer.name, move |guardian| guardian.revoke_token(&request.token_id)).await
}

async fn extend_token(server: Arc<Server>, peer: Peer, request: ExtendToken) -> Result<TokenRow> {
    server.act(&peer.name, move |guardian| guardian.extend_token(&request.token_id, request.ttl)).await
}

async fn list(server: Arc<Server>, _: Peer, filter: List) -> Result<Vec<KeyRow>> {
    up_to_date(&server, move |guardian| guardian.list(&filter)).await
}

async fn show(server: Arc<Server>, peer: Peer, Show { id }: Show) -> Result<Explanation> {
    server.act(&peer.name, move |guardian| guardian.show(&id)).await
}

async fn list_ssh_members(server: Arc<Server>, _: Peer, filter: ListSshMembers) -> Result<Vec<SshMember>> {
    up_to_date(&server, move |guardian| guardian.ssh_members(filter.pool.as_ref())).await
}

async fn list_claimed_tokens(
    server: Arc<Server>,
    _: Peer,
    _: ListClaimedTokens,
) -> Result<BTreeSet<Accessor>> {
    server.guardian(|guardian| guardian.registry().claimed_consul_tokens()).await
}

async fn read_log(server: Arc<Server>, _: Peer, ReadLog { id, after }: ReadLog) -> Result<Vec<Entry>> {
    server.guardian(move |guardian| guardian.registry().log_after(id.as_ref(), after, LOG_PAGE)).await
}

async fn get_identity(server: Arc<Server>, _: Peer, _: GetIdentity) -> Result<IdentityState> {
    server.identity.reread()?;
    peers::refresh(server.clone()).await?;
    let pins = server.identity.keyring.pins();
    let reliance = match *pins.as_slice() {
        [newest, _, ..] => {
            Some(server.guardian(move |guardian| guardian.reliance_on_old_keys(newest)).await?)
        }
        _ => None,
    };
    Ok(IdentityState { file: server.identity.path.clone(), pins, reliance })
}

async fn get_status(server: Arc<Server>, _: Peer, _: GetStatus) -> Result<Status> {
    up_to_date(&server, |_| Ok(())).await?;
    status(&server).await
}

/// Runs `work` once recent changes to the store are judged, so that it shows what `salt-key` just did.
async fn up_to_date<T: Send + 'static>(
    server: &Arc<Server>,
    work: impl FnOnce(&mut Guardian) -> Result<T> + Send + 'static,
) -> Result<T> {
    let deadline = Instant::now() + SETTLE_PATIENCE;
    // If judging fails, so does the duty that does it, and `status` must still work in order to say so.
    while server.guardian(Guardian::observe_now).await == Ok(true) && Instant::now() < deadline {
        tokio::time::sleep(SETTLE_POLL).await;
    }
    server.guardian(work).await
}

pub async fn status(server: &Arc<Server>) -> Result<Status> {
    let read = |guardian: &mut Guardian| {
        let (rotations, consul) = (guardian.registry().rotations()?, guardian.owed_consul_tokens()?.len());
        Ok((guardian.problems()?, guardian.counts()?, guardian.is_paused()?, rotations, consul))
    };
    let (problems, counts, paused, rotations, consul_tokens_owed) = match server.guardian(read).await {
        Err(failure) if failure.code == DOWN => server.report(DOWN, Err(failure)).unwrap_or_default(),
        read => read?,
    };
    let problems = [server.troubles(), problems].concat();
    let contact = server.contact();
    Ok(Status {
        ok: problems.is_empty(),
        version: env!("CARGO_PKG_VERSION").into(),
        servers: contact.servers,
        pins: contact.pins,
        salt_master: server.master.state(server.settings().master_grace.0),
        paused,
        dry_run: server.dry_run,
        aes_rotation_owed: rotations.is_owed() && server.salt.rotate_aes_key,
        consul_tokens_owed,
        counts,
        problems,
    })
}

async fn obey(server: Arc<Server>, peer: Peer, order: Order) -> Result<Changes> {
    let _progress = Progress::new(&server, "working".into());
    up_to_date(&server, |_| Ok(())).await?;
    server.act(&peer.name, move |guardian| guardian.obey(&order)).await
}

async fn prune(server: Arc<Server>, peer: Peer, request: Prune) -> Result<Changes> {
    let filter = request.clone();
    let mut plan = up_to_date(&server, move |guardian| guardian.plan_prune(&filter)).await?;
    let ids: Vec<_> = plan.changed.iter().filter_map(|note| note.id.clone()).collect();
    let grace = server.settings().master_grace.0;
    if ids.is_empty() {
        return Ok(Changes { dry_run: !request.yes, ..plan });
    } else if request.yes {
        server.guardian(|guardian| guardian.check_may_write()).await?;
    } else if server.master.state(grace) != MasterState::Up {
        plan.left(None, "The Salt master cannot be asked just now, so none of these was pinged.");
        return Ok(plan);
    }
    let _progress =
        Progress::new(&server, format!("waiting until the Salt master has been up for {}", roughly(grace)));
    while server.master.state(grace) == MasterState::Starting {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let _progress = Progress::new(&server, format!("pinging {}", text::count(ids.len(), "minion")));
    let ping = Arc::new(pinger::last_ping(&server, ids).await?);
    let silent = text::count(ping.asked.len() - ping.answered.len(), "key");
    let _progress = request.yes.then(|| Progress::new(&server, format!("retiring {silent}")));
    server.act(&peer.name, move |guardian| guardian.prune(&request, &ping)).await
}

/// The command writes the file, since a sandboxed server can write almost nowhere.
async fn back_up(server: &Arc<Server>, folder: PathBuf) -> Result<Vec<u8>> {
    let identity_pem = server.identity.pem();
    server
        .guardian(move |guardian| {
            guardian.save_liveness()?;
            let file = tempfile::Builder::new()
                .prefix(".saltward-")
                .tempfile_in(&folder)
                .or_cannot("write to", &folder)?;
            guardian.registry().back_up(file.path(), &identity_pem)?;
            std::fs::read(file.path()).or_cannot("read", file.path())
        })
        .await
}

/// Shows a step to whoever asks, until it is dropped.
struct Progress<'a>(&'a Server);

impl<'a> Progress<'a> {
    fn new(server: &'a Server, step: String) -> Self {
        *lock(&server.progress) = Some(step);
        Self(server)
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        *lock(&self.0.progress) = None;
    }
}
