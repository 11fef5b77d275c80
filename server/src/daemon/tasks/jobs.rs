//! Driving the guardian's long work: operators' orders, `prune`, and retirement by the timer.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::pinger::{self, MOST_AT_ONCE};
use crate::api::{Changes, Order, Prune};
use crate::commands::prune;
use crate::daemon::server::Server;
use crate::guardian::{Guardian, Job, Task};
use crate::model::{MasterState, SALTWARD};
use crate::registry::Context;

pub async fn order(server: Arc<Server>, actor: Arc<str>, order: Order) -> Result<Changes> {
    let _under_way = server.progress.begin_job();
    server.progress.show("working");
    run(&server, actor, Task::Order(order), true).await
}

pub async fn prune(server: Arc<Server>, actor: Arc<str>, request: Prune) -> Result<Changes> {
    server.catch_up().await;
    let filter = request.clone();
    let mut plan = server.writer.look(move |cx| prune::plan(cx, &filter)).await?;
    let ids: Vec<_> = plan.changed.iter().filter_map(|note| note.id.clone()).collect();
    let (grace, _under_way) = (server.settings().master_grace.0, server.progress.begin_job());
    if request.yes && !ids.is_empty() {
        server.writer.look(Context::check_may_write).await?;
    } else if !ids.is_empty() && server.master_state() != MasterState::Up {
        plan.left(None, "The Salt master cannot be asked just now, so none of these was pinged.");
        return Ok(plan);
    }
    let mut changes = Changes { dry_run: !request.yes, skipped: plan.skipped, ..Changes::default() };
    if request.yes {
        changes.absorb(run(&server, actor.clone(), Task::FinishPrune(request.clone()), false).await?);
    }

    while !ids.is_empty() && server.master_state() == MasterState::Starting {
        server.progress.show(&format!("waiting until the Salt master has been up for {}", roughly(grace)));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    for (number, slice) in ids.chunks(MOST_AT_ONCE).enumerate() {
        let done = if number > 0 { format!("; {} are done", number * MOST_AT_ONCE) } else { String::new() };
        server.progress.show(&format!("pinging {}{done}", text::count(ids.len(), "minion")));
        let pruned = async {
            let ping = pinger::last_ping(&server, slice.to_vec()).await?;
            run(&server, actor.clone(), Task::Prune(request.clone(), ping), false).await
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
        let mut due: Vec<MinionId> = server.writer.turn(Guardian::due_for_last_ping).await?;
        if due.is_empty() || server.master_state() == MasterState::Starting {
            return Ok(());
        }
        // The others are chosen again, so that an enrolment that waits for a ping does not wait for them all.
        let is_more = due.len() > MOST_AT_ONCE;
        due.truncate(MOST_AT_ONCE);
        let ping = pinger::last_ping(&server, due).await?;
        _under_way = Some(server.progress.begin_job());
        run(&server, SALTWARD.into(), Task::Expire(ping), false).await?;
        if !is_more {
            return Ok(());
        }
    }
}

async fn run(server: &Arc<Server>, actor: Arc<str>, task: Task, shows_progress: bool) -> Result<Changes> {
    let watched = shows_progress.then(|| server.clone());
    let step = move |job: &mut Job, guardian: &mut Guardian, batch| {
        if let (Some(server), (done, all @ 1000..)) = (&watched, job.progress()) {
            server.progress.show(&format!("working on {all} ids; {}% done", done * 10 / all * 10));
        }
        job.advance(guardian.on_behalf_of(&actor), batch)
    };
    let (job, ended) = server.writer.in_turns(Job::new(task), step).await?;
    job.report(ended)
}
