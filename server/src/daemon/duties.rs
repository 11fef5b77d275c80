//! What the server does by the clock.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::server::Server;
use super::{consul_tokens, peers, pinger};
use crate::guardian::Guardian;
use crate::model::MasterState;
use crate::settings::Settings;

const TICK: Duration = Duration::from_millis(200);
const SURVEY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const TIDY: Duration = Duration::from_secs(60);

/// Signs of life are saved each heartbeat, but no less often than this.
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);

/// The same where other servers judge by them.
const LONGEST_UNSHARED: Duration = Duration::from_secs(1);

pub fn spawn(tasks: &mut JoinSet<()>, server: &Arc<Server>) {
    repeat(tasks, server, "watch-stopped", |_| TICK, wind_the_watch);
    repeat(tasks, server, "cannot-observe", |_| TICK, observe);
    repeat(tasks, server, "cannot-retire", |_| SURVEY, retire);
    repeat(tasks, server, "cannot-ping", |_| SURVEY, routine_ping);
    repeat(tasks, server, "consul-owed", |_| SURVEY, consul_tokens::delete_owed);
    repeat(tasks, server, "cannot-announce", |_| SURVEY, peers::refresh);
    if server.settings().database.is_some() {
        repeat(tasks, server, "cannot-relay", |_| TICK, pinger::answer_others);
    }
    repeat(
        tasks,
        server,
        "cannot-reconcile",
        |_| RETRY,
        |server| async move { server.guardian(Guardian::retry_owed_work).await },
    );
    repeat(
        tasks,
        server,
        "cannot-tidy",
        |_| TIDY,
        |server| async move { server.guardian(Guardian::tidy_registry).await },
    );
    let each_heartbeat = |server: &Server| match &*server.settings() {
        Settings { database: Some(_), heartbeat, .. } => (heartbeat.0 / 2).min(LONGEST_UNSHARED),
        Settings { heartbeat, .. } => heartbeat.0.min(LONGEST_UNSAVED),
    };
    repeat(tasks, server, "cannot-save", each_heartbeat, |server| async move {
        server.guardian(Guardian::save_liveness).await
    });
}

/// Does `duty` for ever. While it fails, `status` shows a problem called `code`.
fn repeat<F>(
    tasks: &mut JoinSet<()>,
    server: &Arc<Server>,
    code: &'static str,
    pause: fn(&Server) -> Duration,
    duty: fn(Arc<Server>) -> F,
) where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let server = server.clone();
    tasks.spawn(async move {
        loop {
            let succeeded = server.report(code, duty(server.clone()).await).is_some();
            sleep(if succeeded { pause(&server) } else { pause(&server).max(RETRY) }).await;
        }
    });
}

async fn wind_the_watch(server: Arc<Server>) -> Result<()> {
    server.clock.now();
    Ok(())
}

async fn observe(server: Arc<Server>) -> Result<()> {
    while server.guardian(Guardian::observe).await? {}
    Ok(())
}

async fn retire(server: Arc<Server>) -> Result<()> {
    let due = server.guardian(Guardian::survey).await?;
    if due.is_empty() || server.master.state(server.settings().master_grace.0) == MasterState::Starting {
        return Ok(());
    }
    let ping = pinger::last_ping(&server, due).await?;
    server.guardian(move |guardian| guardian.conclude(&ping)).await
}

async fn routine_ping(server: Arc<Server>) -> Result<()> {
    let settings = server.settings();
    if server.master.state(settings.master_grace.0) == MasterState::Up
        && let Some(ids) = server.guardian(|guardian| guardian.routine_ping()).await?
    {
        pinger::ping(&server, &ids, settings.ping_timeout.0).await?;
        server.guardian(Guardian::routine_ping_done).await?;
    }
    Ok(())
}
