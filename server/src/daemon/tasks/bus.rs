//! Listening to Salt's event bus, and telling it what saltward did.

use std::sync::Arc;
use std::time::{Duration, Instant};

use saltward_base::{Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::KeyText;
use saltward_salt::bus::{Event, Publisher, Subscriber};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::daemon::parts::master::Connection;
use crate::daemon::server::Server;
use crate::keys::Hint;
use crate::model::Announcement;

const RECONNECT: Duration = Duration::from_millis(500);

/// How long a master that has stopped reading may hold up one event.
const FIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// The field that marks saltward's own `salt/key` events.
const OWN_MARK: &str = "fired_by";

/// Tags whose `id` field is a minion that has just sent something.
const FROM_MINIONS: [&str; 4] = ["salt/minion/", "salt/beacon/", "minion/refresh/", "minion_ping"];

pub async fn listen(server: Arc<Server>) {
    let source = &server.master.config.event_source;
    loop {
        if let Ok(mut bus) = Subscriber::connect(source).await {
            tracing::info!("connected to Salt's event bus");
            server
                .master
                .set_connection(Some(Connection { made: Instant::now(), master_age: bus.master_age() }));
            server.troubles.report("master-down", Ok(()));
            let error = loop {
                match bus.next().await {
                    Ok(event) => note(&server, &event),
                    Err(error) => break error,
                }
            };
            server.master.set_connection(None);
            let cause = format!("Salt's event bus at {source} is gone ({error}), so nothing is retired");
            let down =
                Kind::Unreachable.because("master-down", cause).next("Check that salt-master is running.");
            server.troubles.report::<()>("master-down", Err(down));
        }
        sleep(RECONNECT).await;
    }
}

/// Events can be forged, so they only ever keep a key, hold back a repair, or do what anyone can by showing the
/// master a public key.
fn note(server: &Server, event: &Event) {
    let tag = event.tag.as_str();
    if tag == "key" || tag == "rotate_cluster_aes_key" {
        server.master.count_aes_rotation();
    }
    // A syndic passes on its own master's events under its id.
    if let Some(id) = tag.strip_prefix("syndic/").and_then(|rest| rest.split('/').next()?.parse().ok()) {
        server.roster.note_seen(&id, true, server.writer.now());
    }
    let id_in = |field| event.field(field).and_then(|id| id.parse::<MinionId>().ok());
    if let Some(id) = id_in("Minion data cache refresh").filter(|id| server.roster.members().contains_key(id))
    {
        server.hints.add_cache(id);
    }
    let Some(id) = id_in("id") else { return };
    let is_accepted = event.field("act") == Some("accept");
    let key = event.field("pub").and_then(if is_accepted { KeyText::found } else { KeyText::shown });
    let member = server.roster.get(&id);
    if let Some(key) = &key
        && tag == "salt/auth"
        && !is_accepted
    {
        server.hints.add_sign_in(id.clone(), key.id());
        // Behind a stranger's files, a minion that returns to its free id leaves no file of its own.
        if member.is_none() && matches!(event.field("act"), Some("denied" | "reject")) {
            server.hints.add(id.clone(), Hint { presented: vec![key.id()], ..Hint::default() });
        }
    }
    let Some(member) = member else { return };
    match (tag, key) {
        ("salt/auth", Some(key)) if key.id() == member.key => {
            server.roster.note_seen(&id, is_accepted, server.writer.now());
            if event.field("act") == Some("pend") {
                server.hints.add(id, Hint { pended: true, ..Hint::default() });
            }
        }
        ("salt/auth", Some(key)) => {
            let took_for_free = is_accepted || event.field("act") == Some("pend");
            server.hints.add(id, Hint { presented: vec![key.id()], took_for_free, ..Hint::default() })
        }
        ("salt/key", _) if event.field(OWN_MARK).is_none() => {
            server.hints.add(id, Hint { by_operator: true, ..Hint::default() })
        }
        _ if server.master.config.order_masters && tag.starts_with("salt/syndic/") => {
            server.roster.note_seen(&id, true, server.writer.now());
            server.hints.add_syndic(id);
        }
        _ if FROM_MINIONS.iter().any(|start| tag.starts_with(start))
            || (tag.starts_with("salt/job/") && tag.contains("/ret/")) =>
        {
            server.roster.note_seen(&id, true, server.writer.now());
        }
        _ => {}
    }
}

/// Fires each announcement at most once.
pub async fn announce(server: Arc<Server>) {
    let mut line: Option<(Connection, Publisher, &str)> = None;
    loop {
        let announcement = server.writer.outbox.next().await;
        // In a cluster that event is a command: each peer deletes whatever key the id has by the time it arrives.
        if server.master.config.cluster_id.is_some() && matches!(announcement, Announcement::KeyDeleted(_)) {
            continue;
        }
        // What was done at start is announced before the listener has had time to connect.
        if server.master.connection().is_none()
            && Publisher::connect(&server.master.config.event_sink).await.is_ok()
        {
            sleep(RECONNECT).await;
        }
        let Some(connection) = server.master.connection() else {
            server.writer.outbox.clear();
            continue;
        };
        if line.as_ref().is_none_or(|(known, ..)| *known != connection) {
            line = open_line(&server)
                .await
                .map(|(publisher, accept)| (connection, publisher, accept))
                .inspect_err(|failure| tracing::warn!("{failure}"))
                .ok();
        }
        if let Some((_, publisher, accept)) = &mut line {
            let (tag, data) = event_for(announcement, accept);
            if !matches!(timeout(FIRE_TIMEOUT, publisher.fire(&tag, data)).await, Ok(Ok(()))) {
                tracing::warn!(tag, "Salt's event bus did not take an event");
                line = None;
            }
        }
    }
}

/// A publisher, and this version's word for accepting a key, which reactors match on.
async fn open_line(server: &Server) -> Result<(Publisher, &'static str)> {
    let version = server.salt_commands().major_version().await;
    let publisher = Publisher::connect(&server.master.config.event_sink).await;
    let publisher = publisher.map_err(|error| {
        Kind::Unreachable.because("master-down", format_args!("cannot fire events: {error}"))
    })?;
    Ok((publisher, if version.is_ok_and(|version| version >= 3008) { "accepted" } else { "accept" }))
}

/// An acceptance has no `pub`, so the peers of a cluster write nothing for it.
fn event_for(announcement: Announcement, accept: &str) -> (String, Value) {
    let key_event =
        |act, id| ("salt/key".into(), json!({ "result": true, "act": act, "id": id, OWN_MARK: "saltward" }));
    match announcement {
        Announcement::KeyAccepted(id) => key_event(accept, id),
        Announcement::KeyDeleted(id) => key_event("delete", id),
        Announcement::Logged(entry) => (format!("saltward/{}", text::name_of(&entry.event)), json!(entry)),
    }
}
