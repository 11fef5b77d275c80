//! The kinds of work that a [`Job`](super::Job) does.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;

use crate::api::{Changes, Order};
use crate::commands::orders::{Consent, Stakes};
use crate::commands::prune::Pruning;
use crate::commands::silence::{LastPing, PingState};
use crate::commands::{orders, prune};
use crate::registry::{Context, Transaction};

#[derive(Clone)]
pub enum Task {
    Order(Order),
    Prune(Pruning, LastPing),
    /// A `prune` of keys that are not accepted.
    PruneFiles(Pruning),
    /// What an earlier `prune` decided, and could not finish.
    FinishPrune(Pruning),
    /// The timer's own retirement.
    Expire(LastPing),
}

impl Task {
    /// The ids that it concerns. This only reads, so the caller's globs can be matched outside the writer's turn.
    pub fn ids(&self, cx: &Context) -> Result<BTreeSet<MinionId>> {
        let mut ids = match self {
            Self::Order(order) => orders::ids_for(cx, order)?,
            Self::PruneFiles(it) => {
                prune::unseen_files(cx, it)?.into_iter().map(|file| file.minion).collect()
            }
            Self::FinishPrune(it) => {
                orders::unfinished(cx, false)?.into_iter().filter(|id| it.covers(id)).collect()
            }
            Self::Prune(_, ping) | Self::Expire(ping) => ping.asked.clone(),
        };
        ids.retain(|id| cx.may_see(id));
        Ok(ids)
    }

    /// The one id that an order names.
    pub(super) fn named(&self) -> Option<&MinionId> {
        if let Self::Order(order) = self { order.named() } else { None }
    }

    /// It waits for nothing that concerns other ids.
    pub(super) fn is_urgent(&self) -> bool {
        matches!(self, Self::Order(Order::Ban(_) | Order::Retire(_) | Order::Pause))
    }

    pub(super) fn writes_files(&self) -> bool {
        match self {
            Self::Order(Order::Unban(_)) => true,
            Self::Order(order) => order.changes_keys() && !matches!(order, Order::Rotate(_)),
            _ => true,
        }
    }

    /// Returns the further ids that it turns out to concern.
    pub(super) fn decide(
        &self,
        tx: &Transaction,
        pings: &mut PingState,
        consent: &Consent,
        id: &MinionId,
        out: &mut Changes,
    ) -> Result<Vec<MinionId>> {
        match self {
            Self::Order(order) => {
                let stakes = if self.writes_files() { Stakes::of(tx, id, &consent.ping)? } else { None };
                let more = orders::decide(tx, pings, order, id, out)?;
                if let Some(stakes) = stakes {
                    stakes.check(tx, order, id, consent, out)?;
                }
                return Ok(more);
            }
            Self::Prune(request, ping) => prune::decide(tx, request, ping, id, out)?,
            Self::PruneFiles(request) => prune::clear_files(tx, request, id, out)?,
            Self::FinishPrune(_) => {}
            Self::Expire(ping) => pings.expire(tx, ping, id)?,
        }
        Ok(Vec::new())
    }
}
