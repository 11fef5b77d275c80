//! The route table's routes, on the Unix socket and on the TLS port.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use axum::routing::{any, post};
use axum::{Extension, Router};
use saltward_base::{Kind, Result};
use saltward_proto::MOST_BODY_BYTES;
use saltward_proto::inventory::MOST_REPORT_BYTES;
use saltward_proto::messages::Request as _;

use crate::api::*;
use crate::daemon::credentials;
use crate::daemon::net::fields::parse_strictly;
use crate::daemon::net::http::{Peer, bearer, discard, no_such_route, read_bytes, refusal};
use crate::daemon::net::large_bodies;
use crate::daemon::net::limiter::Limiter;
use crate::daemon::operations::{Respond, response_to};
use crate::daemon::parts::caller::Caller;
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::policy::access;
use crate::state_dir::StateDir;
use crate::views::access::BAD_CREDENTIAL;

/// How a connection shows who is asking.
enum Door {
    Socket,
    /// With the failures of each address.
    Port(Limiter),
}

pub fn on_socket(server: &Arc<Server>, state_dir: &Path) -> Router {
    let (router, server, folder) = (routes(server, Door::Socket), server.clone(), state_dir.to_owned());
    let backup = post(async move || back_up(&server, folder).await.map_err(refusal));
    router.route(BACKUP_PATH, backup).fallback(async || refusal(no_such_route()))
}

pub fn on_port(server: &Arc<Server>) -> Router {
    routes(server, Door::Port(Limiter::default()))
}

fn routes(server: &Arc<Server>, door: Door) -> Router {
    let (mut router, door) = (Router::new(), Arc::new(door));
    macro_rules! add {
        ($($name:literal: $request:ty => $reply:ty, $need:expr, $summary:literal;)+) => {$(
            let own = (server.clone(), door.clone());
            let route = async move |Extension(peer), request| respond::<$request>(&own.0, &own.1, peer, request).await;
            router = router.route(<$request>::PATH, any(route));
        )+};
    }
    with_routes!(add);
    router
}

async fn respond<R: Respond>(server: &Arc<Server>, door: &Door, peer: Peer, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let reply = async {
        let caller = door.admit(server, &peer, &head.headers).await?;
        if head.method != Method::POST {
            return Err(Kind::Usage
                .because("wrong-method", "every route takes only POST")
                .next("Post {} at least."));
        }
        let _unhurried = peer.take_time();
        if R::MAY_BE_LARGE {
            return respond_to_large::<R>(server.clone(), caller, body).await;
        }
        let request: R = parse_strictly(&read_bytes(body, MOST_BODY_BYTES).await?)?;
        response_to(server, caller, request).await
    };
    reply.await.unwrap_or_else(refusal)
}

/// Only a caller who has the role gets room for the body.
async fn respond_to_large<R: Respond>(server: Arc<Server>, caller: Caller, body: Body) -> Result<Response> {
    if let Err(denial) = access::check(&caller.access, R::NEED) {
        discard(body, MOST_REPORT_BYTES).await;
        return Err(denial.into());
    }
    let work = move |request: R| async move { response_to(&server, caller, request).await };
    large_bodies::work_on(body, parse_strictly, work).await
}

impl Door {
    async fn admit(&self, server: &Arc<Server>, peer: &Peer, headers: &HeaderMap) -> Result<Caller> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let Self::Port(limiter) = self else {
            let login = serde_urlencoded::from_str(header(LOGIN_HEADER).unwrap_or_default());
            return Ok(Caller::on_master(&peer.name, login.unwrap_or_default()));
        };
        let credential = bearer(headers).ok_or_else(no_such_route)?;
        let most = server.settings().failed_enrolments_per_minute;
        if !limiter.allows(peer.address, most, server.writer.now().listened) {
            let cause = format!("{most} credentials from this address have been refused within a minute");
            return Err(Kind::Unreachable.because("rate-limited", cause).next("Try again in a minute."));
        }
        match credentials::caller(server, credential, peer.address).await {
            Err(failure) if failure.code == BAD_CREDENTIAL => {
                limiter.count_failure(peer.address);
                // A site that has no team shows no sign of these routes.
                Err(if server.clone().view(|cx| cx.has_operators()).await? {
                    failure
                } else {
                    no_such_route()
                })
            }
            caller => caller,
        }
    }
}

/// The command writes the file, since a sandboxed server can write almost nowhere.
async fn back_up(server: &Arc<Server>, folder: PathBuf) -> Result<Vec<u8>> {
    server.writer.turn(Guardian::save_liveness).await?;
    let (settings, identity_pem) = (server.settings(), server.identity.pem());
    let copy = move || StateDir::back_up(&folder, settings.database.as_ref(), &identity_pem);
    tokio::task::spawn_blocking(copy).await.map_err(|error| Kind::Failed.because("internal", error))?
}
