//! Carrying a change to the other masters' stores, and what happens where a store disagrees.
//!
//! A store that disagrees about an id is neither written nor believed for that id. That lasts until
//! its file agrees again, or until an operator or an operator's grant chooses a key.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::api::Problem;
use crate::model::{Event, Master, Store, Urgency, Work};

impl Guardian {
    pub(super) fn owe_others(&self, id: &MinionId, work: Work) -> Result<()> {
        let disagreeing = self.registry.disagreeing(id)?;
        let mut stores = self.other_stores().into_iter().filter(|store| !disagreeing.contains(store));
        stores.try_for_each(|store| self.registry.owe_to(store, id, work))
    }

    /// The masters that have yet to write what they are owed for `id`, and whether any of them is connected.
    pub fn masters_behind(&self, id: &MinionId) -> Result<(Vec<String>, bool)> {
        let (absent, behind) = (self.absent_masters()?, self.masters_owed(id)?);
        let is_connected = behind.iter().any(|master| !absent.contains(master));
        Ok((behind.into_iter().map(|master| master.name.clone()).collect(), is_connected))
    }

    /// The other masters whose stores are owed work for `id`.
    pub(super) fn masters_owed(&self, id: &MinionId) -> Result<Vec<&Master>> {
        let owed = |master: &Master| self.registry.work_in(master.store, id);
        self.other_masters()
            .filter_map(|master| owed(master).map(|work| work.and(Some(master))).transpose())
            .collect()
    }

    pub(super) fn own_store_disagrees(&self, id: &MinionId) -> Result<bool> {
        Ok(self.registry.disagreeing(id)?.contains(&self.registry.store))
    }

    pub(super) fn own_disagreements(&self) -> Result<BTreeSet<MinionId>> {
        let own =
            self.registry.disagreements()?.into_iter().filter(|(_, store)| *store == self.registry.store);
        Ok(own.map(|(id, _)| id).collect())
    }

    pub(super) fn disagree(&mut self, id: &MinionId, key: Option<&KeyText>) -> Result<()> {
        self.registry.set_disagreeing(self.registry.store, id, true)?;
        let has = if key.is_some() {
            "accepts this key, unlike the others"
        } else {
            "lacks the key that the others accept"
        };
        let message =
            format!("the master {} {has}, and is left as it is", self.name_of_store(self.registry.store));
        self.log(Event::Disagreed, Some(id), key, message).map(drop)
    }

    /// Each store that disagrees about `id`, with the key that it accepts.
    pub(super) fn dissent(&self, id: &MinionId) -> Result<Vec<(Store, Option<KeyText>)>> {
        let key = |store| Ok((store, self.registry.seen_in(store, id)?.key(Folder::Accepted).cloned()));
        self.registry.disagreeing(id)?.into_iter().map(key).collect()
    }

    /// Has the stores whose key `is_meant` follow the registry after all. Says whether there were any.
    pub(super) fn overrule(
        &self,
        id: &MinionId,
        is_meant: impl Fn(Option<&KeyText>) -> bool,
    ) -> Result<bool> {
        let (holder, mut found) = (self.registry.holder(id)?.map(|holder| holder.key.id()), false);
        for (store, key) in self.dissent(id)?.into_iter().filter(|(_, key)| is_meant(key.as_ref())) {
            let is_displaced = key.is_some_and(|key| Some(key.id()) != holder);
            let work = Work {
                forget_cache: is_displaced,
                rotation: if is_displaced { Urgency::AtOnce } else { Urgency::Never },
                rejected: holder.map(|_| false),
                ..Work::ACCEPT
            };
            self.registry.set_disagreeing(store, id, false)?;
            self.registry.owe_to(store, id, work)?;
            found = true;
        }
        Ok(found)
    }

    pub(super) fn forget_settled_disagreements(&self, id: &MinionId) -> Result<()> {
        for (store, key) in self.dissent(id)? {
            if key.map(|key| key.id()) == self.registry.holder(id)?.map(|holder| holder.key.id()) {
                self.registry.set_disagreeing(store, id, false)?;
            }
        }
        Ok(())
    }

    pub(super) fn disagreement(&self, id: &MinionId) -> Result<Option<Problem>> {
        let dissent = self.dissent(id)?;
        if dissent.is_empty() {
            return Ok(None);
        }
        let holder = self.registry.holder(id)?.map(|holder| holder.key);
        let word = |key: Option<&KeyText>| key.map_or_else(|| "no key".into(), |key| self.short(key));
        let sides = dissent
            .iter()
            .map(|(store, key)| format!("{} has {}", self.name_of_store(*store), word(key.as_ref())));
        let sides: Vec<_> = sides.collect();
        let message =
            format!("for {id}, {}, and the registry has {}", sides.join(", "), word(holder.as_ref()));
        let keys = holder.iter().chain(dissent.iter().filter_map(|(_, key)| key.as_ref()));
        let mut choices: Vec<_> = keys.map(|key| self.command_for("approve", id, key)).collect();
        choices.dedup();
        choices.push(id.command("retire", ""));
        Ok(Some(Problem::new("masters-disagree", [id.clone()], message, choices.join(", or: "))))
    }
}
