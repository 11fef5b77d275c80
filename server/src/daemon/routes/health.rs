//! Whether the server could answer an enrolment. That says nothing of the fleet, so it needs no authority.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::routing::{MethodRouter, get};
use saltward_base::Kind;
use saltward_salt::MasterConfig;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::daemon::net::http::refusal;
use crate::daemon::server::Server;

/// A writer that is busy for longer than this is not healthy.
const PATIENCE: Duration = Duration::from_secs(10);

/// However often it is asked, the registry is looked at only once in this time.
const LASTS: Duration = Duration::from_millis(500);

pub fn route(server: &Arc<Server>) -> MethodRouter {
    let (server, last_look) = (server.clone(), Arc::new(Mutex::new(None::<(Instant, bool)>)));
    get(async move || {
        let look = async {
            let mut last = last_look.lock().await;
            if last.is_none_or(|(at, _)| at.elapsed() >= LASTS) {
                let is_readable = server.writer.look(|cx| cx.last_seq()).await.is_ok();
                *last = Some((Instant::now(), is_readable));
            }
            last.is_some_and(|(_, is_readable)| is_readable)
        };
        let unhealthy =
            Kind::Unreachable.because("unhealthy", "the registry or Salt's key store cannot be read");
        match (timeout(PATIENCE, look).await, server.master.read_pki(MasterConfig::check_key_dir).await) {
            (Ok(true), Ok(())) => Ok(axum::Json(serde_json::json!({ "ok": true }))),
            _ => Err(refusal(unhealthy.next("Run: saltward status"))),
        }
    })
}
