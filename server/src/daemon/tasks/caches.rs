//! Clearing Salt's cache where that takes too long for the writer's turn, or has failed there.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Errands, Kind, Result};
use saltward_proto::MinionId;
use tokio::time::{Instant, sleep};

use crate::daemon::parts::master::BACKOFF;
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::model::StaleCache;
use crate::registry::Context;

const POLL: Duration = Duration::from_millis(200);

/// How many ids share one try, and how long their files may take.
const MOST_AT_ONCE: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(30);

async fn ask_driver(server: &Server, ids: &[MinionId]) -> Result<()> {
    if !server.master.config.cache.has_driver {
        return Ok(());
    }
    server.salt_commands().forget_cached_data(&server.master.python()?, ids).await
}

pub async fn clear_when_owed(server: Arc<Server>) {
    server.troubles.report("cached-data", check_workers_forget(&server).await);
    let folder = Errands::new("Salt's cache folder", PATIENCE);
    let (mut backoff, mut retry_at) = (BACKOFF, Instant::now());
    loop {
        sleep(POLL).await;
        let is_retry = Instant::now() >= retry_at;
        // A registry that cannot be used is reported by the other duties.
        let has_failed = clear_all(&server, &folder, is_retry).await.unwrap_or(true);
        if is_retry {
            // Only a driver's try costs the master anything.
            if !has_failed || !server.master.config.cache.has_driver {
                backoff.reset();
            }
            retry_at = Instant::now() + backoff.next_pause();
        }
    }
}

/// Says whether any failed.
async fn clear_all(server: &Arc<Server>, folder: &Errands, is_retry: bool) -> Result<bool> {
    let failed = move |cx: &Context| if is_retry { cx.failed_caches() } else { Ok(Vec::new()) };
    let owed = server.writer.look(move |cx| Ok([cx.untried_caches()?, failed(cx)?].concat()));
    let mut has_failed = false;
    for caches in owed.await?.chunks(MOST_AT_ONCE) {
        let (salt, ids): (_, Vec<_>) =
            (server.master.config.clone(), caches.iter().map(|cache| cache.minion.clone()).collect());
        let driver = ask_driver(server, &ids).await;
        let files = folder.run(move || Ok(saltward_salt::forget_cached_files(&salt, &ids))).await;
        let files = files.unwrap_or_else(|hung| vec![Err(hung); caches.len()]);
        let tried = caches
            .iter()
            .zip(files)
            .map(|(cache, files)| StaleCache { failure: driver.clone().and(files).err(), ..cache.clone() });
        let tried: Vec<_> = tried.collect();
        has_failed |= tried.iter().any(|cache| cache.failure.is_some());
        server.writer.in_batches(tried, record).await?;
    }
    Ok(has_failed)
}

/// Records how each try went, and writes the keys that waited for it.
fn record(guardian: &mut Guardian, tried: &[StaleCache]) -> Result<()> {
    guardian.transact(|tx| tried.iter().try_for_each(|cache| tx.note_cache_tried(cache)))?;
    guardian.reconcile(&tried.iter().map(|cache| cache.minion.clone()).collect::<Vec<_>>()).map(drop)
}

/// Before 3008, cached pillar does not pass through a worker's own memory.
async fn check_workers_forget(server: &Server) -> Result<()> {
    let cache = server.master.config.cache;
    if cache.serves_pillar && cache.is_in_workers && server.salt_commands().release().await?.series >= 3008 {
        let cause = "with pillar_cache and memcache_expire_seconds, each of Salt's workers keeps pillar that cannot \
            be removed, and may send it to a rebuilt machine";
        return Err(Kind::Config
            .because("cached-data", cause)
            .next("Turn one of them off, and restart both."));
    }
    Ok(())
}
