//! Sweeping Consul's orphaned tokens on a schedule.

use std::sync::Arc;
use std::time::{Duration, Instant};

use saltward_base::Result;
use saltward_consul::{Mode, Settings, Totals};
use tokio::time::sleep;

use crate::daemon::server::Server;

/// The problem that `status` shows while the last sweep has failed.
const PROBLEM: &str = "consul-sweep";

/// How often the schedule, and a sweep under way, look for a pause or for new settings.
const POLL: Duration = Duration::from_millis(250);

/// A sweep that failed is tried again after this long, if the next one is not due sooner.
const RETRY: Duration = Duration::from_secs(300);

/// The first sweep starts at once, so that a server that restarts often still sweeps.
pub async fn sweep_when_due(server: Arc<Server>) {
    let mut last: Option<Attempt> = None;
    loop {
        sleep(POLL).await;
        let settings = server.settings();
        let Some((consul, every)) = settings.consul.as_ref().and_then(|it| Some((it, it.sweep_every?)))
        else {
            server.troubles.report(PROBLEM, Ok(()));
            continue;
        };
        if last.as_ref().is_some_and(|last| !last.is_stale(consul, every)) || is_paused(&server).await {
            continue;
        }
        tokio::select! {
            result = sweep(&server, consul) => {
                let failed = server.troubles.report(PROBLEM, result).is_none();
                last = Some(Attempt { ended: Instant::now(), failed_with: failed.then(|| consul.clone()) });
            }
            cause = interruption(&server, consul) => tracing::info!("stopped the Consul sweep: {cause}"),
        }
    }
}

struct Attempt {
    ended: Instant,
    failed_with: Option<Settings>,
}

impl Attempt {
    fn is_stale(&self, settings: &Settings, every: Duration) -> bool {
        match &self.failed_with {
            Some(old) => old != settings || self.ended.elapsed() >= every.min(RETRY),
            None => self.ended.elapsed() >= every,
        }
    }
}

async fn sweep(server: &Arc<Server>, settings: &Settings) -> Result<()> {
    let mode = if server.dry_run {
        Mode::DryRun
    } else {
        Mode::Delete { cap: Some(settings.most_per_sweep), unattended: true }
    };
    let claimed = || server.writer.look(|cx| cx.claimed_consul_tokens());
    let report = saltward_consul::sweep(settings, mode, claimed).await?;
    let Totals { kept, undecided, orphans, deleted, failed, deferred } = report.totals;
    let dry_run = report.dry_run;
    tracing::info!(kept, undecided, orphans, deleted, failed, deferred, dry_run, "swept Consul");
    report.error.map_or(Ok(()), Err)
}

/// Returns when a sweep that began with `settings` must not go on.
async fn interruption(server: &Arc<Server>, settings: &Settings) -> &'static str {
    loop {
        sleep(POLL).await;
        if server.settings().consul.as_ref() != Some(settings) {
            return "its settings have changed";
        }
        if is_paused(server).await {
            return "saltward is paused, or another server has taken over";
        }
    }
}

/// Or another server does the timed work. A registry that cannot be read might hold a pause.
async fn is_paused(server: &Arc<Server>) -> bool {
    server.writer.look(|cx| cx.may_do_timed_work()).await != Ok(true)
}
