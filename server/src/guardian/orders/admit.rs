//! Orders that let a key in.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use saltward_base::{Kind, Result};
use saltward_proto::{IdGlob, MinionId};
use saltward_salt::{Folder, KeyText};

use super::not_found;
use crate::admin::{Changes, Target};
use crate::guardian::Guardian;
use crate::guardian::lifecycle::Newcomer;
use crate::model::{Ending, Event, Incarnation, Work};
use crate::policy::enrolment::{Bar, File, Refusal};
use crate::policy::sharing;

impl Guardian {
    pub(super) fn approve(&mut self, target: &Target, changes: &mut Changes) -> Result<()> {
        let id = &target.id;
        let holder = self.holder(id)?;
        let is_contested = self.dissent(id)?.iter().any(|(_, key)| key.is_some());
        let is_holder = |key: &KeyText| holder.as_ref().is_some_and(|holder| holder.key.id() == key.id());
        // Between two keys that masters accept, neither is the obvious choice.
        let rival = holder.as_ref().map(|holder| holder.key.clone()).filter(|_| is_contested);
        let applicant =
            self.pick(target, self.applicants(id)?.into_iter().filter(|key| !is_holder(key)).chain(rival))?;
        let applicant = applicant.filter(|key| !is_holder(key));
        // Each form of a key has a fingerprint of its own.
        let form = holder.as_ref().map(|holder| self.denied_form_of(holder)).transpose()?.flatten();
        let form = form.filter(|key| applicant.is_none() && self.names(target, key));
        if let Some((key, holder)) = form.zip(holder.clone()) {
            return self.approve_form(Incarnation { key, ..holder }, changes);
        }
        match (applicant, holder.filter(|holder| self.names(target, &holder.key))) {
            (Some(key), _) => self.approve_key(id, &key, changes),
            (None, Some(holder)) => self.confirm_holder(holder, changes),
            (None, None) => Err(not_found(target, "held, pending or denied key")),
        }
    }

    /// The machine is the same, so nothing of it ends.
    fn approve_form(&mut self, holder: Incarnation, changes: &mut Changes) -> Result<()> {
        let id = &holder.minion;
        self.check_may_write()?;
        changes.did(
            Some(id),
            format!("approved {}, the form in which its minion sends its key", self.short(&holder.key)),
        );
        self.log(Event::Repaired, Some(id), Some(&holder.key), "an operator approved this form of its key")?;
        self.save(&holder)?;
        self.registry.owe(id, Work::ACCEPT)?;
        self.owe_others(id, Work::ACCEPT)
    }

    /// Takes only ids that are free and have one applicant: a glob is too blunt to replace a key.
    pub(super) fn approve_matching(&mut self, glob: &IdGlob, changes: &mut Changes) -> Result<()> {
        let held = self.registry.all_holds()?.into_iter().map(|hold| hold.minion);
        let files = self
            .registry
            .seen_unaccepted()?
            .into_iter()
            .filter(|(_, (folder, _))| *folder != Folder::Rejected);
        let ids: BTreeSet<_> = held.chain(files.map(|(id, _)| id)).filter(|id| glob.matches(id)).collect();
        for id in ids {
            if self.registry.holder(&id)?.is_some() || !self.registry.disagreeing(&id)?.is_empty() {
                changes.left(
                    Some(&id),
                    format!("it has an accepted key; to replace that, run: {}", id.command("approve", "")),
                );
                continue;
            }
            if let Some(how) = self.ending_of_an_applicant(&id)? {
                let command = id.command("approve", "");
                changes.left(Some(&id), format!("its key {}; to undo that, run: {command}", how.phrase()));
                continue;
            }
            match self.approve(&Target { id: id.clone(), fingerprint: None }, changes) {
                Err(failure) if failure.kind != Kind::Failed || failure.code == "not-found" => {
                    changes.left(Some(&id), failure.to_string())
                }
                result => result?,
            }
        }
        Ok(())
    }

    /// Settles the disagreements in which there is only one key, which some masters lack.
    pub(super) fn approve_missing(&mut self, glob: &IdGlob, changes: &mut Changes) -> Result<()> {
        let disagreed = self.registry.disagreements()?.into_iter().map(|(id, _)| id);
        for id in disagreed.filter(|id| glob.matches(id)).collect::<BTreeSet<_>>() {
            let keys: Vec<_> = self.dissent(&id)?.into_iter().filter_map(|(_, key)| key).collect();
            let is_one_key = keys.windows(2).all(|pair| pair[0].id() == pair[1].id());
            match (self.holder(&id)?, keys.first()) {
                (Some(holder), None) => self.confirm_holder(holder, changes)?,
                (None, Some(key)) if is_one_key && self.ending_of_an_applicant(&id)?.is_none() => {
                    match self.approve_key(&id, key, changes) {
                        Err(failure) if failure.kind == Kind::Refused => {
                            changes.left(Some(&id), failure.to_string())
                        }
                        result => result?,
                    }
                }
                _ => changes.left(Some(&id), format!("that needs a choice; see: {}", id.command("show", ""))),
            }
        }
        Ok(())
    }

    /// Someone's decision against a key that asks for `id`, which only naming that id overrules.
    fn ending_of_an_applicant(&self, id: &MinionId) -> Result<Option<Ending>> {
        let applicants = self.applicants(id)?;
        let earlier = self.registry.history(id)?.into_iter();
        let asking = earlier.filter(|old| applicants.iter().any(|key| key.id() == old.key.id()));
        Ok(asking.filter_map(|old| Some(old.end?.how)).find(|how| !how.is_for_silence()))
    }

    fn approve_key(&mut self, id: &MinionId, key: &KeyText, changes: &mut Changes) -> Result<()> {
        self.check_admissible(id, key)?;
        if key.is_well_formed() {
            key.check_usable()?;
        }
        let sharers = self.registry.sharers(id, key.id())?;
        let machines: Vec<_> = sharers.iter().map(|other| self.machine_behind(&other.minion)).collect();
        // A key that was denied, and is not known to be a proxy's, is likelier baked into an image.
        let is_pending =
            self.registry.seen(id)?.key(Folder::Pending).is_some_and(|pending| pending.id() == key.id());
        let may_share =
            sharing::may_be_another_proxy(id, &machines) && (is_pending || sharing::are_proxies(&machines));
        if let Some(other) = sharers.first().filter(|_| !may_share) {
            return Err(Kind::Refused
                .because("shared-key", format_args!("this key is accepted already, as {}", other.minion))
                .next(format_args!(
                    "If it is a stray, run: {}. If two minions are meant to share it, accept it with salt-key.",
                    self.command_for("retire", id, key)
                )));
        }
        let hold = self.registry.hold(id, key.id())?;
        let token = hold
            .as_ref()
            .and_then(|hold| hold.token.as_deref())
            .map(|token| self.registry.token(token))
            .transpose()?
            .flatten();
        if let Some(token) = &token {
            self.registry.spend_token(&token.id)?;
        }
        let latest = self.registry.latest_incarnation(id)?;
        let (event, done) = match latest.as_ref().filter(|latest| latest.end.is_none()) {
            Some(old) => (
                Event::Replaced,
                format!("approved {}, which replaces {}", self.short(key), self.short(&old.key)),
            ),
            None => (Event::Accepted, format!("approved {}", self.short(key))),
        };
        let (token, pool) = token.map(|token| (token.id, token.pool)).unzip();
        let pool = pool.or(latest.map(|latest| latest.pool)).unwrap_or_default();
        let managed = hold.is_some_and(|hold| hold.source.is_some());
        changes.did(Some(id), done);
        self.admit(
            Newcomer { token, managed, ..Newcomer::unmanaged(id, key, pool) },
            event,
            "an operator approved it",
        )
    }

    /// An operator names the key that has the id already, which settles any doubt about it.
    fn confirm_holder(&mut self, holder: Incarnation, changes: &mut Changes) -> Result<()> {
        let id = &holder.minion.clone();
        if self.overrule(id, |_| true)? {
            changes.did(Some(id), format!("chose {} for every master", self.short(&holder.key)));
            self.log(Event::Accepted, Some(id), Some(&holder.key), "an operator chose it for every master")
                .map(drop)
        } else if self.lookout.file(id) != File::Intact {
            self.prepare_to_restore()?;
            changes.did(Some(id), format!("put {} back", self.short(&holder.key)));
            self.repair(&holder, self.lookout.usurper(id).cloned().as_ref())
        } else if holder.unexplained {
            changes.did(Some(id), format!("confirmed {}", self.short(&holder.key)));
            self.log(Event::Accepted, Some(id), Some(&holder.key), "an operator confirmed it")?;
            self.registry.release_consul_claims(id, self.now.watch)?;
            self.save(&Incarnation { unexplained: false, ..holder })
        } else {
            changes.left(Some(id), format!("{} is accepted already", self.short(&holder.key)));
            Ok(())
        }
    }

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

    /// Undoes a prune, retirement for silence or a disappearance, but no decision about a single key.
    pub(super) fn restore_since(&mut self, span: Duration, changes: &mut Changes) -> Result<()> {
        for id in self.lookout.vanished.clone() {
            self.holder(&id)?.map_or(Ok(()), |holder| self.confirm_holder(holder, changes))?;
        }
        for old in self.registry.departed_since(self.now.wall.checked_sub(span).unwrap_or(Timestamp::MIN))? {
            let (id, Some(end)) = (old.minion.clone(), old.end) else { continue };
            if !end.how.is_for_silence() && end.how != Ending::Vanished {
                changes.left(
                    Some(&id),
                    format!("its key {}; to undo that, run: {}", end.how.phrase(), id.command("restore", "")),
                );
                continue;
            }
            match self.bring_back(old.into(), changes) {
                Err(failure) if failure.kind == Kind::Refused => changes.left(Some(&id), failure.to_string()),
                result => result?,
            }
        }
        Ok(())
    }

    fn bring_back(&mut self, newcomer: Newcomer, changes: &mut Changes) -> Result<()> {
        self.prepare_to_restore()?;
        self.check_admissible(&newcomer.id, &newcomer.key)?;
        changes.did(Some(&newcomer.id), format!("restored {}", self.short(&newcomer.key)));
        self.admit(newcomer, Event::Restored, "an operator restored it")
    }

    fn prepare_to_restore(&self) -> Result<()> {
        if !self.dry_run {
            self.store.recreate()?;
        }
        self.check_may_write()
    }

    /// An operator's newer word overrules a decline, but a ban or a rejection has to be lifted first.
    fn check_admissible(&self, id: &MinionId, key: &KeyText) -> Result<()> {
        match self.bar(id, key.id())? {
            None | Some(Bar::Declined) => self.check_may_write(),
            Some(bar) => Err(self.word_refusal(Refusal::Barred(bar), id, key)?),
        }
    }
}
