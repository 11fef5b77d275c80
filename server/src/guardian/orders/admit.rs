//! Orders that let a key in.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyText};

use super::not_found;
use crate::api::{Changes, Target};
use crate::guardian::Guardian;
use crate::guardian::lifecycle::Newcomer;
use crate::guardian::problems::MOST_GRAINS_READ;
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

    /// Takes only an id that is free and has one applicant: a glob is too blunt to replace a key.
    pub(super) fn approve_if_free(&mut self, id: &MinionId, changes: &mut Changes) -> Result<()> {
        let command = id.command("approve", "");
        if self.applicants(id)?.is_empty() {
            return Ok(());
        } else if self.lookout.file(id) == File::Vanished {
            changes.left(
                Some(id),
                format!("its key has vanished; to put it back, run: {}", id.command("restore", "")),
            );
        } else if self.registry.holder(id)?.is_some() || !self.registry.disagreeing(id)?.is_empty() {
            changes.left(Some(id), format!("it has an accepted key; to replace that, run: {command}"));
        } else if let Some(how) = self.ending_of_an_applicant(id)? {
            changes.left(Some(id), format!("its key {}; to undo that, run: {command}", how.phrase()));
        } else if let Err(failure) = self.approve(&Target { id: id.clone(), fingerprint: None }, changes) {
            if failure.kind == Kind::Failed && failure.code != "not-found" {
                return Err(failure);
            }
            changes.left(Some(id), failure.to_string());
        }
        Ok(())
    }

    /// Settles a disagreement in which there is only one key, which some masters lack.
    pub(super) fn approve_missing(&mut self, id: &MinionId, changes: &mut Changes) -> Result<()> {
        let dissent = self.dissent(id)?;
        let keys: Vec<_> = dissent.iter().filter_map(|(_, key)| key.as_ref()).collect();
        let is_one_key = keys.windows(2).all(|pair| pair[0].id() == pair[1].id());
        match (self.holder(id)?, keys.first()) {
            _ if dissent.is_empty() => {}
            (Some(holder), None) => self.confirm_holder(holder, changes)?,
            (None, Some(key)) if is_one_key && self.ending_of_an_applicant(id)?.is_none() => {
                match self.approve_key(id, key, changes) {
                    Err(failure) if failure.kind == Kind::Refused => {
                        changes.left(Some(id), failure.to_string())
                    }
                    result => result?,
                }
            }
            _ => changes.left(Some(id), format!("that needs a choice; see: {}", id.command("show", ""))),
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
        let sharers = self.registry.sharing_ids(id, key.id())?;
        let machines: Vec<_> =
            sharers.iter().take(MOST_GRAINS_READ).map(|other| self.machine_behind(other)).collect();
        // A key that was denied, and is not known to be a proxy's, is likelier baked into an image.
        let is_pending =
            self.registry.seen(id)?.key(Folder::Pending).is_some_and(|pending| pending.id() == key.id());
        let may_share =
            sharing::may_be_another_proxy(id, &machines) && (is_pending || sharing::are_proxies(&machines));
        if let Some(other) = sharers.first().filter(|_| !may_share) {
            return Err(Kind::Refused
                .because("shared-key", format_args!("this key is accepted already, as {other}"))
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
    pub(super) fn confirm_holder(&mut self, holder: Incarnation, changes: &mut Changes) -> Result<()> {
        let id = &holder.minion.clone();
        if self.overrule(id, |_| true)? && self.lookout.file(id) == File::Intact {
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
            self.registry.release_consul_claims(id, self.now.listened)?;
            self.save(&Incarnation { unexplained: false, ..holder })
        } else {
            changes.left(Some(id), format!("{} is accepted already", self.short(&holder.key)));
            Ok(())
        }
    }

    /// An operator's newer word overrules a decline, but a ban or a rejection has to be lifted first.
    pub(super) fn check_admissible(&self, id: &MinionId, key: &KeyText) -> Result<()> {
        match self.bar(id, key.id())? {
            None | Some(Bar::Declined) => self.check_may_write(),
            Some(bar) => Err(self.word_refusal(Refusal::Barred(bar), id, key)?),
        }
    }
}
