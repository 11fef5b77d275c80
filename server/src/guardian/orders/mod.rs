//! What operators tell the guardian to do. Each order is safe to repeat, and is carried out as a [job](super::job).

mod admit;
mod exclude;
mod restore;

use std::collections::BTreeSet;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{MinionId, PoolName};
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::api::{Changes, Order, Selection, Target};
use crate::model::{Ending, Event, Incarnation, Rule};
use crate::registry::Mark;

impl Order {
    pub(super) fn target(&self) -> Option<&Target> {
        match self {
            Self::Approve(target)
            | Self::Decline(target)
            | Self::Retire(target)
            | Self::Ban(target)
            | Self::Unban(target)
            | Self::Restore { target, .. } => Some(target),
            _ => None,
        }
    }

    /// It waits for nothing that concerns other ids.
    pub(super) fn is_urgent(&self) -> bool {
        matches!(self, Self::Ban(_) | Self::Retire(_) | Self::Pause)
    }

    pub(super) fn changes_keys(&self) -> bool {
        !matches!(self, Self::Unban(_) | Self::Protect { .. } | Self::Move { .. })
    }
}

impl Guardian {
    pub(super) fn ids_for(&mut self, order: &Order) -> Result<BTreeSet<MinionId>> {
        let (ids, glob) = match order {
            Order::ApproveMatching(glob) => {
                let held = self.registry.all_holds()?.into_iter().map(|hold| hold.minion);
                (held.chain(self.registry.ids_with_applicants()?).collect(), Some(glob))
            }
            Order::ApproveMissing(glob) => {
                (self.registry.disagreements()?.into_iter().map(|(id, _)| id).collect(), Some(glob))
            }
            Order::RestoreSince(restore) => (self.lost_since(restore)?, restore.glob.as_ref()),
            Order::Protect { selection, protected } => return self.selected(selection, !protected),
            Order::Move { selection, .. } => return self.selected(selection, false),
            Order::Resume => return Ok(self.lookout.vanished.clone()),
            _ => return Ok(order.target().map(|target| target.id.clone()).into_iter().collect()),
        };
        let covers = |id: &MinionId| glob.is_none_or(|glob| glob.matches(id));
        Ok(Vec::into_iter(ids).filter(covers).chain(self.unfinished(true, covers)?).collect())
    }

    /// Decides what `order` means for `id`, in a transaction. Returns the further ids that it turns out to concern.
    pub(super) fn obey(
        &mut self,
        order: &Order,
        id: &MinionId,
        changes: &mut Changes,
    ) -> Result<Vec<MinionId>> {
        match order {
            Order::Approve(target) => self.approve(target, changes),
            Order::ApproveMatching(_) => self.approve_if_free(id, changes),
            Order::ApproveMissing(_) => self.approve_missing(id, changes),
            Order::Restore { target, replace } => self.restore(target, *replace, changes),
            Order::RestoreSince(restore) => self.restore_lost(restore, id, changes),
            Order::Decline(target) => self.decline(target, changes),
            Order::Retire(target) => self.retire(target, changes),
            Order::Ban(target) if target.id == *id => return self.ban(target, changes),
            Order::Ban(target) => self.remove_sharer(id, &target.id, changes),
            Order::Unban(target) => self.unban(target, changes),
            Order::Protect { protected, .. } => self.protect(id, *protected, changes),
            Order::Move { pool, .. } => self.move_to(id, pool, changes),
            Order::Resume => self.confirm_vanished(id, changes),
            Order::ForgetMaster(_) | Order::Pause => Ok(()),
        }
        .map(|()| Vec::new())
    }

    /// The part of `order` that concerns no id.
    pub(super) fn conclude(&mut self, order: &Order, changes: &mut Changes) -> Result<()> {
        let mut last = Changes::default();
        match order {
            Order::Move { pool, .. } => {
                self.unconfigured(pool).into_iter().for_each(|warning| last.left(None, warning))
            }
            Order::ForgetMaster(name) => {
                self.transaction(|guardian| guardian.forget_master(name, &mut last))?
            }
            Order::Pause => self.transaction(|guardian| guardian.pause(&mut last))?,
            Order::RestoreSince(_)
                if !changes.changed.is_empty() && self.registry.mark(Mark::Restored)?.is_some() =>
            {
                last.left(
                    None,
                    "The registry is a backup. Retire or ban again whatever was since it was made.",
                )
            }
            Order::Resume if changes.error.is_none() => {
                self.transaction(|guardian| guardian.resume(!changes.changed.is_empty(), &mut last))?;
                self.hints.ask_for_rescan();
                self.check_brakes()?;
            }
            _ => {}
        }
        changes.absorb(last);
        Ok(())
    }

    fn protect(&mut self, id: &MinionId, protected: bool, changes: &mut Changes) -> Result<()> {
        let (event, word) =
            if protected { (Event::Protected, "protected") } else { (Event::Unprotected, "not protected") };
        if self.registry.set_rule(id, Rule::Protect, protected)? {
            self.uncommitted.touched.insert(id.clone());
            self.log(
                event,
                Some(id),
                None,
                format!("it is {word} from retirement and replacement for silence"),
            )?;
            changes.did(Some(id), word);
        } else {
            changes.left(Some(id), format!("it is {word} already"));
        }
        Ok(())
    }

    fn move_to(&mut self, id: &MinionId, pool: &PoolName, changes: &mut Changes) -> Result<()> {
        match self.holder(id)? {
            Some(holder) if holder.pool != *pool => {
                let message = format!("moved from pool {} to {pool}", holder.pool);
                self.log(Event::Moved, Some(id), Some(&holder.key), &message)?;
                self.save(&Incarnation { pool: pool.clone(), ..holder })?;
                changes.did(Some(id), message);
            }
            Some(_) => changes.left(Some(id), format!("it is in pool {pool} already")),
            None => changes.left(Some(id), "its key has gone meanwhile"),
        }
        Ok(())
    }

    fn pause(&mut self, changes: &mut Changes) -> Result<()> {
        if self.registry.mark(Mark::Paused)?.is_some() {
            changes.left(None, "saltward is paused already");
            return Ok(());
        }
        let message = "paused: nothing is retired, replaced or repaired automatically";
        self.registry.set_mark(Mark::Paused, Some(self.now.listened))?;
        changes.did(None, message);
        self.log(Event::Paused, None, None, message).map(drop)
    }

    /// Confirms that a vanished key was meant to go.
    fn confirm_vanished(&mut self, id: &MinionId, changes: &mut Changes) -> Result<()> {
        if !self.lookout.vanished.contains(id) {
            return Ok(());
        }
        self.uncommitted.confirmed_gone.push(id.clone());
        let Some(holder) = self.holder(id)? else { return Ok(()) };
        let why = "its key vanished with many others, and an operator confirmed that";
        changes.did(Some(id), "its vanished key is taken as deleted, and is archived");
        // A damaged file that stayed would be taken for a new key.
        if self.registry.seen(id)?.has(Folder::Accepted) {
            self.remove(holder, Ending::Vanished, why)
        } else {
            self.end(holder, Ending::Vanished, why)
        }
    }

    /// Lifts a pause and the brakes.
    fn resume(&mut self, had_vanished: bool, changes: &mut Changes) -> Result<()> {
        self.check_brakes()?;
        if !had_vanished && self.global_halt()?.is_none() && self.vigil.brakes.is_empty() {
            changes.left(None, "nothing was paused");
            return Ok(());
        }
        self.registry.set_mark(Mark::Paused, None)?;
        if !self.vigil.brakes.is_empty() {
            self.registry.set_mark(Mark::Resumed, Some(self.now.listened))?;
        }
        let message = "resumed: retirement, replacement and repair go on";
        changes.did(None, message);
        self.log(Event::Resumed, None, None, message).map(drop)
    }

    /// Protection belongs to the id, so it outlives a key, and `or_protected` finds it with none there.
    fn selected(&self, selection: &Selection, or_protected: bool) -> Result<BTreeSet<MinionId>> {
        let mut ids: BTreeSet<_> =
            self.roster.members().keys().filter(|id| selection.covers(id)).cloned().collect();
        if or_protected {
            let rules = self.registry.all_rules()?.into_iter();
            ids.extend(
                rules.filter(|(id, rule)| *rule == Rule::Protect && selection.covers(id)).map(|(id, _)| id),
            );
        }
        nonempty(ids, selection)
    }

    fn names(&self, target: &Target, key: &KeyText) -> bool {
        target.fingerprint.as_ref().is_none_or(|prefix| prefix.matches(key, self.salt.hash_type))
    }

    /// The one of `keys` that `target` names. Several are an error: an operator's choice is never guessed.
    fn pick(&self, target: &Target, keys: impl IntoIterator<Item = KeyText>) -> Result<Option<KeyText>> {
        let mut named: Vec<KeyText> = Vec::new();
        for key in keys.into_iter().filter(|key| self.names(target, key)) {
            if named.iter().all(|earlier| earlier.id() != key.id()) {
                named.push(key);
            }
        }
        if named.len() <= 1 {
            return Ok(named.pop());
        }
        let keys: Vec<_> = named.iter().map(|key| self.short(key)).collect();
        Err(Kind::Usage
            .because(
                "ambiguous",
                format_args!(
                    "{} has {}: {}",
                    target.id,
                    text::count(keys.len(), "such key"),
                    keys.join(", ")
                ),
            )
            .next("Choose one with --fingerprint."))
    }

    /// Every key that `id` has, had or asked for.
    fn known_keys(&self, id: &MinionId) -> Result<Vec<KeyText>> {
        let mut keys: Vec<_> = self.registry.history(id)?.into_iter().map(|old| old.key).collect();
        keys.extend(self.applicants(id)?);
        keys.extend(self.registry.archived(id)?);
        Ok(keys)
    }

    /// The keys that want `id`: held, pending or denied anywhere, written over its holder's, or one master's alone.
    fn applicants(&self, id: &MinionId) -> Result<Vec<KeyText>> {
        let mut keys: Vec<_> = self.registry.holds(id)?.into_iter().map(|hold| hold.key).collect();
        for store in self.all_stores() {
            let files = self.registry.seen_in(store, id)?;
            keys.extend(UNACCEPTED.into_iter().filter_map(|folder| files.key(folder)).cloned());
        }
        keys.extend(self.dissent(id)?.into_iter().filter_map(|(_, key)| key));
        keys.extend(self.lookout.usurper(id).cloned());
        Ok(keys)
    }
}

/// The folders of keys that have asked and were not let in.
const UNACCEPTED: [Folder; 2] = [Folder::Pending, Folder::Denied];

impl Selection {
    fn covers(&self, id: &MinionId) -> bool {
        match self {
            Self::Id(selected) => selected == id,
            Self::Match(glob) => glob.matches(id),
        }
    }
}

fn nonempty(ids: BTreeSet<MinionId>, selection: &Selection) -> Result<BTreeSet<MinionId>> {
    let cause = match selection {
        _ if !ids.is_empty() => return Ok(ids),
        Selection::Id(id) => format!("{id} has no accepted key"),
        Selection::Match(glob) => format!("no accepted id matches {glob}"),
    };
    Err(Kind::Failed.because("not-found", cause).next("See what there is with: saltward list"))
}

fn not_found(target: &Target, what: &str) -> Failure {
    let with = target
        .fingerprint
        .as_ref()
        .map(|prefix| format!(" with the fingerprint {prefix}"))
        .unwrap_or_default();
    Kind::Failed
        .because("not-found", format_args!("{} has no {what}{with}", target.id))
        .next(format_args!("See what it has with: {}", target.id.command("show", "")))
}
