//! Prometheus metrics, and the health route.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use saltward_base::{Kind, Result, text};
use saltward_proto::messages::Outcome;
use saltward_salt::MasterConfig;

use super::http::refusal;
use super::operator_api;
use super::server::Server;
use crate::guardian::Announcement;
use crate::model::MasterState;

/// A guardian that is busy for longer than this is not healthy.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

/// However often it is asked, the registry is looked at only once in this time.
const HEALTH_LASTS: Duration = Duration::from_millis(500);

/// When the registry was last looked at, and whether it could be read.
#[derive(Default)]
pub struct Health(tokio::sync::Mutex<Option<(Instant, bool)>>);

type Label = [(&'static str, String); 1];

#[derive(Debug, Default)]
pub struct Counters {
    pub heartbeats: Counter,
    pub rate_limited: Counter,
    enrolments: Family<Label, Counter>,
    events: Family<Label, Counter>,
}

impl Counters {
    pub fn count_enrolment(&self, outcome: Outcome) {
        self.enrolments.get_or_create(&[("outcome", text::name_of(&outcome))]).inc();
    }

    pub fn count(&self, announcement: &Announcement) {
        if let Announcement::Logged(entry) = announcement {
            self.events.get_or_create(&[("event", text::name_of(&entry.event))]).inc();
        }
    }
}

pub fn routes(server: &Arc<Server>) -> Router {
    Router::new().route("/metrics", get(metrics)).route("/health", get(health)).with_state(server.clone())
}

/// Whether the server could answer an enrolment. It says nothing of the fleet, so it needs no authority.
pub async fn health(State(server): State<Arc<Server>>) -> Response {
    let check = async {
        let mut last = server.health.0.lock().await;
        if last.is_none_or(|(at, _)| at.elapsed() >= HEALTH_LASTS) {
            let is_readable = server.guardian(|guardian| guardian.registry().last_seq()).await.is_ok();
            *last = Some((Instant::now(), is_readable));
        }
        last.is_some_and(|(_, is_readable)| is_readable)
    };
    match (
        tokio::time::timeout(HEALTH_TIMEOUT, check).await,
        server.read_pki(MasterConfig::check_key_dir).await,
    ) {
        (Ok(true), Ok(())) => axum::Json(serde_json::json!({ "ok": true })).into_response(),
        _ => refusal(
            Kind::Unreachable
                .because("unhealthy", "the registry or Salt's key store cannot be read")
                .next("Run: saltward status"),
        ),
    }
}

async fn metrics(State(server): State<Arc<Server>>) -> Response {
    let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    // Whoever reaches this port can ask, so all of them together get the share of one stranger.
    server
        .turnstile
        .rested(render(&server))
        .await
        .map(|body| (content_type, body))
        .map_err(refusal)
        .into_response()
}

async fn render(server: &Arc<Server>) -> Result<String> {
    let status = operator_api::status(server).await?;
    let (keys, problems) = (Family::<Label, Gauge>::default(), Family::<Label, Gauge>::default());
    for (state, &count) in &status.counts {
        keys.get_or_create(&[("state", text::name_of(state))]).set(count.try_into().unwrap_or(i64::MAX));
    }
    for problem in status.problems {
        problems.get_or_create(&[("code", problem.code)]).inc();
    }
    let flag = |is_set: bool| ConstGauge::new(i64::from(is_set));
    let Counters { heartbeats, rate_limited, enrolments, events } = &server.counters;

    let mut registry = Registry::with_prefix("saltward");
    registry.register("keys", "Keys and holds, by state", keys);
    registry.register("problems", "Things that need an operator, by code", problems);
    registry.register(
        "paused",
        "1 while an operator or a mass disappearance has paused saltward",
        flag(status.paused),
    );
    registry.register(
        "salt_master_up",
        "1 while Salt's event bus is connected",
        flag(status.salt_master != MasterState::Down),
    );
    registry.register(
        "aes_rotation_owed",
        "1 while a removed key can still read broadcasts",
        flag(status.aes_rotation_owed),
    );
    registry.register("heartbeats", "Heartbeats received", heartbeats.clone());
    registry.register("enrolments", "Enrolments answered, by outcome", enrolments.clone());
    registry.register(
        "rate_limited",
        "Requests refused because their address failed too often",
        rate_limited.clone(),
    );
    registry.register("events", "Log entries, by event", events.clone());
    let mut body = String::new();
    prometheus_client::encoding::text::encode(&mut body, &registry)
        .map_err(|error| Kind::Failed.because("internal", error))?;
    Ok(body)
}
