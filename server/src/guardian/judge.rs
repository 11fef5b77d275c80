//! Acting on what others have written to one id's files.

use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::Guardian;
use super::lifecycle::Newcomer;
use super::lookout::{Dispute, SETTLE, Stir};
use crate::keys::Hint;
use crate::model::{Ending, Event, Hold, Incarnation, Urgency, Work};
use crate::policy::outside::{self, Pending, PendingVerdict, Sight, Verdict};
use crate::registry::Mark;
use crate::settings::OnOverwrite;

impl Guardian {
    /// Acts on one id's files, and returns what is still open about it.
    pub(super) fn judge(&mut self, id: &MinionId, files: &KeyFiles, ebbing: bool) -> Result<Option<Stir>> {
        let now = self.now.listened;
        let mut stir = self.lookout.stirs.get(id).cloned().unwrap_or_default();
        // Another server may have changed the id, or a shared store, since its files were read.
        if self.registry.is_shared()
            && (self.registry.work(id)?.is_some() || self.store.read(id).as_ref() != Ok(files))
        {
            return Ok(Some(Stir { due: now + SETTLE / 8, ..stir }));
        }
        if self.own_store_disagrees(id)? {
            return self.note_dissent(id, files).map(|()| None);
        }
        let raced_a_sign_in = files.has(Folder::Pending) && stir.hint.pended && !stir.hint.by_operator;
        if stir.empty_since.is_some_and(|since| ebbing || now - since < SETTLE) {
            return Ok(Some(Stir { due: now + SETTLE / 8, ..stir }));
        }
        let seen = self.registry.seen(id)?;
        if seen != *files {
            self.registry.save_seen(id, files)?;
        }
        if seen.has(Folder::Rejected) != files.has(Folder::Rejected) {
            self.owe_others(id, Work::reject(files.has(Folder::Rejected)))?;
        }
        if self.lookout.vanished.contains(id) {
            if self.lacks_a_key(id, files) && !files.has(Folder::Rejected) {
                return Ok(None);
            }
            self.lookout.vanished.remove(id);
            stir.was_deleted = true;
        }

        let (holder, key) = (self.holder(id)?, files.key(Folder::Accepted));
        let matching_beats = self.roster.get(id).map_or(0, |member| member.matching_beats);
        let dispute = stir
            .dispute
            .take()
            .filter(|dispute| dispute.key.as_ref().map(KeyText::id) == key.map(KeyText::id));
        let presented =
            key.map(|key| self.was_presented(id, key.id(), &seen, &stir.hint)).transpose()? == Some(true);
        let sight = Sight {
            holder: holder.as_ref(),
            has_file: files.has(Folder::Accepted),
            key,
            key_is_banned: key.map(|key| self.is_banned(id, key)).transpose()? == Some(true),
            chosen: presented || stir.hint.by_operator || stir.was_deleted,
            raced_a_sign_in,
            unwatched: stir.unwatched,
            beats_since: dispute
                .as_ref()
                .map_or(0, |dispute| matching_beats.wrapping_sub(dispute.sound_beats_before)),
            now,
        };
        let may_repair = self.may_repair()? && self.settings.on_overwrite == OnOverwrite::Repair;
        match (outside::judge(&sight), holder, key) {
            (Verdict::Repair, Some(holder), _) if may_repair || (raced_a_sign_in && !self.dry_run) => {
                self.repair(&holder, key)?
            }
            (Verdict::Repair | Verdict::Disputed, Some(holder), _)
                if key.map(KeyText::id) != Some(holder.key.id()) =>
            {
                if dispute.is_none() {
                    let message = format!(
                        "something wrote this over the key of a live minion, {}",
                        self.short(&holder.key)
                    );
                    self.log(Event::Overwritten, Some(id), key, message)?;
                }
                let dispute = dispute
                    .or_else(|| Some(Dispute { key: key.cloned(), sound_beats_before: matching_beats }));
                return Ok(Some(Stir { due: now + SETTLE / 8, dispute, ..stir }));
            }
            (Verdict::Revoked, Some(holder), _) => {
                let what = if files.has(Folder::Rejected) { "rejected" } else { "deleted" };
                self.end(holder, Ending::Revoked, &format!("its key was {what} in Salt, and is archived"))?;
            }
            // Where the other masters still have the live minion's key, nothing unexplained takes it from them.
            (Verdict::Stands { unexplained: true }, ..) if !self.other_stores().is_empty() => {
                self.disagree(id, key)?
            }
            (Verdict::Stands { unexplained }, _, Some(key)) => self.let_stand(id, key, unexplained, &seen)?,
            (Verdict::Expel, holder, Some(key)) => self.expel(id, key, holder)?,
            _ => {}
        }
        self.judge_other_files(id, files)?;
        Ok(None)
    }

    fn note_dissent(&mut self, id: &MinionId, files: &KeyFiles) -> Result<()> {
        if self.registry.seen(id)? != *files {
            self.registry.save_seen(id, files)?;
        }
        match files.key(Folder::Accepted) {
            Some(key) if self.is_banned(id, key)? => self.overrule(id, |other| other == Some(key)).map(drop),
            _ => self.forget_settled_disagreements(id),
        }
    }

    fn was_presented(&self, id: &MinionId, key: KeyId, seen: &KeyFiles, hint: &Hint) -> Result<bool> {
        let unaccepted =
            seen.iter().filter(|(folder, _)| *folder != Folder::Accepted).filter_map(|(_, key)| key);
        Ok(unaccepted.map(KeyText::id).chain(hint.presented.iter().copied()).any(|shown| shown == key)
            || self.registry.hold(id, key)?.is_some_and(|hold| hold.source.is_some()))
    }

    fn let_stand(&mut self, id: &MinionId, key: &KeyText, unexplained: bool, seen: &KeyFiles) -> Result<()> {
        let pool =
            self.registry.incarnation(id, key.id())?.map_or_else(PoolName::default, |earlier| earlier.pool);
        let (event, why) = if unexplained {
            (
                Event::Overwritten,
                "it was written over a live minion's key while saltward was down, and is left as it is",
            )
        } else {
            (Event::Noticed, "accepted in Salt; unmanaged until an agent proves it")
        };
        self.succeed(
            Newcomer { unexplained, ..Newcomer::unmanaged(id, key, pool) },
            Ending::Replaced,
            event,
            why,
        )?;
        if seen.key(Folder::Denied).map(KeyText::id) == Some(key.id()) {
            self.uncommitted.mended.push(id.clone());
        }
        Ok(())
    }

    fn expel(&mut self, id: &MinionId, key: &KeyText, holder: Option<Incarnation>) -> Result<()> {
        if self.dry_run {
            return self.log_once(Event::DryRun, id, key, "would remove this banned key");
        }
        match holder {
            Some(holder) if holder.key.id() == key.id() => {
                self.remove(holder, Ending::Banned, "its key is banned")
            }
            // The holder's file comes back only if it was written over. One that was deleted first is revoked.
            holder => {
                if let Some(holder) =
                    holder.filter(|_| self.lookout.stirs.get(id).is_some_and(|stir| stir.was_deleted))
                {
                    self.end(holder, Ending::Revoked, "its key was deleted in Salt, and is archived")?;
                }
                self.log(
                    Event::Banned,
                    Some(id),
                    Some(key),
                    "this banned key was accepted in Salt, and is removed again",
                )?;
                // Where Salt accepts keys by itself, the banned minion brings this about at each sign-in.
                let rotation = self.limit_repeats(Urgency::AtOnce)?;
                self.registry.set_mark(Mark::MinionCausedAesRotation, Some(self.now.listened))?;
                self.registry.owe(id, Work { set_accepted: true, rotation, ..Work::NOTHING })
            }
        }
    }

    /// Puts the holder's key back. The other key becomes a hold, in case it was meant after all.
    pub(super) fn repair(&mut self, holder: &Incarnation, usurper: Option<&KeyText>) -> Result<()> {
        let id = &holder.minion;
        if let Some(key) = usurper.filter(|key| key.id() != holder.key.id() && key.is_well_formed()) {
            let reason = format!(
                "this key was written over the key of {id}, which is alive, and no machine has shown it"
            );
            let (first_asked, last_asked) = (self.now.listened, self.now.listened);
            let hold = Hold {
                minion: id.clone(),
                key: key.clone(),
                waiting: false,
                reason,
                source: None,
                token: None,
                first_asked,
                last_asked,
                origin: None,
            };
            self.registry.save_hold(&hold)?;
        }
        self.log(Event::Repaired, Some(id), Some(&holder.key), "its key is put back on the master")?;
        self.registry.owe(id, Work::ACCEPT)
    }

    fn judge_other_files(&mut self, id: &MinionId, files: &KeyFiles) -> Result<()> {
        if let Some(key) = files.key(Folder::Rejected)
            && let Some((past, earlier)) = self.past(id, key.id())?
            && past.end.how.is_for_silence()
        {
            self.end(
                earlier,
                Ending::Revoked,
                "its retired key was rejected in Salt, and no longer comes back by itself",
            )?;
        }
        // Between a rotation and its minion's restart, the old key can still knock once.
        if let Some(key) = files.key(Folder::Denied)
            && self.past(id, key.id())?.is_some_and(|(past, _)| past.end.how == Ending::Rotated)
            && self.may_repair()?
        {
            self.registry.owe(id, Work::clear(Folder::Denied))?;
        }
        files.key(Folder::Pending).map_or(Ok(()), |key| self.judge_pending(id, key))
    }

    fn judge_pending(&mut self, id: &MinionId, key: &KeyText) -> Result<()> {
        let past = self.past(id, key.id())?;
        let pending = Pending {
            is_banned: self.is_banned(id, key)?,
            id_is_held: self.registry.holder(id)?.is_some(),
            is_known: self.registry.incarnation(id, key.id())?.is_some(),
            may_return: past.as_ref().is_some_and(|(past, _)| past.may_return())
                && self.bar(id, key.id())?.is_none()
                && self.registry.disagreeing(id)?.is_empty()
                && self.is_autorejected(id) == Ok(false),
        };
        match (outside::judge_pending(pending), past) {
            (PendingVerdict::Leave, _) => Ok(()),
            (_, _) if self.dry_run => {
                self.log_once(Event::DryRun, id, key, "would take this key out of minions_pre")
            }
            (PendingVerdict::Reinstate, Some((_, earlier))) => self.admit(
                Newcomer { key: key.clone(), ..earlier.into() },
                Event::Reinstated,
                "its minion is signing in again",
            ),
            (PendingVerdict::Unshadow, _) if self.may_repair()? => {
                self.log_once(
                    Event::Repaired,
                    id,
                    key,
                    "this known key was pending beside the accepted one, and is cleared",
                )?;
                self.registry.owe(id, Work::clear(Folder::Pending))
            }
            (PendingVerdict::Expel, _) => self.registry.owe(id, Work::clear(Folder::Pending)),
            _ => Ok(()),
        }
    }

    fn may_repair(&self) -> Result<bool> {
        Ok(!self.dry_run && self.global_halt()?.is_none())
    }
}
