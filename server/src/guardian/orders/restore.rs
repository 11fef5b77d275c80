//! Orders that put an archived key back.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;

use super::not_found;
use crate::api::{Changes, Loss, RestoreSince, Target};
use crate::guardian::lifecycle::Newcomer;
use crate::guardian::{Guardian, UNSETTLED};
use crate::model::{Ending, Event, Incarnation};
use crate::policy::enrolment::{File, Refusal};

impl RestoreSince {
    /// Never a decision that saltward was told of for one key.
    fn undoes(&self, how: Ending) -> bool {
        let loss = match how {
            Ending::Vanished => Loss::Vanished,
            Ending::Pruned => Loss::Pruned,
            Ending::Silent => Loss::Silent,
            _ => return how == Ending::Revoked && self.include_deleted,
        };
        self.only.is_none_or(|only| only == loss)
    }
}

impl Guardian {
    pub(super) fn restore(&mut self, target: &Target, replace: bool, changes: &mut Changes) -> Result<()> {
        let id = &target.id;
        let (history, holder) = (self.registry.history(id)?, self.holder(id)?);
        let key = match (&target.fingerprint, &holder) {
            (Some(_), _) => self
                .pick(target, history.iter().map(|old| old.key.clone()).chain(self.registry.archived(id)?))?,
            // Restoring again must not swap the two keys back.
            (None, Some(holder)) if self.lookout.file(id) != File::Intact || self.was_restored(holder)? => {
                Some(holder.key.clone())
            }
            (None, _) => history.iter().find(|old| old.end.is_some()).map(|old| old.key.clone()),
        };
        let key = key.ok_or_else(|| not_found(target, "archived key"))?;
        match holder {
            Some(holder) if holder.key.id() == key.id() => self.confirm_holder(holder, changes),
            Some(holder) if !replace => Err(Kind::Refused
                .because("occupied", format_args!("{id} belongs to the key {}", self.short(&holder.key)))
                .next(format_args!(
                    "To displace it, run: {}",
                    id.command("restore", &format!("--fingerprint {} --replace", self.short(&key)))
                ))),
            _ => {
                let earlier = history.into_iter().find(|old| old.key.id() == key.id());
                self.bring_back(
                    earlier.map_or_else(|| Newcomer::unmanaged(id, &key, Default::default()), Newcomer::from),
                    changes,
                )
            }
        }
    }

    fn was_restored(&self, holder: &Incarnation) -> Result<bool> {
        let beginning = self.registry.log_after(None, holder.began.saturating_sub(1), 1)?.pop();
        Ok(beginning.is_some_and(|entry| entry.event == Event::Restored))
    }

    /// The ids that may have lost a key in that time.
    pub(super) fn lost_since(&mut self, restore: &RestoreSince) -> Result<Vec<MinionId>> {
        self.look_for_unreported_losses()?;
        // Those would be left out, though the operator saw them go.
        if self.lookout.missing().any(|id| restore.glob.as_ref().is_none_or(|glob| glob.matches(id))) {
            return Err(Kind::Unreachable
                .because(UNSETTLED, "keys are still being deleted from the master")
                .next("Try again when that has stopped."));
        }
        let mut ids = self.registry.ids_ended_since(self.now.before(restore.since.0).wall)?;
        ids.extend(self.lookout.vanished.iter().cloned());
        Ok(ids)
    }

    pub(super) fn restore_lost(
        &mut self,
        restore: &RestoreSince,
        id: &MinionId,
        changes: &mut Changes,
    ) -> Result<()> {
        let Some(latest) = self.registry.latest_incarnation(id)? else { return Ok(()) };
        match latest.end {
            None if self.lookout.vanished.contains(id) && restore.undoes(Ending::Vanished) => {
                self.holder(id)?.map_or(Ok(()), |holder| self.confirm_holder(holder, changes))?
            }
            Some(end) if end.at < self.now.before(restore.since.0).wall => {}
            Some(end) if restore.undoes(end.how) => match self.bring_back(latest.into(), changes) {
                Err(failure) if failure.kind == Kind::Refused => changes.left(Some(id), failure.to_string()),
                result => result?,
            },
            Some(end) if restore.only.is_some() && end.how != Ending::Revoked => {}
            Some(end) => {
                if let Some(bar) = self.bar(id, latest.key.id())? {
                    changes.left(
                        Some(id),
                        self.word_refusal(Refusal::Barred(bar), id, &latest.key)?.to_string(),
                    );
                    return Ok(());
                }
                let or = if end.how == Ending::Revoked { ", or add --include-deleted" } else { "" };
                let (how, command) = (end.how.phrase(), id.command("restore", ""));
                changes.left(Some(id), format!("its key {how}; to undo that, run: {command}{or}"));
            }
            None => {}
        }
        Ok(())
    }

    fn bring_back(&mut self, newcomer: Newcomer, changes: &mut Changes) -> Result<()> {
        self.prepare_to_restore()?;
        self.check_admissible(&newcomer.id, &newcomer.key)?;
        changes.did(Some(&newcomer.id), format!("restored {}", self.short(&newcomer.key)));
        self.admit(newcomer, Event::Restored, "an operator restored it")
    }

    pub(super) fn prepare_to_restore(&self) -> Result<()> {
        if !self.dry_run {
            self.store.recreate()?;
        }
        self.check_may_write()
    }
}
