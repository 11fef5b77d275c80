//! Driving the guardian's long work: operators' orders, `prune`, and retirement by the timer.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::http::Peer;
use super::pinger::{self, MOST_AT_ONCE};
use super::server::Server;
use crate::admin::{Changes, Order, Prune};
use crate::guardian::{CatchUp, Guardian, Job, Task};
use crate::lock;
use crate::model::MasterState;

/// Has recent changes to the store judged, so that what follows shows what `salt-key` just did.
pub async fn catch_up(server: &Arc<Server>) {
    // If judging fails, so does the duty that does it, and `status` must still work in order to say so.
    server.in_turns(CatchUp::default(), Guardian::catch_up).await.ok();
}

pub async fn finish_owed_work(server: Arc<Server>) -> Result<()> {
    let ids = server.guardian(Guardian::ids_with_work).await?;
    server.in_batches(ids, Guardian::reconcile).await.map(drop)
}

pub async fn obey(server: Arc<Server>, peer: Peer, order: Order) -> Result<Changes> {
    let _under_way = UnderWay::new(&server);
    show(&server, "working");
    run(&server, peer.name, Task::Order(order), true).await
}

pub async fn prune(server: Arc<Server>, peer: Peer, request: Prune) -> Result<Changes> {
    catch_up(&server).await;
    let filter = request.clone();
    let mut plan = server.guardian(move |guardian| guardian.plan_prune(&filter)).await?;
    let ids: Vec<_> = plan.changed.iter().filter_map(|note| note.id.clone()).collect();
    let (grace, _under_way) = (server.settings().master_grace.0, UnderWay::new(&server));
    if request.yes && !ids.is_empty() {
        server.guardian(|guardian| guardian.check_may_write()).await?;
    } else if !ids.is_empty() && server.master.state(grace) != MasterState::Up {
        plan.left(None, "The Salt master cannot be asked just now, so none of these was pinged.");
        return Ok(plan);
    }
    let mut changes = Changes { dry_run: !request.yes, skipped: plan.skipped, ..Changes::default() };
    if request.yes {
        changes.absorb(run(&server, peer.name.clone(), Task::FinishPrune(request.clone()), false).await?);
    }

    while !ids.is_empty() && server.master.state(grace) == MasterState::Starting {
        show(&server, &format!("waiting until the Salt master has been up for {}", roughly(grace)));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    for (number, slice) in ids.chunks(MOST_AT_ONCE).enumerate() {
        let done = if number > 0 { format!("; {} are done", number * MOST_AT_ONCE) } else { String::new() };
        show(&server, &format!("pinging {}{done}", text::count(ids.len(), "minion")));
        let pruned = async {
            let ping = pinger::last_ping(&server, slice.to_vec()).await?;
            run(&server, peer.name.clone(), Task::Prune(request.clone(), ping), false).await
        };
        match pruned.await {
            Ok(more) => changes.absorb(more),
            Err(failure) if number == 0 => return Err(failure),
            Err(failure) => return Ok(Changes { error: Some(failure), ..changes }),
        }
    }
    Ok(changes)
}

/// Pings those who are due, and retires the silent.
pub async fn retire(server: Arc<Server>) -> Result<()> {
    let mut _under_way = None;
    loop {
        let mut due: Vec<MinionId> = server.guardian(Guardian::survey).await?;
        if due.is_empty() || server.master.state(server.settings().master_grace.0) == MasterState::Starting {
            return Ok(());
        }
        // The others are surveyed anew, so that an enrolment that waits for a ping does not wait for them all.
        let is_more = due.len() > MOST_AT_ONCE;
        due.truncate(MOST_AT_ONCE);
        let ping = pinger::last_ping(&server, due).await?;
        _under_way = Some(UnderWay::new(&server));
        run(&server, "saltward".into(), Task::Expire(ping), false).await?;
        if !is_more {
            return Ok(());
        }
    }
}

async fn run(server: &Arc<Server>, actor: Arc<str>, task: Task, shows_progress: bool) -> Result<Changes> {
    let watched = shows_progress.then(|| server.clone());
    let step = move |guardian: &mut Guardian, job: &mut Job, batch| {
        if let (Some(server), (done, all @ 1000..)) = (&watched, job.progress()) {
            show(server, &format!("working on {all} ids; {}% done", done * 10 / all * 10));
        }
        guardian.on_behalf_of(&actor).advance(job, batch)
    };
    let (job, ended) = server.in_turns(Job::new(task), step).await?;
    job.report(ended)
}

/// Shows a step to whoever asks.
fn show(server: &Server, step: &str) {
    *lock(&server.progress) = Some(step.to_owned());
}

/// While one exists, an AES rotation that can wait does, so that all of a job's removals share one.
struct UnderWay<'a>(&'a Server);

impl<'a> UnderWay<'a> {
    fn new(server: &'a Server) -> Self {
        server.jobs.fetch_add(1, Ordering::Relaxed);
        Self(server)
    }
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        if self.0.jobs.fetch_sub(1, Ordering::Relaxed) == 1 {
            *lock(&self.0.progress) = None;
        }
    }
}
