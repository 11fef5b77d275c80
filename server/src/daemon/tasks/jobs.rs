//! Driving the guardian's long work: operators' orders, `prune`, and retirement by the timer.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::pinger::{self, MOST_AT_ONCE};
use super::{key_rotation, survey};
use crate::api::{Changes, Instruction, Mode, Order, Prune};
use crate::commands::prune;
use crate::daemon::server::Server;
use crate::guardian::{Guardian, Job, Task};
use crate::model::{MasterState, SALTWARD};
use crate::registry::Context;

/// Whom the log names, and the reason that they gave.
#[derive(Clone)]
struct Asker(Arc<str>, Option<String>);

pub async fn order(server: Arc<Server>, actor: Arc<str>, instruction: Instruction<Order>) -> Result<Changes> {
    let (Instruction { request, mode, reason }, _under_way) = (instruction, server.progress.begin_job());
    server.progress.show("working");
    // A key takes its cached grains with it, and a key's age comes from its file.
    match &request {
        Order::Ban(_) | Order::Pause => {}
        Order::Retire(target) | Order::Approve(target) => survey::try_to_read(&server, &target.id).await,
        _ => survey::await_first(&server).await,
    }
    let (is_rotation, job) =
        (matches!(request, Order::Rotate(_) | Order::CancelRotation(_)), Job::new(Task::Order(request)));
    let job = match &mode {
        Mode::Act => job,
        Mode::DryRun | Mode::Preview => job.rehearsed(),
        Mode::Confirm(name) => job.limited_to(server.previews.take(name)?),
    };
    let (mut job, ended) = drive(&server, Asker(actor, reason), job, true).await?;
    if is_rotation {
        key_rotation::refresh(&server).await?;
    }
    let preview = job.take_preview().filter(|_| mode == Mode::Preview).map(|it| server.previews.keep(it));
    job.report(ended).map(|changes| Changes { preview, ..changes })
}

pub async fn prune(server: Arc<Server>, actor: Arc<str>, instruction: Instruction<Prune>) -> Result<Changes> {
    let (Instruction { request, mode, reason }, _under_way) = (instruction, server.progress.begin_job());
    let (request, asker) = (Prune { yes: request.yes && mode == Mode::Act, ..request }, Asker(actor, reason));
    server.progress.show("reading Salt's files");
    server.catch_up().await;
    if request.history && request.folders.is_empty() {
        survey::read_history(&server).await?;
    } else {
        survey::await_first(&server).await;
    }
    let filter = request.clone();
    let caveat = server.clone().view(move |cx| prune::caveat(cx, &filter)).await?;
    let mut changes = match request.folders[..] {
        [] => prune_accepted(&server, asker, request).await?,
        _ => run(&server, asker, Task::PruneFiles(request)).await?,
    };
    caveat.into_iter().for_each(|caveat| changes.left(None, caveat));
    Ok(changes)
}

async fn prune_accepted(server: &Arc<Server>, asker: Asker, request: Prune) -> Result<Changes> {
    let filter = request.clone();
    let mut plan = server.writer.look(move |cx| prune::plan(cx, &filter)).await?;
    let ids: Vec<_> = plan.changed.iter().filter_map(|note| note.id.clone()).collect();
    let grace = server.settings().master_grace.0;
    // By its history alone, an idle minion looks as dead as any, so that preview waits for the ping.
    let will_ping = || match server.master_state() {
        MasterState::Starting => request.history,
        state => state == MasterState::Up,
    };
    if request.yes && !ids.is_empty() {
        server.writer.look(Context::check_may_write).await?;
    } else if !ids.is_empty() && !will_ping() {
        plan.left(None, "The Salt master cannot be asked just now, so none of these was pinged.");
        return Ok(plan);
    }
    let mut changes = Changes { dry_run: !request.yes, skipped: plan.skipped, ..Changes::default() };
    if request.yes {
        changes.absorb(run(server, asker.clone(), Task::FinishPrune(request.clone())).await?);
    }

    while !ids.is_empty() && server.master_state() == MasterState::Starting {
        server.progress.show(&format!("waiting until the Salt master has been up for {}", roughly(grace)));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    for (number, slice) in ids.chunks(MOST_AT_ONCE).enumerate() {
        let done = if number > 0 { format!("; {} are done", number * MOST_AT_ONCE) } else { String::new() };
        server.progress.show(&format!("pinging {}{done}", text::count(ids.len(), "minion")));
        let pruned = async {
            let ping = pinger::last_ping(server, slice.to_vec()).await?;
            run(server, asker.clone(), Task::Prune(request.clone(), ping)).await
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
        run(&server, Asker(SALTWARD.into(), None), Task::Expire(ping)).await?;
        if !is_more {
            return Ok(());
        }
    }
}

async fn run(server: &Arc<Server>, asker: Asker, task: Task) -> Result<Changes> {
    let (job, ended) = drive(server, asker, Job::new(task), false).await?;
    job.report(ended)
}

async fn drive(
    server: &Arc<Server>,
    asker: Asker,
    job: Job,
    shows_progress: bool,
) -> Result<(Job, Result<()>)> {
    let (watched, Asker(actor, reason)) = (shows_progress.then(|| server.clone()), asker);
    let step = move |job: &mut Job, guardian: &mut Guardian, batch| {
        if let (Some(server), (done, all @ 1000..)) = (&watched, job.progress()) {
            server.progress.show(&format!("working on {all} ids; {}% done", done * 10 / all * 10));
        }
        job.advance(guardian.on_behalf_of(&actor).because(reason.clone()), batch)
    };
    server.writer.in_turns(job, step).await
}
