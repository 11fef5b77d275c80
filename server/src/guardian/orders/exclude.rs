//! Orders that take a key out, or keep it out.

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use saltward_salt::KeyText;

use super::{UNACCEPTED, not_found};
use crate::api::{Changes, Target};
use crate::guardian::Guardian;
use crate::guardian::lookout::SETTLE;
use crate::model::{Ending, Event, Rule, Work};

impl Guardian {
    pub(super) fn decline(&mut self, target: &Target, changes: &mut Changes) -> Result<()> {
        let id = &target.id;
        let holder = self.holder(id)?;
        let others = self
            .applicants(id)?
            .into_iter()
            .filter(|key| holder.as_ref().is_none_or(|holder| holder.key.id() != key.id()));
        let Some(key) = self.pick(target, others)? else {
            let rules = self.registry.rules(id)?;
            let declined = self
                .known_keys(id)?
                .into_iter()
                .find(|key| self.names(target, key) && rules.contains(&Rule::Decline(key.id())));
            let declined = declined.ok_or_else(|| not_found(target, "held, pending or denied key"))?;
            changes.left(Some(id), format!("{} is declined already", self.short(&declined)));
            return Ok(());
        };
        if let Some(holder) =
            holder.filter(|_| self.lookout.usurper(id).is_some_and(|usurper| usurper.id() == key.id()))
        {
            self.check_may_write().and_then(|()| self.repair(&holder, None))?;
        }
        self.registry.set_rule(id, Rule::Decline(key.id()), true)?;
        self.log(Event::Declined, Some(id), Some(&key), "an operator declined it")?;
        changes.did(Some(id), format!("declined {}", self.short(&key)));
        self.turn_away(id, Some(&key)).map(drop)
    }

    /// Without a fingerprint, everything of the id goes but a rejected key, which is a decision of its own.
    pub(super) fn retire(&mut self, target: &Target, changes: &mut Changes) -> Result<()> {
        let id = &target.id;
        let known = self.known_keys(id)?;
        if known.is_empty() && self.registry.seen(id)?.is_empty() {
            return Err(not_found(target, "key"));
        }
        let key = self.named_key(target, known)?;
        let incarnation = match &key {
            Some(key) => self.registry.incarnation(id, key.id())?,
            None => self.registry.latest_incarnation(id)?,
        };
        if let Some(incarnation) = incarnation {
            let short = self.short(&incarnation.key);
            if self.end_for_good(incarnation, Ending::Retired, "an operator retired it")? {
                changes.did(Some(id), format!("retired {short}"));
            }
        }
        if self.turn_away(id, key.as_ref())? {
            changes.did(Some(id), "cleared what was held, pending or denied");
        }
        if changes.changed.is_empty() {
            changes.left(Some(id), "it is retired already");
        }
        Ok(())
    }

    /// With a fingerprint only that key is banned. Without, the id is, and the key that it has.
    /// Returns the other ids that have that key.
    pub(super) fn ban(&mut self, target: &Target, changes: &mut Changes) -> Result<Vec<MinionId>> {
        let id = &target.id;
        self.check_may_write()?;
        let named = self.named_key(target, self.known_keys(id)?)?;
        // Anyone can show the master another minion's public key, under any id.
        if let Some(key) = &named
            && self.registry.incarnation(id, key.id())?.is_none()
            && let Some(owner) = self.registry.sharing_ids(id, key.id())?.first()
        {
            let (decline, ban) = (self.command_for("decline", id, key), owner.command("ban", ""));
            return Err(Kind::Refused
                .because("shared-key", format_args!("this is the key of {owner}, which would be removed"))
                .next(format_args!(
                    "To keep it from {id} alone, run: {decline}. If it is stolen, run: {ban}"
                )));
        }
        let mut is_news = named.is_none() && self.registry.set_rule(id, Rule::BanId, true)?;
        self.turn_away(id, named.as_ref())?;

        let what =
            named.as_ref().map_or_else(|| "the id".to_owned(), |key| format!("the key {}", self.short(key)));
        let key = named.or(self.registry.latest_incarnation(id)?.map(|latest| latest.key));
        let (mut is_logged, mut sharers) = (false, Vec::new());
        if let Some(key) = &key {
            is_news |= self.registry.set_rule(id, Rule::BanKey(key.id()), true)?;
            if let Some(own) = self.registry.incarnation(id, key.id())? {
                is_logged =
                    self.end_for_good(own, Ending::Banned, &format!("an operator banned {what} of {id}"))?;
            }
            sharers = self.registry.sharing_ids(id, key.id())?;
            // Should the command be killed, the observer finishes it.
            sharers.iter().for_each(|sharer| _ = self.lookout.stir(sharer, self.now.listened + SETTLE));
            for other in self.unfinished(false, |other| other != id)? {
                sharers.extend(self.registry.incarnation(&other, key.id())?.map(|_| other));
            }
        }
        if !is_news && !is_logged {
            changes.left(Some(id), format!("{what} is banned already"));
            return Ok(sharers);
        }
        changes.did(Some(id), format!("banned {what}"));
        if !is_logged {
            self.log(Event::Banned, Some(id), key.as_ref(), format!("an operator banned {what}"))?;
        }
        Ok(sharers)
    }

    pub(super) fn remove_sharer(
        &mut self,
        id: &MinionId,
        banned: &MinionId,
        changes: &mut Changes,
    ) -> Result<()> {
        let Some(latest) = self.registry.latest_incarnation(id)? else { return Ok(()) };
        if self.is_banned(id, &latest.key)? {
            self.end_for_good(
                latest,
                Ending::Banned,
                &format!("an operator banned its key under the id {banned}"),
            )?;
            changes.did(Some(id), format!("removed, since it shares the key of {banned}"));
        }
        Ok(())
    }

    /// Lifts bans and declines. The key stays out until it is approved or restored.
    pub(super) fn unban(&mut self, target: &Target, changes: &mut Changes) -> Result<()> {
        let id = &target.id;
        let key = self.named_key(target, self.known_keys(id)?)?;
        let mut lifted = false;
        for rule in self.registry.rules(id)? {
            let is_named = match rule {
                Rule::BanKey(barred) | Rule::Decline(barred) => {
                    key.as_ref().is_none_or(|key| key.id() == barred)
                }
                Rule::BanId => key.is_none(),
                Rule::Protect => false,
            };
            lifted |= is_named && self.registry.set_rule(id, rule, false)?;
        }
        if !lifted {
            changes.left(Some(id), "it is not banned");
            return Ok(());
        }
        changes.did(
            Some(id),
            format!("unbanned; to bring its key back too, run: {}", id.command("restore", "")),
        );
        self.log(Event::Unbanned, Some(id), key.as_ref(), "an operator lifted the ban").map(drop)
    }

    /// The key that the target's fingerprint names, which must exist, or `None` if it has no fingerprint.
    fn named_key(&self, target: &Target, known: Vec<KeyText>) -> Result<Option<KeyText>> {
        target
            .fingerprint
            .as_ref()
            .map(|_| self.pick(target, known)?.ok_or_else(|| not_found(target, "key")))
            .transpose()
    }

    /// Clears the holds, and the files that the registry does not accept, of one key or of all.
    /// Says whether there were any.
    fn turn_away(&mut self, id: &MinionId, only: Option<&KeyText>) -> Result<bool> {
        let is_meant =
            |key: Option<&KeyText>| only.is_none_or(|only| key.is_some_and(|key| key.id() == only.id()));
        let mut found = false;
        for hold in self.registry.holds(id)?.iter().filter(|hold| is_meant(Some(&hold.key))) {
            self.registry.archive(id, &hold.key)?;
            found |= self.registry.drop_hold(id, hold.key.id())?;
        }
        for store in self.all_stores() {
            let files = self.registry.seen_in(store, id)?;
            for folder in
                UNACCEPTED.into_iter().filter(|&folder| files.has(folder) && is_meant(files.key(folder)))
            {
                self.check_may_write()?;
                self.registry.owe_to(store, id, Work::clear(folder))?;
                found = true;
            }
        }
        Ok(self.overrule(id, is_meant)? || found)
    }
}
