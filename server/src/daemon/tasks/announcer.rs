//! Telling Salt's event bus what saltward did.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Failure, Kind, text};
use saltward_salt::KeyEventStyle;
use saltward_salt::bus::{Framing, Publisher};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::bus::{OWN_MARK, OWN_TAGS, RECONNECT};
use crate::daemon::parts::master::Connection;
use crate::daemon::server::Server;
use crate::model::Announcement;

/// How long a master that has stopped reading may hold up one event, and how long it may take to pass on the first.
const FIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// How many events in a row may be lost, as to a master that is stalled for a moment, before `status` says so.
const LOSSES_TO_REPORT: usize = 3;

/// The way to one start of the master.
struct Line {
    connection: Connection,
    style: KeyEventStyle,
    /// Once an event has come back that was sent with it.
    publisher: Option<Publisher>,
    losses: usize,
}

/// Fires each announcement at most once.
pub async fn announce(server: Arc<Server>) {
    let mut last_line: Option<Line> = None;
    loop {
        let announcement = server.writer.outbox.next().await;
        // In a cluster that event is a command: each peer deletes whatever key the id has by the time it arrives.
        if server.master.config.cluster_id.is_some() && matches!(announcement, Announcement::KeyDeleted(_)) {
            continue;
        }
        let Some(connection) = connection(&server).await else {
            server.writer.outbox.clear();
            continue;
        };
        let mut line = match last_line.take() {
            Some(line) if line.connection == connection => line,
            _ => Line { connection, style: key_event_style(&server).await, publisher: None, losses: 0 },
        };
        let (tag, data) = event_for(announcement, &line.style.accept);
        match line.fire(&server, &tag, data).await {
            Ok(()) => {
                line.losses = 0;
                server.troubles.report("events-lost", Ok(()));
            }
            Err(error) => {
                tracing::warn!(tag, "Salt's event bus did not take an event: {error}");
                line.losses += 1;
                if line.losses >= LOSSES_TO_REPORT {
                    server.troubles.report::<()>("events-lost", Err(events_lost(&error)));
                }
            }
        }
        last_line = Some(line);
    }
}

fn events_lost(error: &io::Error) -> Failure {
    Kind::Unreachable
        .because("events-lost", format_args!("Salt's event bus does not take saltward's events: {error}"))
        .next("Read the master's log. Reactors have missed them, and saltward log has them all.")
}

async fn connection(server: &Server) -> Option<Connection> {
    // What was done at start is announced before the listener has had time to connect.
    if server.master.connection().is_none()
        && Publisher::connect(&server.master.config.event_sink, Framing::Bare).await.is_ok()
    {
        timeout(2 * RECONNECT, server.master.change_from(None)).await.ok();
    }
    server.master.connection()
}

async fn key_event_style(server: &Server) -> KeyEventStyle {
    server.salt_commands().key_event_style().await.unwrap_or_else(|error| {
        tracing::warn!("cannot see how salt-key announces an acceptance: {error}");
        KeyEventStyle::default()
    })
}

impl Line {
    async fn fire(&mut self, server: &Server, tag: &str, data: Value) -> io::Result<()> {
        let Some(mut publisher) = self.publisher.take() else {
            return self.fire_first(server, tag, data).await;
        };
        timeout(FIRE_TIMEOUT, publisher.fire(tag, data)).await??;
        self.publisher = Some(publisher);
        Ok(())
    }

    /// The master may be older than the `salt-key` that is installed, so only an event that comes back shows how it
    /// wants them framed. It understands one framing alone, so none arrives twice.
    async fn fire_first(&mut self, server: &Server, tag: &str, data: Value) -> io::Result<()> {
        let mut echoes = server.master.echoes.subscribe();
        // A master that was only slow passes on the first try during the second.
        let mut tries = HashMap::new();
        for framing in [self.style.framing, self.style.framing.other()] {
            let mut publisher = Publisher::connect(&server.master.config.event_sink, framing).await?;
            let stamp = timeout(FIRE_TIMEOUT, publisher.fire(tag, data.clone())).await??;
            tries.insert(stamp, (framing, publisher));
            let echo = async {
                loop {
                    if let Some(understood) = echoes.recv().await.ok().and_then(|stamp| tries.remove(&stamp))
                    {
                        return understood;
                    }
                }
            };
            if let Ok((framing, publisher)) = timeout(FIRE_TIMEOUT, echo).await {
                self.style.framing = framing;
                self.publisher = Some(publisher);
                return Ok(());
            }
        }
        Err(io::Error::other("it was not passed on, in either framing"))
    }
}

/// An acceptance has no `pub`, so the peers of a cluster write nothing for it.
fn event_for(announcement: Announcement, accept: &str) -> (String, Value) {
    let key_event =
        |act, id| ("salt/key".into(), json!({ "result": true, "act": act, "id": id, OWN_MARK: "saltward" }));
    match announcement {
        Announcement::KeyAccepted(id) => key_event(accept, id),
        Announcement::KeyDeleted(id) => key_event("delete", id),
        Announcement::Logged(entry) => (format!("{OWN_TAGS}{}", text::name_of(&entry.event)), json!(entry)),
    }
}
