//! Beginning a session, with a link or a credential, and ending it.

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::Method;
use axum::http::header::SET_COOKIE;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use saltward_base::{Kind, Result};

use super::fields::Fields;
use super::frame::{SIGN_IN, sign_in_form};
use super::visit::{Site, Visit};
use crate::daemon::credentials;
use crate::daemon::net::http::Peer;
use crate::daemon::parts::caller::Caller;
use crate::views::access::BAD_CREDENTIAL;

/// From one address, in a minute.
const MOST_FAILURES: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub fn routes(site: &Arc<Site>) -> Router {
    let site = site.clone();
    let route = async move |Extension(peer), request| sign_in(&site, &peer, request).await;
    Router::new().route(SIGN_IN, get(route.clone()).post(route))
}

async fn sign_in(site: &Site, peer: &Peer, request: Request) -> Response {
    let (method, earlier) = (request.method().clone(), site.cookie_in(request.headers()));
    let fields = match site.read_fields(request).await {
        // What looks at a link before a person does must not use it up.
        Ok(fields)
            if method == Method::POST || (method == Method::GET && !fields.text("code").is_empty()) =>
        {
            fields
        }
        other => return sign_in_form(SIGN_IN.into(), other.err()),
    };
    let wanted = fields.text("wanted").to_owned();
    let caller = match identify(site, peer, &method, &fields).await {
        Ok(caller) => caller,
        Err(failure) => return sign_in_form(wanted, Some(failure)),
    };
    tracing::info!(actor = &*caller.clone().on_page(peer.address).actor, "signed in");
    let (now, lasts) = (site.server.writer.now(), site.server.settings().web_session.0);
    earlier.iter().for_each(|earlier| drop(site.sessions.take(earlier, now)));
    let cookie = site.cookie(site.sessions.issue(caller, Arc::default(), now.after(lasts), now).expose());
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(if is_own_path(&wanted) { &wanted } else { "/" }))
        .into_response()
}

async fn identify(site: &Site, peer: &Peer, method: &Method, fields: &Fields) -> Result<Caller> {
    let (server, now) = (&site.server, site.server.writer.now());
    if !site.failed_sign_ins.allows(peer.address, MOST_FAILURES, now.listened) {
        return Err(Kind::Unreachable
            .because("rate-limited", "too many sign-ins from here have failed; try again in a minute"));
    }
    let used = || Kind::Refused.because(BAD_CREDENTIAL, "that link has been used, or has expired");
    let caller = match *method {
        Method::POST => credentials::caller(server, fields.text("credential"), peer.address).await,
        _ => {
            let caller = server.sign_in_links.take(&fields.text("code").to_owned().into(), now);
            async { credentials::afresh(server, caller.ok_or_else(used)?).await }.await
        }
    };
    caller.inspect_err(|failure| {
        site.failed_sign_ins.count_failure(peer.address);
        tracing::warn!(from = &*peer.name, "a sign-in to the page has failed: {}", failure.message);
    })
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
