//! JSON requests and replies, alike for agents and operators.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::messages::{ErrorReply, Request};
use saltward_proto::{KeyId, MOST_BODY_BYTES};

use super::server::Server;

/// How long a client may take to send its body.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// What the log calls it.
    pub name: Arc<str>,
    pub address: Option<IpAddr>,
    /// The key that it proved in the handshake.
    pub key: Option<KeyId>,
}

pub struct Routes {
    server: Arc<Server>,
    router: Router,
}

impl Routes {
    pub fn new(server: &Arc<Server>) -> Self {
        Self { server: server.clone(), router: Router::new() }
    }

    /// Adds the route of the request that `handler` takes.
    pub fn answer<R, F>(
        self,
        handler: impl Fn(Arc<Server>, Peer, R) -> F + Copy + Send + Sync + 'static,
    ) -> Self
    where
        R: Request + Send + 'static,
        F: Future<Output = Result<R::Reply>> + Send + 'static,
    {
        let server = self.server.clone();
        let route = post(move |Extension(peer): Extension<Peer>, body: Body| async move {
            let reply = async { handler(server, peer, read(body).await?).await };
            reply.await.map(Json).map_err(refusal).into_response()
        });
        Self { router: self.router.route(R::PATH, route), ..self }
    }

    pub fn finish(self) -> Router {
        let unknown = Kind::Failed
            .because("no-such-route", "this server has no such route")
            .next("It may be older than its client.");
        self.router.fallback(async || refusal(unknown))
    }
}

async fn read<R: Request>(body: Body) -> Result<R> {
    let too_large = || Kind::Usage.because("too-large", "a request's body is at most 64 KiB");
    if body.size_hint().lower() > MOST_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MOST_BODY_BYTES)).await;
    let bytes = bytes
        .map_err(|_| Kind::Unreachable.because("too-slow", "the request's body did not arrive in time"))?;
    serde_json::from_slice(&bytes.map_err(|_| too_large())?).map_err(|error| {
        Kind::Usage.because("bad-request", format_args!("the request cannot be read: {error}"))
    })
}

pub fn refusal(error: Failure) -> Response {
    let status = match (error.code.as_str(), error.kind) {
        ("too-large", _) => StatusCode::PAYLOAD_TOO_LARGE,
        ("too-slow", _) => StatusCode::REQUEST_TIMEOUT,
        ("rate-limited", _) => StatusCode::TOO_MANY_REQUESTS,
        ("no-such-route" | "not-found", _) => StatusCode::NOT_FOUND,
        (_, Kind::Usage) => StatusCode::BAD_REQUEST,
        (_, Kind::Refused | Kind::Held) => StatusCode::FORBIDDEN,
        (_, Kind::Unreachable) => StatusCode::SERVICE_UNAVAILABLE,
        (_, Kind::Failed | Kind::Config) => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(ErrorReply { error })).into_response()
}
