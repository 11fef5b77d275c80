//! What operators tell the server to do. Each order is safe to repeat.

mod approve;
pub mod approver;
mod consent;
mod exclude;
mod pause;
mod restore;
mod rotate;
mod target;
mod tpm;

use std::collections::BTreeSet;

pub use consent::{Consent, HolderPing, Preview, Stakes, holder_to_ping};
pub use restore::check_deletions_have_stopped;
use saltward_base::{Kind, Result};
use saltward_proto::{MinionId, PoolName};
use target::selected;
pub use target::unfinished;

use super::silence::PingState;
use super::{admit, inventory};
use crate::api::{Changes, Order};
use crate::cluster;
use crate::model::{Event, Incarnation, Rule};
use crate::registry::{Context, Mark, Transaction};
use crate::views::access::check_may_join;
use crate::views::pools;

pub fn ids_for(cx: &Context, order: &Order) -> Result<BTreeSet<MinionId>> {
    let (ids, glob) = match order {
        Order::RetireMatching(glob) => return exclude::retirable(cx, glob),
        Order::Rotate(order) | Order::CancelRotation(order) => return rotate::ids_for(cx, order),
        Order::ApproveMatching(glob) | Order::DeclineMatching(glob) => (cx.waiting_ids()?, Some(glob)),
        Order::ApproveMissing(glob) => (cx.disagreements()?.into_iter().map(|it| it.0).collect(), Some(glob)),
        Order::RestoreSince(order) => (restore::lost_since(cx, order)?, order.glob.as_ref()),
        Order::Protect { selection, protected } => return selected(cx, selection, !protected),
        Order::Move { selection, pool } => {
            return check_may_join(cx, pool).and_then(|()| selected(cx, selection, false));
        }
        Order::Resume => return Ok(cx.findings().vanished.clone()),
        _ => return Ok(order.named().cloned().into_iter().collect()),
    };
    let covers = |id: &MinionId| glob.is_none_or(|glob| glob.matches(id));
    Ok(Vec::into_iter(ids).chain(unfinished(cx, true)?).filter(covers).collect())
}

/// Decides what `order` means for `id`. Returns the further ids that it turns out to concern.
pub fn decide(
    tx: &Transaction,
    pings: &PingState,
    order: &Order,
    id: &MinionId,
    out: &mut Changes,
) -> Result<Vec<MinionId>> {
    match order {
        Order::Admit { id, key, pool } => {
            let pool = &pool.clone().or(tx.latest_incarnation(id)?.map(|last| last.pool)).unwrap_or_default();
            admit::decide(tx, pings, admit::Request { id, key, pool, provisioner: None }, out).map(drop)
        }
        Order::Approve(target) => approve::one(tx, target, out),
        Order::ApproveMatching(_) => approve::if_free(tx, id, out),
        Order::ApproveMissing(_) => approve::if_only_missing(tx, id, out),
        Order::Restore { target, replace } => restore::one(tx, target, *replace, out),
        Order::RestoreSince(order) => restore::if_lost(tx, order, id, out),
        Order::Decline(target) => exclude::decline(tx, target, out),
        Order::Retire(target) => exclude::retire(tx, target, out),
        Order::DeclineMatching(_) => exclude::decline_all(tx, id, out),
        Order::RetireMatching(_) => exclude::retire_unless_protected(tx, id, out),
        Order::Ban(target) if target.id == *id => return exclude::ban(tx, target, out),
        Order::Ban(target) => exclude::remove_if_banned(tx, id, &target.id, out),
        Order::Unban(target) => exclude::unban(tx, target, out),
        Order::Protect { protected, .. } => protect(tx, id, *protected, out),
        Order::Move { pool, .. } => move_to(tx, id, pool, out),
        Order::RegisterTpm { tpm, pool, .. } => tpm::register(tx, id, *tpm, pool.as_ref(), out),
        Order::ForgetTpm(_) => tpm::forget(tx, id, out),
        Order::Resume => pause::confirm_vanished(tx, id, out),
        Order::Rotate(order) => rotate::ask(tx, order, id, out),
        Order::CancelRotation(_) => rotate::cancel(tx, id, out),
        Order::ForgetMaster(_) | Order::ForgetInventory(_) | Order::Pause | Order::ResumePool(_) => Ok(()),
    }
    .map(|()| Vec::new())
}

/// The part of an order that concerns no id. It comes once every id has been dealt with.
pub fn conclude(tx: &mut Transaction, order: &Order, has_changed: bool, out: &mut Changes) -> Result<()> {
    match order {
        Order::ForgetMaster(name) => forget_master(tx, name, out),
        Order::ForgetInventory(name) => inventory::forget(tx, name, out),
        Order::Pause => pause::pause(tx, out),
        Order::Resume => pause::resume(tx, None, has_changed, out),
        Order::ResumePool(pool) => pause::resume(tx, Some(pool), false, out),
        _ => Ok(()),
    }
}

/// What to tell the operator at the end.
pub fn advice(cx: &Context, order: &Order, so_far: &Changes) -> Result<Option<String>> {
    Ok(match order {
        Order::Move { pool, .. } => pools::unconfigured(cx, pool),
        Order::RestoreSince(_) if !so_far.changed.is_empty() && cx.mark(Mark::Restored)?.is_some() => {
            Some("The registry is a backup. Retire or ban again whatever was since it was made.".into())
        }
        _ => None,
    })
}

fn protect(tx: &Transaction, id: &MinionId, protected: bool, out: &mut Changes) -> Result<()> {
    let (event, word) =
        if protected { (Event::Protected, "protected") } else { (Event::Unprotected, "not protected") };
    if tx.set_rule(id, Rule::Protect, protected)? {
        tx.log(event, Some(id), None, format!("it is {word} from retirement and replacement for silence"))?;
        out.did(Some(id), word);
    } else {
        out.left(Some(id), format!("it is {word} already"));
    }
    Ok(())
}

fn move_to(tx: &Transaction, id: &MinionId, pool: &PoolName, out: &mut Changes) -> Result<()> {
    match tx.holder(id)? {
        Some(holder) if holder.pool != *pool => {
            let message = format!("moved from pool {} to {pool}", holder.pool);
            tx.log_for(&holder, Event::Moved, &message)?;
            tx.move_unused_grants(id, &holder.pool, pool)?;
            tx.save_incarnation(&Incarnation { pool: pool.clone(), ..holder })?;
            out.did(Some(id), message);
        }
        Some(_) => out.left(Some(id), format!("it is in pool {pool} already")),
        None => out.left(Some(id), "its key has gone meanwhile"),
    }
    Ok(())
}

fn forget_master(tx: &mut Transaction, name: &str, out: &mut Changes) -> Result<()> {
    let Some(master) = tx.masters().iter().find(|master| master.name == name).cloned() else {
        out.left(None, format!("there is no master called {name}"));
        return Ok(());
    };
    if !tx.absent_masters()?.contains(&&master) {
        let cause = format!("the server of {name} is running, and would join again");
        let next = "Stop it first, and run this on another master.";
        return Err(Kind::Refused.because("master-connected", cause).next(next));
    }
    cluster::drop_master(tx, &master)?;
    let message = format!("the master {name} is forgotten: it is no longer pinged or kept up to date");
    out.did(None, &message);
    tx.log(Event::MasterForgotten, None, None, message).map(drop)
}
