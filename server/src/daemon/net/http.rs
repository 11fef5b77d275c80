//! JSON requests and replies, alike for agents and operators.

use std::fmt::Display;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use futures_util::TryStreamExt;
use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{ErrorReply, Request};
use saltward_proto::{KeyId, MOST_BODY_BYTES};
use serde::de::DeserializeOwned;

use crate::views::access::BAD_CREDENTIAL;

/// How long a client may take to send its body.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// How much is read of a body that is too large. A client that is cut off while it writes never sees why.
const MOST_DISCARDED: usize = 1024 * 1024;

/// How many characters of a parser's complaint are sent back, since it can quote the request.
const MAX_CAUSE_CHARS: usize = 1000;

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// What the log calls it.
    pub name: Arc<str>,
    pub address: Option<IpAddr>,
    /// The key that it proved in the handshake.
    pub key: Option<KeyId>,
    /// Set while an operator's request is at work, which may outlast any connection's lifetime.
    is_at_work: Arc<AtomicBool>,
}

impl Peer {
    pub fn new(name: impl Into<Arc<str>>, address: Option<IpAddr>, key: Option<KeyId>) -> Self {
        Self { name: name.into(), address, key, is_at_work: Arc::default() }
    }

    /// The connection stays open while the result is held.
    pub fn take_time(&self) -> AtWork<'_> {
        self.is_at_work.store(true, Ordering::Relaxed);
        AtWork(&self.is_at_work)
    }

    pub fn is_at_work(&self) -> bool {
        self.is_at_work.load(Ordering::Relaxed)
    }
}

pub struct AtWork<'a>(&'a AtomicBool);

impl Drop for AtWork<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

pub struct Routes<S> {
    state: Arc<S>,
    router: Router,
}

impl<S: Send + Sync + 'static> Routes<S> {
    pub fn new(state: &Arc<S>) -> Self {
        Self { state: state.clone(), router: Router::new() }
    }

    /// Adds the route of the request that `handler` takes.
    pub fn answer<R, F>(self, handler: impl Fn(Arc<S>, Peer, R) -> F + Copy + Send + Sync + 'static) -> Self
    where
        R: Request + Send + 'static,
        F: Future<Output = Result<R::Reply>> + Send + 'static,
    {
        let state = self.state.clone();
        let route = post(move |Extension(peer): Extension<Peer>, body: Body| async move {
            let reply = async { handler(state, peer, read(body).await?).await };
            reply.await.map(Json).map_err(refusal)
        });
        Self { router: self.router.route(R::PATH, route), ..self }
    }

    /// With no fallback, for merging into another.
    pub fn router(self) -> Router {
        self.router
    }

    pub fn finish(self) -> Router {
        self.router.fallback(async || refusal(no_such_route()))
    }
}

pub fn no_such_route() -> Failure {
    Kind::Failed
        .because("no-such-route", "this server has no such route")
        .next("It may be older than its client.")
}

async fn read<R: DeserializeOwned>(body: Body) -> Result<R> {
    parse(&read_bytes(body, MOST_BODY_BYTES).await?)
}

pub fn parse<R: DeserializeOwned>(json: &[u8]) -> Result<R> {
    serde_json::from_slice(json).map_err(unreadable)
}

/// What follows `Bearer` in the request's head.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, credential) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(credential)
}

/// Reads up to `most` bytes and keeps none, so that a client that is still writing gets to see its refusal.
pub async fn discard(body: Body, most: usize) {
    let mut chunks = body.into_data_stream();
    let mut length = 0;
    let read = async {
        while length <= most
            && let Ok(Some(chunk)) = chunks.try_next().await
        {
            length += chunk.len();
        }
    };
    tokio::time::timeout(BODY_TIMEOUT, read).await.ok();
}

pub async fn read_bytes(body: Body, most: usize) -> Result<Vec<u8>> {
    let bytes = tokio::time::timeout(BODY_TIMEOUT, collect(body, most)).await;
    bytes.map_err(|_| Kind::Unreachable.because("too-slow", "the request's body did not arrive in time"))?
}

async fn collect(body: Body, most: usize) -> Result<Vec<u8>> {
    let too_large = || {
        Kind::Usage.because("too-large", format_args!("this request's body is at most {} KiB", most / 1024))
    };
    if body.size_hint().lower() > MOST_DISCARDED.max(most) as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut length) = (body.into_data_stream(), Vec::new(), 0);
    while length <= MOST_DISCARDED.max(most)
        && let Some(chunk) = chunks.try_next().await.map_err(unreadable)?
    {
        length += chunk.len();
        if length <= most {
            bytes.extend_from_slice(&chunk);
        }
    }
    if length <= most { Ok(bytes) } else { Err(too_large()) }
}

pub fn unreadable(error: impl Display) -> Failure {
    let cause: String = error.to_string().chars().take(MAX_CAUSE_CHARS).collect();
    Kind::Usage.because("bad-request", format_args!("the request cannot be read: {cause}"))
}

pub fn refusal(error: Failure) -> Response {
    (status_of(&error), Json(ErrorReply { error })).into_response()
}

pub fn status_of(error: &Failure) -> StatusCode {
    match (error.code.as_str(), error.kind) {
        (BAD_CREDENTIAL, _) => StatusCode::UNAUTHORIZED,
        ("wrong-method", _) => StatusCode::METHOD_NOT_ALLOWED,
        ("too-large", _) => StatusCode::PAYLOAD_TOO_LARGE,
        ("too-slow", _) => StatusCode::REQUEST_TIMEOUT,
        ("rate-limited", _) => StatusCode::TOO_MANY_REQUESTS,
        ("no-such-route" | "not-found", _) => StatusCode::NOT_FOUND,
        (_, Kind::Usage) => StatusCode::BAD_REQUEST,
        (_, Kind::Refused | Kind::Held) => StatusCode::FORBIDDEN,
        (_, Kind::Unreachable) => StatusCode::SERVICE_UNAVAILABLE,
        (_, Kind::Failed | Kind::Config) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
