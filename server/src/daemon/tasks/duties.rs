//! What the server does by the clock.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::consul_tokens::ConsulTokens;
use super::{jobs, key_rotation, minion_check, peers, pinger, routine_ping, sign_in_check};
use crate::daemon::parts::master::BACKOFF;
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::settings::Settings;

const TICK: Duration = Duration::from_millis(200);
const SECOND: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);
const TIDY: Duration = Duration::from_secs(60);

/// Signs of life are saved each heartbeat, but no less often than this.
const LONGEST_UNSAVED: Duration = Duration::from_secs(30);

/// The same where other servers judge by them.
const LONGEST_UNSHARED: Duration = Duration::from_secs(1);

pub fn spawn(tasks: &mut JoinSet<()>, server: &Arc<Server>, consul_tokens: Arc<ConsulTokens>) {
    repeat(tasks, server, "cannot-observe", |_| TICK, observe);
    tasks.spawn(keep_pinging(server.clone(), "cannot-retire", jobs::retire));
    let reached = Arc::default();
    let ping = move |server| routine_ping::ping_when_due(server, Arc::clone(&reached));
    tasks.spawn(keep_pinging(server.clone(), "cannot-ping", ping));
    tasks.spawn(keep_pinging(server.clone(), "cannot-check-minions", minion_check::ping_when_due));
    tasks.spawn(keep_pinging(server.clone(), "cannot-check-sign-ins", sign_in_check::ping_when_due));
    repeat(tasks, server, "cannot-ask-agents", |_| SECOND, key_rotation::keep_fresh);
    repeat(tasks, server, "cannot-follow-pools", key_rotation::pool_interval, key_rotation::follow_pools);
    repeat(tasks, server, "consul-owed", |_| SECOND, move |server| consul_tokens.clone().delete_owed(server));
    repeat(
        tasks,
        server,
        "issuer-down",
        |_| RETRY,
        |server| async move {
            server.issuers.refresh(server.settings().join.values().map(|rule| &rule.keys).collect()).await
        },
    );
    repeat(
        tasks,
        server,
        "master-key",
        |_| SECOND,
        |server| async move { server.master.check_key_file().await },
    );
    repeat(tasks, server, "cannot-announce", |_| SECOND, peers::refresh);
    if server.settings().database.is_some() {
        repeat(tasks, server, "cannot-relay", |_| TICK, pinger::answer_others);
    }
    repeat(tasks, server, "cannot-reconcile", |_| RETRY, |server| server.writer.clone().finish_owed_work());
    repeat(tasks, server, "cannot-tidy", |server| TIDY.min(server.settings().forget_after.0), tidy);
    let each_heartbeat = |server: &Server| match &*server.settings() {
        Settings { database: Some(_), heartbeat, .. } => (heartbeat.0 / 2).min(LONGEST_UNSHARED),
        Settings { heartbeat, .. } => heartbeat.0.min(LONGEST_UNSAVED),
    };
    repeat(tasks, server, "cannot-save", each_heartbeat, |server| async move {
        server.writer.turn(Guardian::save_liveness).await
    });
}

/// Does `duty` for ever. While it fails, `status` shows a problem called `code`.
fn repeat<F>(
    tasks: &mut JoinSet<()>,
    server: &Arc<Server>,
    code: &'static str,
    pause: fn(&Server) -> Duration,
    duty: impl Fn(Arc<Server>) -> F + Send + 'static,
) where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let server = server.clone();
    tasks.spawn(async move {
        loop {
            let result = duty(server.clone()).await;
            let succeeded = server.troubles.report(code, result).is_some();
            sleep(if succeeded { pause(&server) } else { pause(&server).max(RETRY) }).await;
        }
    });
}

/// The same for a duty that asks the master. While that fails, it is asked less and less often, until it restarts
/// or comes up, or the settings change.
async fn keep_pinging<F: Future<Output = Result<()>>>(
    server: Arc<Server>,
    code: &'static str,
    duty: impl Fn(Arc<Server>) -> F,
) {
    let master = || (server.master.connection(), server.master_state());
    let mut backoff = BACKOFF;
    loop {
        let (before, settings, pings) = (master(), server.settings(), server.master.pings());
        let result = duty(server.clone()).await;
        // A failure before any ping was tried, as when a master is down, has cost nothing.
        if !result.as_ref().is_err_and(|_| server.master.pings() != pings) {
            backoff.reset();
        }
        let pause = server.troubles.report(code, result).map_or_else(|| backoff.next_pause(), |()| SECOND);
        let until = Instant::now() + pause;
        sleep(SECOND).await;
        while Instant::now() < until && master() == before && Arc::ptr_eq(&settings, &server.settings()) {
            sleep(SECOND).await;
        }
    }
}

async fn observe(server: Arc<Server>) -> Result<()> {
    if server.hints.take_rescan() {
        let scan = async {
            let listed = server.master.ids_in_store().await?;
            server.writer.turn(|guardian| guardian.begin_scan(listed)).await
        };
        scan.await.inspect_err(|_| server.hints.ask_for_rescan())?;
    }
    server.writer.in_turns((), |(), guardian, batch| guardian.observe(batch)).await?.1
}

async fn tidy(server: Arc<Server>) -> Result<()> {
    server.writer.in_turns(String::new(), |last, guardian, batch| guardian.tidy(last, batch)).await?.1
}
