//! What the server does for each request in the route table, whichever way it came in.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use saltward_base::{Kind, Result};
use saltward_proto::Contact;
use saltward_proto::messages::Request;

use super::net::fields;
use super::net::pieces::in_pieces;
use super::parts::caller::Caller;
use super::parts::writer::{STUCK, until_settled};
use super::routes::downloads;
use super::server::Server;
use super::tasks::{inventory, jobs, key_rotation, peers, survey};
use crate::api::*;
use crate::commands::{backup, tokens};
use crate::guardian::{Guardian, SETTLE_PATIENCE};
use crate::model::{Access, Remit};
use crate::policy::access;
use crate::registry::{DOWN, Transaction};
use crate::views;
use crate::views::status::Depth;

/// How long a link to the page waits to be used.
const LINK_LASTS: Duration = Duration::from_secs(600);

/// For the page, and for a route.
pub trait Answer: Operation + Send + 'static {
    fn answer(
        self,
        server: Arc<Server>,
        caller: Caller,
        _: Checked,
    ) -> impl Future<Output = Result<Self::Reply>> + Send;
}

/// For a route alone.
pub trait Respond: Operation + Send + 'static {
    const MAY_BE_LARGE: bool = false;

    fn respond(
        self,
        server: Arc<Server>,
        caller: Caller,
        _: Checked,
    ) -> impl Future<Output = Result<Response>> + Send;
}

impl<R: Answer> Respond for R {
    async fn respond(self, server: Arc<Server>, caller: Caller, checked: Checked) -> Result<Response> {
        Ok(Json(self.answer(server, caller, checked).await?).into_response())
    }
}

/// Only [`check`] makes one, so no request gets past the check of its role and its lengths.
pub struct Checked(());

fn check<R: Operation>(caller: &Caller, request: &R) -> Result<Checked> {
    access::check(&caller.access, R::NEED)?;
    fields::check_lengths(request)?;
    Ok(Checked(()))
}

pub async fn ask<R: Answer>(server: &Arc<Server>, caller: &Caller, request: R) -> Result<R::Reply> {
    let checked = check(caller, &request)?;
    request.answer(server.clone(), caller.clone(), checked).await
}

pub async fn response_to<R: Respond>(server: &Arc<Server>, caller: Caller, request: R) -> Result<Response> {
    let checked = check(&caller, &request)?;
    request.respond(server.clone(), caller, checked).await
}

macro_rules! answers {
    ($(|$it:tt: $request:ty, $server:tt, $caller:tt| $answer:expr;)+) => {$(
        impl Answer for $request {
            async fn answer(self, $server: Arc<Server>, $caller: Caller, _: Checked) -> Result<Self::Reply> {
                let $it = self;
                $answer
            }
        }
    )+};
}

answers! {
    |_: WhoAmI, _, caller| Ok(identity(&caller));
    |_: GetSignInLink, server, caller| sign_in_link(&server, caller);
    |_: GetOpenApi, _, _| Ok(openapi::document());
    |_: GetStatus, server, caller| {
        server.catch_up().await;
        status(&server, caller.access, Depth::Full).await
    };
    |request: Show, server, caller| show(server, caller, request).await;
    |filter: ReadLog, server, caller| server.view_as(caller.access, |cx| views::log::page(cx, filter)).await;
    |_: ReadHistory, server, _| {
        server.catch_up().await;
        survey::read_history(&server).await.map(|()| views::evidence::no_history(&server.master.config))
    };
    // A step counts ids, and may be of somebody else's work.
    |_: GetProgress, server, caller| Ok(if caller.access.reach.is_whole() { server.progress.step() } else { Some("working".into()) });
    |_: ListPools, server, caller| server.fresh_view(caller.access, views::pools::list).await;
    |it: ListSshMembers, server, caller| server.fresh_view(caller.access, |cx| views::list::ssh_members(cx, it.pool)).await;
    |_: ListTokens, server, caller| server.view_as(caller.access, views::tokens::list).await;
    |_: ListTpms, server, caller| server.fresh_view(caller.access, views::origin::tpms).await;
    |_: ListInventories, server, caller| server.fresh_view(caller.access, views::inventories::list).await;
    |_: ListMasters, server, _| server.view(views::masters::list).await;
    |_: ShowMasterKey, server, caller| server.fresh_view(caller.access, views::master_key::report).await;
    |it: Instruction<Prune>, server, caller| jobs::prune(server, caller, it).await;
    |it: FollowRotation, server, caller| key_rotation::progress(server, caller.access, it).await;
    |it: CreateToken, server, caller| create_token(server, caller, it).await;
    |it: RevokeToken, server, caller| act(&server, caller, it.reason, move |tx| tokens::revoke(tx, &it.token_id)).await;
    |it: ExtendToken, server, caller| act(&server, caller, it.reason, move |tx| tokens::extend(tx, &it.token_id, it.ttl)).await;
    |_: GetIdentity, server, _| tls_keys(server).await;
    |_: ListClaimedTokens, server, _| server.view(|cx| cx.claimed_consul_tokens()).await;
}

impl Respond for List {
    async fn respond(self, server: Arc<Server>, caller: Caller, _: Checked) -> Result<Response> {
        survey::await_first(&server).await;
        in_pieces(|mut rows| {
            server.fresh_view(caller.access, move |cx| {
                views::list::keys(cx, &self, |row| rows.push(row)).map(|()| rows)
            })
        })
        .await
    }
}

impl Respond for ReportInventory {
    const MAY_BE_LARGE: bool = true;

    async fn respond(self, server: Arc<Server>, caller: Caller, _: Checked) -> Result<Response> {
        let credential = caller.access.credential.clone();
        server.clone().view(move |cx| backup::check_credential(cx, credential.as_deref())).await?;
        let reported = inventory::take_in(server, caller.actor, Remit::of(&caller.access), self.0).await?;
        Ok(Json(reported).into_response())
    }
}

impl<T: IntoOrder + Send + 'static> Answer for Instruction<T>
where
    Self: Operation + Request<Reply = Changes>,
{
    async fn answer(self, server: Arc<Server>, caller: Caller, _: Checked) -> Result<Changes> {
        let order = self.request.into_order()?;
        let is_pause = matches!(order, Order::Pause);
        let changes = jobs::order(server.clone(), caller, order, self.manner).await?;
        if is_pause {
            // So that no agent gets its turn at a new key of the master's after the reply. The duty reports a failure.
            peers::refresh(server).await.ok();
        }
        Ok(changes)
    }
}

/// One transaction in the operator's name.
async fn act<T: Send + 'static>(
    server: &Server,
    caller: Caller,
    reason: Option<Reason>,
    work: impl FnOnce(&mut Transaction) -> Result<T> + Send + 'static,
) -> Result<T> {
    server.writer.turn(move |guardian| caller.acting(guardian, reason.as_ref()).transact(work)).await
}

pub fn identity(Caller { name, access, .. }: &Caller) -> Identity {
    let (glob, expires) = (access.reach.glob().cloned(), access.expires.map(|end| end.wall));
    Identity { name: name.to_string(), role: access.role, glob, token_id: access.credential.clone(), expires }
}

fn sign_in_link(server: &Server, caller: Caller) -> Result<SignInLink> {
    let off = Kind::Config.because("web-off", "this server does not serve the page");
    let origin = server.web_origin().ok_or(off.next("Set web-listen in its server.toml, and restart it."))?;
    let now = server.writer.now();
    let expires = now.after(LINK_LASTS);
    let code = server.sign_in_links.issue(caller, (), expires, now);
    Ok(SignInLink { url: format!("{origin}/sign-in?code={}", code.expose()).into(), expires: expires.wall })
}

async fn create_token(server: Arc<Server>, caller: Caller, request: CreateToken) -> Result<NewToken> {
    let order = request.order()?;
    let made = act(&server, caller, request.reason, |tx| tokens::store(tx, order, None)).await?;
    let mut new =
        made.reveal(server.deployment().contact.clone(), &request.script, request.proof_command.as_deref());
    if new.script.is_some() && downloads::architectures(server).await.is_ok_and(|it| it.is_empty()) {
        new.warnings
            .push("the server's agent-dir holds no agent, so this works only where one is installed".into());
    }
    Ok(new)
}

/// It has the id's files read first, since a network file system gives no hints.
async fn show(server: Arc<Server>, caller: Caller, Show { id }: Show) -> Result<Explanation> {
    access::check_id(&caller.access, &id)?;
    let own = id.clone();
    let settle = move |guardian: &mut Guardian| match guardian.settle(&own, false) {
        // A file that cannot be read is one of the things to explain.
        Err(_) if guardian.context().findings().faults.contains_key(&own) => Ok(()),
        settled => settled,
    };
    let settled = until_settled(SETTLE_PATIENCE, || server.writer.turn(settle.clone()));
    let was_read = server.writer.unless_hung(SETTLE_PATIENCE, settled).await.transpose()?.is_some();
    survey::try_to_read(&server, &id).await;
    let explanation = server.clone().view_as(caller.access, move |cx| views::show::explain(cx, &id)).await;
    let explanation = explanation.map_err(|failure| {
        let cause =
            "saltward does not know that id yet, and cannot look in Salt's key store while a write hangs";
        let is_unsure = !was_read && failure.code == "not-found";
        if is_unsure { Kind::Unreachable.because(STUCK, cause).next("Try again.") } else { failure }
    })?;
    Ok(Explanation {
        master_version: server.master.last_answers().release.map(|release| release.series),
        ..explanation
    })
}

async fn tls_keys(server: Arc<Server>) -> Result<IdentityState> {
    server.identity.reread().await?;
    peers::refresh(server.clone()).await?;
    let (pins, mut reliance) = (server.identity.keyring.pins(), None);
    if let [newest, _, ..] = *pins.as_slice() {
        server.writer.turn(Guardian::save_liveness).await?;
        reliance = Some(server.writer.look(move |cx| views::tls_key_users::without(cx, newest)).await?);
    }
    Ok(IdentityState { file: server.identity.path.clone(), pins, reliance })
}

pub async fn status(server: &Arc<Server>, access: Access, depth: Depth) -> Result<Status> {
    let reach = access.reach.clone();
    let known = match server.clone().view_as(access, move |cx| views::status::overview(cx, depth)).await {
        Err(failure) if failure.code == DOWN => {
            server.troubles.report(DOWN, Err(failure)).unwrap_or_default()
        }
        Err(failure) if failure.code == STUCK => Status::default(),
        known => known?,
    };
    server.troubles.report(STUCK, server.writer.check_not_stuck());
    server.troubles.report("too-busy", server.writer.clock.check_running());
    let (problems, version) =
        ([server.troubles.problems(&reach), known.problems].concat(), env!("CARGO_PKG_VERSION").into());
    let Contact { servers, pins } = server.deployment().contact.clone();
    let (salt_master, dry_run) = (server.master_state(), server.dry_run);
    let release = server.master.last_answers().release;
    Ok(Status {
        ok: problems.is_empty(),
        version,
        servers,
        pins,
        salt_master,
        salt_version: release.map(|release| release.to_string()),
        salt_untested: release.is_some_and(|release| release.is_newer_than_tested()),
        dry_run,
        problems,
        ..known
    })
}
