//! Keeping each ban's file in `minions_rejected`, so that Salt itself refuses what is banned.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{BanFile, Folder, KeyFiles};

use crate::model::{Rule, Work};
use crate::registry::Transaction;

/// Has every store write the file, or remove it. The reconciler writes none while another key has the id.
pub fn set_file(tx: &Transaction, id: &MinionId, is_wanted: bool) -> Result<()> {
    let work = Work { ban_file: Some(is_wanted), ..Work::NOTHING };
    tx.all_stores().into_iter().try_for_each(|store| tx.owe_to(store, id, work))
}

/// Whether any store has such a file for `id`.
pub fn has_file(tx: &Transaction, id: &MinionId) -> Result<bool> {
    for store in tx.all_stores() {
        if tx.seen_in(store, id)?.ban_file().is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Puts back the file of a banned id or of its banned last key, and removes that of a key once another has the id.
pub(super) fn mend_file(tx: &Transaction, id: &MinionId, files: &KeyFiles) -> Result<()> {
    let rules = tx.rules(id)?;
    let is_last_key_banned = tx
        .latest_incarnation(id)?
        .is_some_and(|latest| latest.end.is_some() && rules.contains(&Rule::BanKey(latest.key.id())));
    let is_wanted = if rules.contains(&Rule::BanId) || is_last_key_banned {
        if files.has(Folder::Rejected) {
            return Ok(());
        }
        true
    } else if files.ban_file() == Some(BanFile::OfKey) && tx.stored_holder(id)?.is_some() {
        false
    } else {
        return Ok(());
    };
    if tx.dry_run { Ok(()) } else { tx.owe(id, Work { ban_file: Some(is_wanted), ..Work::NOTHING }) }
}
