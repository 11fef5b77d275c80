//! Prometheus metrics.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use saltward_base::{Kind, Result, text};

use crate::daemon::net::http::refusal;
use crate::daemon::net::queue::RequestQueue;
use crate::daemon::operations::status;
use crate::daemon::parts::counters::{Counters, Label};
use crate::daemon::server::Server;
use crate::model::{Access, MasterState};
use crate::views::status::Depth;

pub fn routes(server: &Arc<Server>) -> Router {
    // Whoever reaches this port can ask, so all of them together get the share of one stranger.
    let (server, queue) = (server.clone(), Arc::new(RequestQueue::default()));
    let metrics = async move || {
        let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        queue.pass_slowly(render(&server)).await.map(|body| (content_type, body)).map_err(refusal)
    };
    Router::new().route("/metrics", get(metrics))
}

async fn render(server: &Arc<Server>) -> Result<String> {
    let status = status(server, Access::MASTER, Depth::Full).await?;
    let (keys, problems) = (Family::<Label, Gauge>::default(), Family::<Label, Gauge>::default());
    for (state, &count) in &status.counts {
        keys.get_or_create(&[("state", text::name_of(state))]).set(count.try_into().unwrap_or(i64::MAX));
    }
    let down = status.problems.iter().filter(|problem| problem.code == "minion-down");
    let down: usize = down.map(|problem| problem.ids.len()).sum();
    for problem in status.problems {
        problems.get_or_create(&[("code", problem.code)]).inc();
    }
    let Counters { heartbeats, datagram_heartbeats, rate_limited, enrolments, events } =
        &server.writer.counters;

    let mut registry = Registry::with_prefix("saltward");
    registry.register("keys", "Keys and holds, by state", keys);
    registry.register("problems", "Things that need an operator, by code", problems);
    for (name, help, is_set) in [
        ("paused", "1 while an operator or a mass disappearance has paused saltward", status.paused),
        ("salt_master_up", "1 while Salt's event bus is connected", status.salt_master != MasterState::Down),
        ("aes_rotation_owed", "1 while a removed key can still read broadcasts", status.aes_rotation_owed),
    ] {
        registry.register(name, help, ConstGauge::new(i64::from(is_set)));
    }
    for (name, help, count) in [
        ("minions_down", "Minions that have stopped, while their agents heartbeat", down),
        (
            "key_rotations_owed",
            "Machines that have yet to make the new key they were asked for",
            status.key_rotations_owed,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(i64::try_from(count).unwrap_or(i64::MAX)));
    }
    registry.register("heartbeats", "Heartbeats received", heartbeats.clone());
    registry.register("datagram_heartbeats", "Those of them that came by UDP", datagram_heartbeats.clone());
    registry.register("enrolments", "Enrolments answered, by outcome", enrolments.clone());
    let refused = "Requests refused because their address failed too often";
    registry.register("rate_limited", refused, rate_limited.clone());
    registry.register("events", "Log entries, by event", events.clone());
    let mut body = String::new();
    prometheus_client::encoding::text::encode(&mut body, &registry)
        .map_err(|error| Kind::Failed.because("internal", error))?;
    Ok(body)
}
