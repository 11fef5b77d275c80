//! Inventories: their list, their problems, and the words for a report that proves nothing.

use std::collections::HashMap;

use saltward_base::span::{Span, roughly};
use saltward_base::{Failure, Kind, Result};
use saltward_proto::inventory::{InventoryName, Tally};

use crate::api::{InventoryRow, Problem};
use crate::model::{Inventory, Listing, PlatformState, Remit, Seq};
use crate::policy::inventories::Doubt;
use crate::registry::Context;

/// An operator knows only of an inventory that they could report to, had they the role.
pub fn is_known(cx: &Context, inventory: &Inventory) -> bool {
    Remit::of(&cx.access).covers(&inventory.remit)
}

pub fn list(cx: &Context) -> Result<Vec<InventoryRow>> {
    let (tallies, all) = (tallies(cx), cx.inventories()?);
    let row = |Inventory { name, serial, remit, scope, freshness, reported, fault, .. }| InventoryRow {
        name,
        scope,
        glob: remit.glob,
        pool: remit.pool,
        reported,
        stale: !freshness.believed_at.is_some_and(|at| all.is_recent(at)),
        fault,
        keys: tallies.get(&serial).copied().unwrap_or_default(),
    };
    Ok(cx.all_inventories()?.into_iter().filter(|it| is_known(cx, it)).map(row).collect())
}

/// By each inventory's serial.
pub fn tallies(cx: &Context) -> HashMap<Seq, Tally> {
    let mut tallies = HashMap::<_, Tally>::new();
    cx.roster.each(&cx.access.reach, |_, member| {
        for sighting in member.origin.sightings.iter() {
            let tally = tallies.entry(sighting.serial).or_default();
            *match sighting.state {
                _ if sighting.missing_since.is_some() => &mut tally.missing,
                PlatformState::Running => &mut tally.running,
                PlatformState::Stopped => &mut tally.stopped,
                PlatformState::Gone => &mut tally.gone,
            } += 1;
        }
    });
    tallies
}

pub(super) fn problems(cx: &Context) -> Result<Vec<Problem>> {
    let problem = |Inventory { name, freshness, fault, .. }: &Inventory| {
        let age = cx.now.listened - freshness.heard_at;
        if age < cx.settings.inventory_stale_after.0 {
            return fault
                .as_ref()
                .map(|fault| Problem::from_failure("bad-inventory", [], &proves_nothing(name, fault)));
        }
        let message = format!(
            "the inventory {name} has had no report for {}, so what it last said of its machines may be wrong",
            roughly(age)
        );
        let fix = format!("Check what sends it. If that is gone for good: saltward inventory forget {name}");
        Some(Problem::new("inventory-stale", [], message, fix))
    };
    Ok(cx.all_inventories()?.iter().filter(|it| is_known(cx, it)).filter_map(problem).collect())
}

pub fn proves_nothing(name: &InventoryName, fault: &str) -> Failure {
    Kind::Refused
        .because(
            "bad-report",
            format_args!("the last report of the inventory {name} proves nothing: {fault}"),
        )
        .next("Check what makes it, and send a good one.")
}

pub fn doubt(cx: &Context, doubt: Doubt, inventory: &Inventory, listing: &Listing) -> String {
    let if_so = format!("; if that is right, run: saltward inventory forget {}", inventory.name);
    match doubt {
        Doubt::OtherScope => {
            format!(
                "its scope is {}, and not {}{if_so}",
                listing.scope,
                inventory.scope.as_deref().unwrap_or_default()
            )
        }
        Doubt::SuddenlyEmpty => {
            format!("it lists no machine, where the last good one had {}{if_so}", inventory.listed)
        }
        Doubt::OlderThanLast => "its time is before that of the last good one".into(),
        Doubt::TooOld => format!("its time is more than {} ago", Span(cx.settings.inventory_stale_after.0)),
    }
}
