//! Inventories. What each says of a machine is part of that machine's incarnation.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_proto::inventory::InventoryName;

use super::engine::upsert;
use super::value::Record;
use super::{Context, Registry, Transaction};
use crate::model::{Freshness, Inventory, Seq, Sightings};
use crate::policy::inventories::{Inventories, Word};
use crate::roster::Member;

const FRESHNESS: &str = "SELECT serial, heard_at, believed_at FROM inventories";

impl Registry {
    pub fn all_inventories(&self) -> Result<Vec<Inventory>> {
        self.select("inventories ORDER BY name", &[])
    }

    pub fn inventory(&self, name: &InventoryName) -> Result<Option<Inventory>> {
        Ok(self.select("inventories WHERE name = ?1", &[name])?.pop())
    }

    pub fn count_inventories(&self) -> Result<u64> {
        Ok(self.value("SELECT count(*) FROM inventories", &[])?.unwrap_or(0))
    }
}

impl Context {
    /// For a pass over many members.
    pub fn inventories(&self) -> Result<Inventories> {
        Ok(self.as_inventories(self.values(FRESHNESS, &[])?))
    }

    /// Only those that have a word on one incarnation.
    pub fn inventories_in(&self, sightings: &Sightings) -> Result<Inventories> {
        let mut known = Vec::new();
        for sighting in sightings.iter() {
            known.append(
                &mut self.values(once!(format!("{FRESHNESS} WHERE serial = ?1")), &[&sighting.serial])?,
            );
        }
        Ok(self.as_inventories(known))
    }

    pub fn word_on(&self, member: &Member) -> Result<Option<Word>> {
        Ok(member.word_in(&self.inventories_in(&member.origin.sightings)?))
    }

    fn as_inventories(&self, known: Vec<(Seq, Freshness)>) -> Inventories {
        Inventories {
            known: known.into_iter().collect(),
            limits: self.settings.inventory_limits(),
            now: self.now.listened,
        }
    }
}

impl Transaction<'_> {
    pub fn save_inventory(&self, inventory: &Inventory) -> Result<()> {
        self.run(once!(upsert("inventories", "name", Inventory::columns())), &[inventory])
    }

    /// Its sightings count for nothing from then on.
    pub fn drop_inventory(&self, name: &InventoryName) -> Result<()> {
        self.run("DELETE FROM inventories WHERE name = ?1", &[name])
    }

    pub fn save_sightings(&self, id: &MinionId, incarnation: &str, sightings: &Sightings) -> Result<()> {
        self.touch(id);
        self.run("UPDATE incarnations SET sightings = ?2 WHERE id = ?1", &[&incarnation, sightings])
    }
}
