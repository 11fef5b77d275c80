//! Holding an approver to ids that are free, or whose machine is gone.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::target::{applicants, names};
use crate::api::{Order, Target};
use crate::commands::silence::LastPing;
use crate::model::{File, Role};
use crate::policy::access::{self, Displaced, Occupancy};
use crate::policy::silence;
use crate::registry::{Context, Transaction};
use crate::roster::Member;

/// The id whose machine has to fail a ping before `order` can be carried out.
pub fn to_ping(cx: &Context, order: &Order) -> Result<Option<MinionId>> {
    let Order::Approve(target) = order else { return Ok(None) };
    let id = occupancy(cx, target, true)?;
    Ok((has_asked(cx, target)? && id.holder.is_some() && access::check_approver(true, id).is_ok())
        .then(|| target.id.clone()))
}

/// A preview goes without the `ping`, which takes many seconds.
pub fn check(tx: &Transaction, order: &Order, ping: Option<&LastPing>) -> Result<()> {
    let (Order::Approve(target) | Order::Decline(target)) = order else { return Ok(()) };
    if tx.access.role == Role::Admin {
        return Ok(());
    }
    let has_failed_ping = match ping {
        Some(ping) => ping.failed(tx, &target.id)?.is_some(),
        // A key that nobody has asked with is refused next, in better words.
        None => tx.is_rehearsal || !has_asked(tx, target)?,
    };
    Ok(access::check_approver(matches!(order, Order::Approve(_)), occupancy(tx, target, has_failed_ping)?)?)
}

fn has_asked(cx: &Context, target: &Target) -> Result<bool> {
    Ok(applicants(cx, &target.id)?.iter().any(|key| names(cx, target, key)))
}

fn occupancy(cx: &Context, target: &Target, has_failed_ping: bool) -> Result<Occupancy> {
    let id = &target.id;
    let (holder, member) = (cx.stored_holder(id)?, cx.roster.get(id));
    let is_unexplained = holder.as_ref().is_some_and(|holder| holder.unexplained);
    let is_in_doubt =
        is_unexplained || cx.findings().file(id) != File::Intact || !cx.disagreeing(id)?.is_empty();
    let displaced = member.filter(|_| holder.is_some_and(|holder| !names(cx, target, &holder.key)));
    let spared =
        |member: Member| Ok(silence::spared_from_prune(&member.record, cx.word_on(&member)?, cx.listening()));
    let spared: Result<Option<_>> = displaced.map(spared).transpose();
    Ok(Occupancy {
        is_in_doubt,
        is_protected: cx.is_protected(id)?,
        holder: spared?.map(|spared| Displaced { spared, has_failed_ping }),
    })
}
