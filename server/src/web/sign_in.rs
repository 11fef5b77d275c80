//! Beginning a session, with a link or a credential, and ending it.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::Secret;

use super::fields::Fields;
use super::frame::{SIGN_IN, sign_in_button, sign_in_form};
use super::visit::{Site, Visit};
use crate::daemon::net::http::Peer;
use crate::daemon::parts::caller::Caller;
use crate::daemon::server::Server;
use crate::daemon::{credentials, operations};
use crate::views::access::BAD_CREDENTIAL;

/// From one address, in a minute.
const MOST_FAILURES: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub fn routes(site: &Arc<Site>) -> Router {
    let (for_get, for_post) = (site.clone(), site.clone());
    let show = async move |Extension(peer), request| show(&for_get, &peer, request).await;
    let sign_in = async move |Extension(peer), request| sign_in(&for_post, &peer, request).await;
    Router::new().route(SIGN_IN, get(show).post(sign_in))
}

/// Chat programs and mail scanners fetch a link before its owner does, so opening one only shows a button.
async fn show(site: &Site, peer: &Peer, request: Request) -> Response {
    let fields = match site.read_fields(request).await {
        Ok(fields) => fields,
        Err(failure) => return sign_in_form(SIGN_IN.into(), Some(failure)),
    };
    let Some(code) = code_in(&fields) else { return sign_in_form(SIGN_IN.into(), None) };
    let owner = async {
        let link = site.server.sign_in_links.get(&code, site.server.writer.now());
        let (caller, ()) = link.ok_or_else(link_is_used)?;
        credentials::afresh(&site.server, caller).await
    };
    match within_limit(site, peer, owner).await {
        Ok(caller) => sign_in_button(operations::identity(&caller), code),
        Err(failure) => sign_in_form(SIGN_IN.into(), Some(failure)),
    }
}

async fn sign_in(site: &Site, peer: &Peer, request: Request) -> Response {
    let earlier = site.cookie_in(request.headers());
    let fields = match site.read_fields(request).await {
        Ok(fields) => fields,
        Err(failure) => return sign_in_form(SIGN_IN.into(), Some(failure)),
    };
    let wanted = fields.text("wanted").to_owned();
    let caller = match within_limit(site, peer, identify(&site.server, peer, &fields)).await {
        Ok(caller) => caller,
        Err(failure) => return sign_in_form(wanted, Some(failure)),
    };
    tracing::info!(actor = &*caller.clone().on_page(peer.address).actor, "signed in");
    let now = site.server.writer.now();
    if let Some(earlier) = earlier {
        site.sessions.take(&earlier, now);
    }
    let expires = now.after(site.server.settings().web_session.0);
    let cookie = site.cookie(site.sessions.issue(caller, Arc::default(), expires, now).expose());
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(if is_own_path(&wanted) { &wanted } else { "/" }))
        .into_response()
}

/// A link is used up here.
async fn identify(server: &Arc<Server>, peer: &Peer, fields: &Fields) -> Result<Caller> {
    let Some(code) = code_in(fields) else {
        return credentials::caller(server, fields.text("credential"), peer.address).await;
    };
    let caller = server.sign_in_links.take(&code, server.writer.now()).ok_or_else(link_is_used)?;
    credentials::afresh(server, caller).await
}

/// `attempt` is not made at all if too many from that address have failed.
async fn within_limit(
    site: &Site,
    peer: &Peer,
    attempt: impl Future<Output = Result<Caller>>,
) -> Result<Caller> {
    if !site.failed_sign_ins.allows(peer.address, MOST_FAILURES, site.server.writer.now().listened) {
        return Err(Kind::Unreachable
            .because("rate-limited", "too many sign-ins from here have failed; try again in a minute"));
    }
    attempt.await.inspect_err(|failure| {
        site.failed_sign_ins.count_failure(peer.address);
        tracing::warn!(from = &*peer.name, "a sign-in to the page has failed: {}", failure.message);
    })
}

fn code_in(fields: &Fields) -> Option<Secret> {
    match fields.text("code") {
        "" => None,
        code => Some(code.to_owned().into()),
    }
}

fn link_is_used() -> Failure {
    Kind::Refused.because(BAD_CREDENTIAL, "that link has been used, or has expired")
}

/// A browser reads `//host` and `/\host` as other sites.
fn is_own_path(path: &str) -> bool {
    let start = path.strip_prefix('/').and_then(|rest| rest.chars().next());
    start.is_some_and(|c| c.is_ascii_lowercase())
        && path != SIGN_IN
        && path.bytes().all(|byte| byte.is_ascii_graphic())
}

pub async fn sign_out(Visit { site, cookie, .. }: Visit) -> Result<Response> {
    site.sessions.take(&cookie, site.server.writer.now());
    let mut removal = site.cookie("");
    removal.make_removal();
    Ok(([(SET_COOKIE, removal.to_string())], Redirect::to(SIGN_IN)).into_response())
}
