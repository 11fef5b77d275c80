//! Recording the key that this server's master uses, and noticing that it has changed.

use saltward_base::Result;
use saltward_salt::KeyText;

use crate::model::{Event, MasterKeyChange, MasterKeyRecord};
use crate::registry::{Context, Transaction};

/// Whether [`record`] has nothing to do.
pub fn is_recorded(cx: &Context, key: &KeyText) -> Result<bool> {
    let records = cx.master_keys()?;
    let has_own = records.iter().any(|record| record.master == cx.master && record.key.id() == key.id());
    Ok(has_own && records.iter().all(|record| is_of_a_member(cx, record)))
}

/// The first key of a master is no change. But to minions it is one when the last master with some key has gone.
pub fn record(tx: &Transaction, key: &KeyText) -> Result<()> {
    let (members, departed): (Vec<_>, Vec<_>) =
        tx.master_keys()?.into_iter().partition(|record| is_of_a_member(tx, record));
    let own = members.iter().find(|record| record.master == tx.master);
    if own.is_none_or(|own| own.key.id() != key.id()) {
        let same_key = departed.iter().find(|record| record.key.id() == key.id());
        let since = same_key.map_or(tx.now.wall, |record| record.since);
        tx.save_master_key(&MasterKeyRecord { master: tx.master, key: key.clone(), since })?;
        if let Some(own) = own {
            record_change(tx, &own.key, key)?;
        }
    }
    for record in &departed {
        tx.forget_master_key(record.master)?;
    }
    let is_in_use = |old: &KeyText| old.id() == key.id() || members.iter().any(|it| it.key.id() == old.id());
    match departed.iter().find(|record| !is_in_use(&record.key)) {
        Some(record) => record_change(tx, &record.key, key),
        None => Ok(()),
    }
}

fn is_of_a_member(cx: &Context, record: &MasterKeyRecord) -> bool {
    cx.masters().iter().any(|master| master.number == record.master)
}

fn record_change(tx: &Transaction, former: &KeyText, key: &KeyText) -> Result<()> {
    let master = match tx.own_master() {
        Some(own) if tx.masters().len() > 1 => format!("the master {}", own.name),
        _ => "the master".to_owned(),
    };
    let message = format!("{master} has a new key, in place of {}", tx.short(former));
    let seq = tx.log(Event::MasterKeyChanged, None, Some(key), message)?;
    tx.save_master_key_change(&MasterKeyChange { seq, noticed_at: tx.now.wall, former: former.clone() })
}
