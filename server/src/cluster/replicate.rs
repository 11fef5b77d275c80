//! Carrying a change to the other masters' stores, and what happens where a store disagrees.
//!
//! A store that disagrees about an id is neither written nor believed for that id. That lasts until
//! its file agrees again, or until an operator or an operator's grant chooses a key.

use saltward_base::Result;

use crate::model::Event;
use crate::policy::{orders, work};
use crate::registry::{Change, Touched, Transaction};

pub fn react(tx: &Transaction, touched: &Touched) -> Result<()> {
    touched.changes.iter().try_for_each(|change| replicate(tx, change))?;
    for id in &touched.ids {
        for (store, key) in tx.disagreeing_keys(id)? {
            if key.map(|key| key.id()) == tx.stored_holder(id)?.map(|holder| holder.key.id()) {
                tx.set_disagreeing(store, id, false)?;
            }
        }
    }
    Ok(())
}

pub(super) fn replicate(tx: &Transaction, change: &Change) -> Result<()> {
    match change {
        Change::FilesChanged(id, work) => {
            let disagreeing = tx.disagreeing(id)?;
            let mut stores = tx.other_stores().into_iter().filter(|store| !disagreeing.contains(store));
            stores.try_for_each(|store| tx.owe_to(store, id, *work))?;
        }
        Change::Diverged(id, key) => {
            tx.set_disagreeing(tx.store, id, true)?;
            let has = key
                .as_ref()
                .map_or("lacks the key that the others accept", |_| "accepts this key, unlike the others");
            let message = format!("the master {} {has}, and is left as it is", tx.name_of_store(tx.store));
            tx.log(Event::Disagreed, Some(id), key.as_ref(), message)?;
        }
        Change::Chosen { id, holder, over } => {
            for (store, key) in tx.disagreeing_keys(id)? {
                if orders::concerns(*over, key.as_ref()) {
                    tx.set_disagreeing(store, id, false)?;
                    tx.owe_to(store, id, work::for_overruled_store(key.map(|key| key.id()), *holder))?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}
