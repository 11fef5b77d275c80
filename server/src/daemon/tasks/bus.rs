//! Listening to Salt's event bus.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use saltward_base::Kind;
use saltward_proto::MinionId;
use saltward_salt::KeyText;
use saltward_salt::bus::{Event, STAMP, Subscriber};

use tokio::time::sleep;

use crate::daemon::parts::master::Connection;
use crate::daemon::server::Server;
use crate::keys::Hint;

pub const RECONNECT: Duration = Duration::from_millis(500);

/// The field that marks saltward's own `salt/key` events, and how the tags of its other events start.
pub const OWN_MARK: &str = "fired_by";
pub const OWN_TAGS: &str = "saltward/";

/// Tags whose `id` field is a minion that has just sent something.
const FROM_MINIONS: [&str; 4] = ["salt/minion/", "salt/beacon/", "minion/refresh/", "minion_ping"];

pub async fn listen(server: Arc<Server>) {
    let source = &server.master.config.event_source;
    // A master that has never answered may be yet to be started for the first time.
    let mut is_expected = server.master.last_answers().has_answered();
    loop {
        match Subscriber::connect(source).await {
            Ok(bus) => {
                let error = read_until_lost(&server, bus).await;
                report_down(&server, &error);
            }
            Err(error) if is_expected => report_down(&server, &error),
            Err(_) => {}
        }
        // The problem stands until the next connection.
        is_expected = false;
        sleep(RECONNECT).await;
    }
}

async fn read_until_lost(server: &Server, mut bus: Subscriber) -> io::Error {
    tracing::info!("connected to Salt's event bus");
    server.master.set_connection(Some(Connection { made: Instant::now(), master_age: bus.master_age() }));
    server.troubles.report("master-down", Ok(()));
    let error = loop {
        match bus.next().await {
            Ok(event) => note(server, &event),
            Err(error) => break error,
        }
    };
    server.master.set_connection(None);
    error
}

fn report_down(server: &Server, error: &io::Error) {
    let source = &server.master.config.event_source;
    let cause = format!("Salt's event bus at {source} is gone ({error}), so nothing is retired");
    let down = Kind::Unreachable.because("master-down", cause).next("Check that salt-master is running.");
    server.troubles.report::<()>("master-down", Err(down));
}

/// Events can be forged, so they only ever keep a key, hold back a repair, or do what anyone can by showing the
/// master a public key.
fn note(server: &Server, event: &Event) {
    let tag = event.tag.as_str();
    if tag == "key" || tag == "rotate_cluster_aes_key" {
        server.master.count_aes_rotation();
    }
    if let Some(stamp) = event.field(STAMP)
        && (tag.starts_with(OWN_TAGS) || event.field(OWN_MARK).is_some())
    {
        server.master.echoes.send(stamp.to_owned()).ok();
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
    if tag.starts_with("salt/minion/") && tag.ends_with("/start") {
        server.roster.note_minion_start(&id);
    }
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
