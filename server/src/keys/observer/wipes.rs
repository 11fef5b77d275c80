//! Counting the keys that have gone, to find out whether that is a wipe.

use std::collections::BTreeSet;

use rand::seq::IteratorRandom;
use saltward_base::Result;
use saltward_proto::MinionId;

use super::{Observer, lacks_a_key};
use crate::policy::wipes::{self, AtStart, Losses};
use crate::registry::{Context, Mark};

/// How many keys are looked at to learn whether more have gone than the watcher has reported.
/// If a fifth of a store has, all of these miss it less than once in a million times.
const SAMPLE: usize = 64;

impl Observer {
    /// The keys that a wipe took. It is asked before any owed key is written, since those would hide it.
    pub fn wiped_at_start(&self, cx: &Context) -> Result<Vec<MinionId>> {
        let (present, exempt) = (cx.key_store.accepted_ids()?, expected_to_differ(cx)?);
        let holders: Vec<_> = cx.roster.ids().into_iter().filter(|id| !exempt.contains(id)).collect();
        let gone = holders.iter().filter(|id| !present.contains(id)).count();
        let start = AtStart {
            store_is_empty: present.is_empty(),
            may_be_a_new_host: !cx.other_stores().is_empty() || cx.mark(Mark::Restored)?.is_some(),
            was_wiped: cx.mark(Mark::Vanished)?.is_some(),
        };
        let is_wipe = wipes::is_wipe_at_start(losses(cx, gone, holders.len()), start);
        // Only reading every file finds the damaged ones.
        let is_damaged = |id: &_| cx.key_store.read(id).is_ok_and(|files| lacks_a_key(cx, id, &files));
        Ok(holders.into_iter().filter(|id| is_wipe && (!present.contains(id) || is_damaged(id))).collect())
    }

    /// The missing and damaged keys, if they are a wipe, and else none. `None` while it is too early to tell.
    pub fn wiped(&mut self, cx: &Context) -> Result<Option<Vec<MinionId>>> {
        if self.mass_deletion_in_progress(cx) {
            return Ok(None);
        }
        let (exempt, findings) = (self.look_for_unreported_losses(cx)?, cx.findings());
        let left_out =
            exempt.union(&findings.vanished).filter(|id| cx.roster.members().contains_key(id)).count();
        let accepted = cx.roster.members().len() - left_out;
        let gone = || findings.missing.difference(&exempt);
        let is_wipe = wipes::is_wipe(losses(cx, gone().count(), accepted));
        Ok((!self.mass_deletion_in_progress(cx)).then(|| gone().filter(|_| is_wipe).cloned().collect()))
    }

    pub fn set_vanished(&mut self, cx: &Context, ids: Vec<MinionId>) {
        for id in &ids {
            // Each is still judged, so that the registry learns what its files are now.
            self.set_pending(id, None);
            self.look_again(id, cx.now.listened);
        }
        self.change_findings(|findings| findings.vanished.extend(ids));
    }

    /// Reads a few keys, and asks for a scan only if they show that the watcher misses things.
    /// Returns the ids whose files are expected to differ from the registry.
    pub fn look_for_unreported_losses(&mut self, cx: &Context) -> Result<BTreeSet<MinionId>> {
        let exempt = expected_to_differ(cx)?;
        let members = cx.roster.ids();
        let is_whole_store = members.len() <= SAMPLE;
        let sample = members.into_iter().sample(&mut rand::rng(), SAMPLE);
        let is_missing = |id| cx.findings().missing.contains(id);
        for id in sample.iter().filter(|id| !exempt.contains(id) && !cx.findings().vanished.contains(id)) {
            let files = (!is_missing(id)).then(|| cx.key_store.read(id).ok()).flatten();
            let Some(files) = files.filter(|files| lacks_a_key(cx, id, files)) else { continue };
            self.note_files(cx, id, &files);
            if !is_whole_store && !self.hints.has(id) && is_missing(id) {
                self.is_counting = true;
                self.hints.ask_for_rescan();
            }
        }
        Ok(exempt)
    }

    pub(super) fn mass_deletion_in_progress(&self, cx: &Context) -> bool {
        let (missing, since) = (cx.findings().missing.len(), cx.now.listened - self.last_disappearance);
        self.is_counting || wipes::is_mass_deletion_in_progress(missing, since)
    }
}

fn losses(cx: &Context, gone: usize, accepted: usize) -> Losses {
    Losses { gone, accepted, folder_is_lost: cx.salt.check_key_dir().is_err() }
}

fn expected_to_differ(cx: &Context) -> Result<BTreeSet<MinionId>> {
    Ok(cx.own_disagreements()?.into_iter().chain(cx.ids_with_work()?).collect())
}
