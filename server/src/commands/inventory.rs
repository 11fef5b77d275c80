//! Taking in an inventory's report, and forgetting an inventory.

use std::sync::Arc;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use saltward_proto::inventory::InventoryName;

use crate::api::Changes;
use crate::model::{
    Event, Freshness, Inventory, Listing, Now, Origin, PlatformState, Reach, Remit, Sighting,
};
use crate::policy::inventories::{self, Report};
use crate::registry::{Context, Transaction};
use crate::views;

/// Any provisioner can make one.
const MOST_INVENTORIES: u64 = 10_000;

/// A report that is believed, while its machines are gone over.
#[derive(Clone, Debug)]
pub struct Believed {
    pub inventory: Inventory,
    pub listing: Arc<Listing>,
    received: Now,
}

/// The inner failure is a report that proves nothing. That is recorded too, so that `status` can say so.
pub fn receive(
    tx: &Transaction,
    name: &InventoryName,
    reporter: Remit,
    listing: Result<Arc<Listing>, String>,
) -> Result<Result<Believed, Failure>> {
    let mut inventory = find_or_add(tx, name, reporter)?;
    let judged = listing.and_then(|listing| {
        match inventories::doubt(&inventory, &listing, tx.settings.inventory_limits(), tx.now) {
            Some(doubt) => Err(views::inventories::doubt(tx, doubt, &inventory, &listing)),
            None => Ok(listing),
        }
    });
    inventory.freshness.heard_at = tx.now.listened;
    inventory.fault = judged.as_ref().err().cloned();
    inventory.scope = inventory.scope.or(judged.as_ref().ok().map(|listing| listing.scope.clone()));
    tx.save_inventory(&inventory)?;
    Ok(match judged {
        Ok(listing) => Ok(Believed { inventory, listing, received: tx.now }),
        Err(fault) => Err(views::inventories::proves_nothing(name, &fault)),
    })
}

fn find_or_add(tx: &Transaction, name: &InventoryName, reporter: Remit) -> Result<Inventory> {
    match tx.inventory(name)? {
        // A provisioner's new credential may have a wider glob. An operator's report leaves the inventory its owner's.
        Some(known) if reporter.covers(&known.remit) && reporter.pool == known.remit.pool => {
            return Ok(Inventory { remit: reporter, ..known });
        }
        Some(known) if reporter.covers(&known.remit) => return Ok(known),
        Some(_) => {
            let cause = format!("the inventory {name} belongs to a reporter with another glob or pool");
            let next = format!("Use another name, or have an admin run: saltward inventory forget {name}");
            return Err(Kind::Refused.because("inventory-taken", cause).next(next));
        }
        None if tx.count_inventories()? >= MOST_INVENTORIES => {
            let cause = format!("there are {MOST_INVENTORIES} inventories already");
            return Err(Kind::Refused
                .because("too-many-inventories", cause)
                .next("Forget some: saltward inventory list"));
        }
        None => {}
    }
    let serial =
        tx.log(Event::InventoryAdded, None, None, format!("the inventory {name} has its first report"))?;
    let (scope, freshness, [reported, own_time], listed, fault) = Default::default();
    Ok(Inventory {
        name: name.clone(),
        serial,
        remit: reporter,
        scope,
        freshness,
        reported,
        own_time,
        listed,
        fault,
    })
}

impl Believed {
    /// The holders of which this report has news.
    pub fn concerned(&self, cx: &Context) -> Vec<MinionId> {
        let mut ids = Vec::new();
        cx.roster.each(&Reach::default(), |id, member| {
            let is_own = self.inventory.remit.has(id, &member.pool);
            let new = is_own.then(|| self.sighting(cx, id, &member.origin)).flatten();
            ids.extend(
                (new.as_ref() != member.origin.sightings.by(self.inventory.serial)).then(|| id.clone()),
            );
        });
        ids
    }

    pub fn apply(&self, tx: &Transaction, id: &MinionId) -> Result<()> {
        let Some(holder) = tx.stored_holder(id)? else { return Ok(()) };
        let (serial, origin) = (self.inventory.serial, &holder.origin);
        let old = origin.sightings.by(serial);
        let new = self.inventory.remit.has(id, &holder.pool).then(|| self.sighting(tx, id, origin)).flatten();
        if let Some(new) = &new {
            if old.is_none() && origin.proof.is_none() && is_of_a_predecessor(tx, id, new)? {
                return Ok(());
            }
            if new.state != old.map_or(PlatformState::Running, |old| old.state) {
                let (name, state) = (&self.inventory.name, text::name_of(&new.state));
                tx.log_for(
                    &holder,
                    Event::Reported,
                    &format!("its machine is {state}, by the inventory {name}"),
                )?;
            }
        }
        tx.save_sightings(id, &holder.id, &inventories::with_sighting(&origin.sightings, serial, new))
    }

    /// Only once every machine has its news does the inventory count as fresh.
    pub fn conclude(&self, tx: &Transaction) -> Result<()> {
        let Some(known) = tx.inventory(&self.inventory.name)?.filter(|it| it.serial == self.inventory.serial)
        else {
            return Ok(());
        };
        let present = self.listing.present as u64;
        tx.save_inventory(&Inventory {
            freshness: Freshness { believed_at: Some(self.received.listened), ..known.freshness },
            reported: Some(self.received.wall),
            own_time: self.listing.time,
            listed: if self.listing.is_partial { known.listed.max(present) } else { present },
            ..known
        })
    }

    fn sighting(&self, cx: &Context, id: &MinionId, origin: &Origin) -> Option<Sighting> {
        let (inventory, limits) = (&self.inventory, cx.settings.inventory_limits());
        let report = Report { inventory, listing: &self.listing, limits, now: self.received };
        report.sighting(origin.sightings.by(inventory.serial), report.entry_for(id, origin))
    }
}

/// Whether a machine that is gone is one that had the id before.
fn is_of_a_predecessor(cx: &Context, id: &MinionId, sighting: &Sighting) -> Result<bool> {
    let was_it = |origin: &Origin| {
        origin.sightings.iter().any(|it| it.machine == sighting.machine)
            || origin.proof.as_ref().is_some_and(|proof| proof.machine == sighting.machine)
    };
    Ok(sighting.state == PlatformState::Gone && !cx.search_history(id, |old| was_it(&old.origin))?.is_empty())
}

pub fn forget(tx: &Transaction, name: &InventoryName, out: &mut Changes) -> Result<()> {
    if tx.inventory(name)?.is_none_or(|inventory| !views::inventories::is_known(tx, &inventory)) {
        out.left(None, format!("there is no inventory called {name}"));
        return Ok(());
    }
    tx.drop_inventory(name)?;
    let message = format!(
        "the inventory {name} is forgotten: it no longer keeps a key that is silent, or that another calls gone"
    );
    out.did(None, &message);
    tx.log(Event::InventoryForgotten, None, None, message).map(drop)
}
