//! Having Salt forget the grains, pillar and mine data of an id's last machine.
//!
//! That comes after a key's removal, and before a new key is let in. If it fails, it is tried again and shown in
//! `status`. The new key then waits only under `pillar_cache`, with which its machine would be sent the old pillar.

use saltward_base::Result;
use saltward_proto::MinionId;

use crate::model::StaleCache;
use crate::policy::reconcile::{self, Clearance};
use crate::registry::{Context, Transaction};

/// Has the cache cleared outside the writer's turn.
pub(super) fn clear_later(tx: &Transaction, id: &MinionId) -> Result<()> {
    let is_all_kept = tx.salt.preserve_minion_cache && !tx.salt.cache.serves_pillar;
    if is_all_kept || tx.dry_run { Ok(()) } else { tx.add_stale_cache(id, None) }
}

/// Removes the cached files of `ids`, and records what is left to do.
pub(super) fn clear_files(tx: &Transaction, ids: Vec<MinionId>) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let all = ids.clone();
    let results = tx.in_cache_folder(move |salt| saltward_salt::forget_cached_files(salt, &all));
    for (id, result) in ids.iter().zip(results.unwrap_or_else(|hung| vec![Err(hung); ids.len()])) {
        match (result, tx.stale_cache(id)?) {
            (Err(failure), Some(known)) if known.failure.as_ref() == Some(&failure) => {}
            (Err(failure), _) => tx.add_stale_cache(id, Some(failure))?,
            (Ok(()), Some(known)) if !tx.salt.cache.has_driver => {
                tx.note_cache_tried(&StaleCache { failure: None, ..known })?
            }
            _ => {}
        }
    }
    Ok(())
}

pub(super) fn clearance(cx: &Context, id: &MinionId) -> Result<Clearance> {
    Ok(reconcile::clearance(cx.stale_cache(id)?, cx.salt.cache.serves_pillar))
}

/// Whether the key of `id` is to be written once the cache's driver has been asked.
pub fn is_awaited(cx: &Context, id: &MinionId) -> Result<bool> {
    Ok(cx.work(id)?.is_some() && clearance(cx, id)? == Clearance::Awaited)
}
