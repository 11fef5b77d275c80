//! Keeping what a write or a removal has moved out of Salt's folders.

use std::collections::HashMap;

use saltward_base::{Failure, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{BanFile, Folder, KeyFiles, KeyText};

use super::observer::unsettled;
use crate::model::Event;
use crate::registry::Transaction;

/// Archives a key that is leaving `folder`. Says whether it was not kept already.
pub(super) fn archive(tx: &Transaction, id: &MinionId, folder: Folder, key: &KeyText) -> Result<bool> {
    // Anyone can show a banned key under any number of ids. It is kept under the one where it was banned.
    let is_kept_elsewhere = tx.key_banned_under(key.id())?.is_some_and(|under| under != *id);
    if is_kept_elsewhere || BanFile::of(key).is_some() || !tx.archive(id, key)? {
        return Ok(false);
    }
    let fate = if key.is_plain() { "and can be restored" } else { "and is malformed" };
    let message = format!("this {} key was cleared away, {fate}", text::name_of(&folder));
    tx.log(Event::Archived, Some(id), Some(key), message)?;
    Ok(true)
}

/// Looks at what has just been displaced from `folder`. The `planned` files were archived beforehand.
pub(super) fn check(tx: &Transaction, id: &MinionId, folder: Folder, planned: &KeyFiles) -> Result<()> {
    let Some(file) = tx.key_store.displaced(folder, id)? else { return Ok(()) };
    match &file.key {
        Some(key) if Some(key) != planned.key(folder) && archive(tx, id, folder, key)? => Ok(()),
        _ => file.discard(),
    }
}

/// Looks at what earlier rounds, or a server that crashed, have left. It must come first in its transaction, since a
/// file is discarded only once an earlier one has committed its key.
///
/// Returns the ids whose files cannot be changed yet, since that would displace another file to the same place.
pub fn sweep(tx: &Transaction) -> Result<HashMap<MinionId, Failure>> {
    let mut blocked = HashMap::new();
    if tx.dry_run {
        return Ok(blocked);
    }
    // Whatever keeps the folder from being listed also stops each write, which reports it.
    for (folder, id) in tx.key_store.all_displaced().unwrap_or_default() {
        if blocked.contains_key(&id) {
            continue;
        }
        let swept = match tx.key_store.displaced(folder, &id) {
            Ok(Some(file)) => match &file.key {
                Some(key) if archive(tx, &id, folder, key)? => Err(unsettled(&id)),
                _ => file.discard(),
            },
            unread => unread.map(drop),
        };
        if let Err(failure) = swept {
            blocked.insert(id, failure);
        }
    }
    Ok(blocked)
}
