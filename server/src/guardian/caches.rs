//! Having Salt forget the grains, pillar and mine data of an id's last machine.
//!
//! That comes after a key's removal, and before a new key is let in. If it fails, it is tried again and shown in
//! `status`. The new key then waits only under `pillar_cache`, with which its machine would be sent the old pillar.

use std::collections::BTreeMap;

use saltward_base::{Failure, Result, text};
use saltward_proto::MinionId;

use super::Guardian;
use crate::api::Problem;
use crate::model::StaleCache;

/// Whether a new key may be written.
pub(super) enum Clearance {
    Given,
    /// The cache's driver has yet to be asked.
    Awaited,
    Withheld(Failure),
}

impl Guardian {
    /// Has the cache cleared later, outside the writer's turn.
    pub(super) fn owe_cache_clearing(&self, id: &MinionId) -> Result<()> {
        let is_all_kept = self.salt.preserve_minion_cache && !self.salt.cache.serves_pillar;
        if is_all_kept || self.dry_run { Ok(()) } else { self.registry.add_stale_cache(id, None) }
    }

    /// Removes the cached files of `ids`, and records what is left to do. Runs in a transaction.
    pub(super) fn clear_cached_files(&self, ids: Vec<MinionId>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let (salt, asked) = (self.salt.clone(), ids.clone());
        let results = self.cache_folder.wait(move || Ok(saltward_salt::forget_cached_files(&salt, &asked)));
        let results = results.unwrap_or_else(|hung| vec![Err(hung); ids.len()]);
        for (id, result) in ids.iter().zip(results) {
            match (result, self.registry.stale_cache(id)?) {
                (Err(failure), known)
                    if known.as_ref().is_none_or(|known| known.failure.as_ref() != Some(&failure)) =>
                {
                    self.registry.add_stale_cache(id, Some(&failure))?
                }
                (Ok(()), Some(known)) if !self.salt.cache.has_driver => {
                    self.registry.note_cache_tried(&StaleCache { failure: None, ..known })?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn clearance(&self, id: &MinionId) -> Result<Clearance> {
        Ok(match self.registry.stale_cache(id)?.map(|cache| cache.failure) {
            Some(None) => Clearance::Awaited,
            Some(Some(failure)) if self.salt.cache.serves_pillar => Clearance::Withheld(Failure {
                message: format!(
                    "the new key of {id} waits, or it would get the old pillar: {}",
                    failure.message
                ),
                ..failure.of_kind(saltward_base::Kind::Failed)
            }),
            _ => Clearance::Given,
        })
    }

    /// Whether the key of `id` is to be written once the cache's driver has been asked.
    pub(super) fn awaits_cache(&self, id: &MinionId) -> Result<bool> {
        Ok(self.registry.work(id)?.is_some() && matches!(self.clearance(id)?, Clearance::Awaited))
    }

    /// Records how each try went, and writes the keys that waited for it.
    pub fn caches_tried(&mut self, tried: &[StaleCache]) -> Result<()> {
        self.transaction(|guardian| {
            tried.iter().try_for_each(|cache| guardian.registry.note_cache_tried(cache))
        })?;
        self.reconcile(&tried.iter().map(|cache| cache.minion.clone()).collect::<Vec<_>>()).map(drop)
    }

    /// One for each kind of cause, since a single one may be behind thousands.
    pub(super) fn cache_problems(&self) -> Result<Vec<Problem>> {
        let mut kinds: BTreeMap<String, (Failure, Vec<MinionId>)> = BTreeMap::new();
        for StaleCache { minion, failure, .. } in self.registry.failed_caches()? {
            let Some(failure) = failure else { continue };
            kinds.entry(failure.code.clone()).or_insert((failure, Vec::new())).1.push(minion);
        }
        let problem = |(failure, ids): (Failure, Vec<MinionId>)| {
            let whose = if let [id] = &ids[..] { id.to_string() } else { text::count(ids.len(), "id") };
            let message = format!(
                "Salt still caches the old grains, pillar or mine data of {whose}: {}",
                failure.message
            );
            Problem::new("cached-data", ids, message, failure.next.unwrap_or_default())
        };
        Ok(kinds.into_values().map(problem).collect())
    }
}
