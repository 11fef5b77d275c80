//! Driving the guardian's long work: operators' orders, `prune`, and retirement by the timer.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::span::roughly;
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::pinger::{self, MOST_AT_ONCE};
use super::{key_rotation, survey};
use crate::api::{Changes, Instruction, Manner, Mode, Order, Prune, Reason};
use crate::commands::orders::{HolderPing, Preview, approver, holder_to_ping};
use crate::commands::prune::{self, Pruning};
use crate::commands::silence::LastPing;
use crate::daemon::parts::caller::Caller;
use crate::daemon::server::Server;
use crate::guardian::{Guardian, Job, Next, Task};
use crate::model::{MasterState, Role};
use crate::policy::access;
use crate::registry::Context;

/// Whom the log names, and the reason that they gave.
#[derive(Clone)]
struct Asker(Caller, Option<Reason>);

pub async fn order(server: Arc<Server>, caller: Caller, order: Order, manner: Manner) -> Result<Changes> {
    access::check_order(&caller.access, &order)?;
    let (mode, _under_way) = (manner.mode(order.needs_yes()), server.progress.begin_job());
    server.progress.show("working");
    // A key takes its cached grains with it, and a key's age comes from its file.
    match &order {
        Order::Ban(_) | Order::Pause => {}
        Order::Retire(target) | Order::Approve(target) => survey::try_to_read(&server, &target.id).await,
        Order::Admit { id, .. } => survey::try_to_read(&server, id).await,
        _ => survey::await_first(&server).await,
    }
    let ping = match (caller.access.role, mode) {
        (Role::Approver, Mode::Preview) => HolderPing::NotNeeded,
        (Role::Approver, _) => ping_for_approver(&server, order.clone()).await?,
        (_, Mode::Confirm(_)) => HolderPing::NotNeeded,
        (_, Mode::Act) if manner.yes => HolderPing::NotNeeded,
        _ => ping_for_admin(&server, order.clone()).await?,
    };
    let is_rotation = matches!(order, Order::Rotate(_) | Order::CancelRotation(_));
    let job = Job::new(Task::Order(order)).after_ping(ping);
    let job = match mode {
        Mode::Act => job.with_yes(manner.yes),
        Mode::DryRun | Mode::Preview => job.rehearsed(),
        Mode::Confirm(name) => job.limited_to(server.previews.take(&caller, name)?),
    };
    let (mut job, ended) = drive(&server, Asker(caller.clone(), manner.reason.clone()), job, true).await?;
    if is_rotation {
        key_rotation::refresh(&server).await?;
    }
    let preview =
        job.take_preview().filter(|_| mode == Mode::Preview).map(|it| server.previews.keep(&caller, it));
    job.report(ended).map(|changes| Changes { preview, ..changes })
}

/// Silence alone does not show that a machine is gone, least of all one with no agent.
async fn ping_for_approver(server: &Arc<Server>, order: Order) -> Result<HolderPing> {
    server.catch_up().await;
    let Some(id) = server.clone().view(move |cx| approver::to_ping(cx, &order)).await? else {
        return Ok(HolderPing::NotNeeded);
    };
    let next =
        "Only an admin can take a key from a machine that has not failed a ping. Try again, or ask one.";
    ping_holder(server, id).await.map(HolderPing::Sent).map_err(|failure| failure.next(next))
}

/// An admin may take the key of a live machine, but has to be told that it is one.
async fn ping_for_admin(server: &Arc<Server>, order: Order) -> Result<HolderPing> {
    if !matches!(order, Order::Approve(_) | Order::Restore { .. }) {
        return Ok(HolderPing::NotNeeded);
    }
    // Only now may the registry learn of the keys, and a network file system gives no hints.
    if let Some(id) = order.named().cloned() {
        // The job settles the id again, and reports what goes wrong.
        server.writer.turn(move |guardian| guardian.settle(&id, false)).await.ok();
    }
    let Some(id) = server.writer.look(move |cx| holder_to_ping(cx, &order)).await? else {
        return Ok(HolderPing::NotNeeded);
    };
    Ok(match ping_holder(server, id).await {
        Ok(ping) => HolderPing::Sent(ping),
        Err(failure) => HolderPing::Impossible(failure.message),
    })
}

async fn ping_holder(server: &Arc<Server>, id: MinionId) -> Result<LastPing> {
    await_master(server).await;
    server.progress.show("pinging the machine that has the id");
    pinger::last_ping(server, vec![id]).await
}

async fn await_master(server: &Server) {
    while server.master_state() == MasterState::Starting {
        let grace = roughly(server.settings().master_grace.0);
        server.progress.show(&format!("waiting until the Salt master has been up for {grace}"));
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

pub async fn prune(server: Arc<Server>, caller: Caller, instruction: Instruction<Prune>) -> Result<Changes> {
    let (Instruction { request, manner }, _under_way) = (instruction, server.progress.begin_job());
    request.check()?;
    let (mode, asker) = (manner.mode(true), Asker(caller.clone(), manner.reason.clone()));
    let confirmed =
        if let Mode::Confirm(name) = mode { Some(server.previews.take(&caller, name)?.into()) } else { None };
    let (yes, reach) = (mode == Mode::Act || confirmed.is_some(), caller.access.reach.clone());
    server.progress.show("reading Salt's files");
    server.catch_up().await;
    if request.history && request.folders.is_empty() {
        survey::read_history(&server).await?;
    } else {
        survey::await_first(&server).await;
    }
    let pruning = Pruning { request, yes, reach, confirmed };
    let filter = pruning.clone();
    let caveat = server.clone().view(move |cx| prune::caveat(cx, &filter)).await?;
    let mut changes = match pruning.request.folders[..] {
        [] => prune_accepted(&server, asker, pruning).await?,
        _ => run(&server, asker, Task::PruneFiles(pruning)).await?,
    };
    caveat.into_iter().for_each(|caveat| changes.left(None, caveat));
    let preview = (mode == Mode::Preview).then(|| Preview::of_ids(changes.changed_ids()));
    Ok(Changes { preview: preview.map(|it| server.previews.keep(&caller, it)), ..changes })
}

async fn prune_accepted(server: &Arc<Server>, asker: Asker, pruning: Pruning) -> Result<Changes> {
    let filter = pruning.clone();
    let mut plan = server.clone().view(move |cx| prune::plan(cx, &filter)).await?;
    let ids: Vec<_> = plan.changed.iter().filter_map(|note| note.id.clone()).collect();
    // By its history alone, an idle minion looks as dead as any, so that preview waits for the ping.
    let will_ping = || match server.master_state() {
        MasterState::Starting => pruning.request.history,
        state => state == MasterState::Up,
    };
    if pruning.yes && !ids.is_empty() {
        server.writer.look(Context::check_may_write).await?;
    } else if !ids.is_empty() && !will_ping() {
        plan.left(None, "The Salt master cannot be asked just now, so none of these was pinged.");
        return Ok(plan);
    }
    let mut changes = Changes { dry_run: !pruning.yes, skipped: plan.skipped, ..Changes::default() };
    if pruning.yes {
        changes.absorb(run(server, asker.clone(), Task::FinishPrune(pruning.clone())).await?);
    }

    if !ids.is_empty() {
        await_master(server).await;
    }
    for (number, slice) in ids.chunks(MOST_AT_ONCE).enumerate() {
        let done = if number > 0 { format!("; {} are done", number * MOST_AT_ONCE) } else { String::new() };
        server.progress.show(&format!("pinging {}{done}", text::count(ids.len(), "minion")));
        let pruned = async {
            let ping = pinger::last_ping(server, slice.to_vec()).await?;
            run(server, asker.clone(), Task::Prune(pruning.clone(), ping)).await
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
        run(&server, Asker(Caller::saltward(), None), Task::Expire(ping)).await?;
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
    let Asker(caller, reason) = asker;
    let access = caller.access.clone();
    let watched = shows_progress.then(|| server.clone());
    let step = move |job: &mut Job, guardian: &mut Guardian, batch| {
        if let (Some(server), (done, all @ 1000..)) = (&watched, job.progress()) {
            server.progress.show(&format!("working on {all} ids; {}% done", done * 10 / all * 10));
        }
        let next = job.advance(caller.acting(guardian, reason.as_ref()), batch)?;
        Ok(if job.awaits_ids().is_some() { Next::Nothing } else { next })
    };
    let (mut job, ended) = server.writer.in_turns(job, step.clone()).await?;
    let Some(task) = job.awaits_ids().cloned() else { return Ok((job, ended)) };
    job.set_ids(server.clone().view_as(access, move |cx| task.ids(cx)).await?);
    server.writer.in_turns(job, step).await
}
