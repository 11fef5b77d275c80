//! What the server does by the clock.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use saltward_salt::KeyStore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::backoff::Backoff;
use super::server::Server;
use super::{consul_tokens, jobs, peers, pinger, routine};
use crate::guardian::{Guardian, Tidying};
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
    tasks.spawn(keep_pinging(server.clone(), "cannot-retire", jobs::retire));
    tasks.spawn(keep_pinging(server.clone(), "cannot-ping", routine::ping_when_due));
    repeat(tasks, server, "consul-owed", |_| SURVEY, consul_tokens::delete_owed);
    repeat(tasks, server, "cannot-announce", |_| SURVEY, peers::refresh);
    if server.settings().database.is_some() {
        repeat(tasks, server, "cannot-relay", |_| TICK, pinger::answer_others);
    }
    repeat(tasks, server, "cannot-reconcile", |_| RETRY, jobs::finish_owed_work);
    repeat(tasks, server, "cannot-tidy", |server| TIDY.min(server.settings().forget_after.0), tidy);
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

/// The same for a duty that asks the master. While that fails, it is asked less and less often, until it restarts
/// or comes up, or the settings change.
async fn keep_pinging<F: Future<Output = Result<()>>>(
    server: Arc<Server>,
    code: &'static str,
    duty: fn(Arc<Server>) -> F,
) {
    let master = || (server.master.connection(), server.master.state(server.settings().master_grace.0));
    let mut backoff = Backoff::default();
    loop {
        let (before, settings, pings) = (master(), server.settings(), server.master.pings());
        let result = duty(server.clone()).await;
        // A failure before any ping was tried, as when a master is down, has cost nothing.
        if !result.as_ref().is_err_and(|_| server.master.pings() != pings) {
            backoff = Backoff::default();
        }
        let pause = server.report(code, result).map_or_else(|| backoff.next_pause(), |()| SURVEY);
        let until = Instant::now() + pause;
        sleep(SURVEY).await;
        while Instant::now() < until && master() == before && Arc::ptr_eq(&settings, &server.settings()) {
            sleep(SURVEY).await;
        }
    }
}

async fn wind_the_watch(server: Arc<Server>) -> Result<()> {
    server.clock.now();
    Ok(())
}

async fn observe(server: Arc<Server>) -> Result<()> {
    if server.hints.take_rescan() {
        let scan = async {
            let salt = server.salt.clone();
            let listed = server.folders.listing.run(move || KeyStore::of(&salt)?.ids()).await?;
            server.guardian(|guardian| guardian.begin_scan(listed)).await
        };
        scan.await.inspect_err(|_| server.hints.ask_for_rescan())?;
    }
    server.in_turns((), |guardian, (), batch| guardian.observe(batch)).await?.1
}

async fn tidy(server: Arc<Server>) -> Result<()> {
    server.in_turns(Tidying::default(), Guardian::tidy).await?.1
}
