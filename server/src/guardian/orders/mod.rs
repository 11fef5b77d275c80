//! What operators tell the guardian to do. Each order is one transaction, and safe to repeat.

mod admit;
mod exclude;

use std::collections::BTreeSet;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{MinionId, PoolName};
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::admin::{Changes, Order, Selection, Target};
use crate::model::{Ending, Event, Incarnation, Rule};
use crate::registry::Mark;

impl Guardian {
    pub fn obey(&mut self, order: &Order) -> Result<Changes> {
        match order {
            Order::Approve(target)
            | Order::Decline(target)
            | Order::Retire(target)
            | Order::Ban(target)
            | Order::Restore { target, .. } => self.settle(&target.id)?,
            _ => drop(self.observe_now()?),
        }
        let mut changes = Changes::default();
        self.transaction(|guardian| match order {
            Order::Approve(target) => guardian.approve(target, &mut changes),
            Order::ApproveMatching(glob) => guardian.approve_matching(glob, &mut changes),
            Order::ApproveMissing(glob) => guardian.approve_missing(glob, &mut changes),
            Order::Restore { target, replace } => guardian.restore(target, *replace, &mut changes),
            Order::RestoreSince(span) => guardian.restore_since(span.0, &mut changes),
            Order::Decline(target) => guardian.decline(target, &mut changes),
            Order::Retire(target) => guardian.retire(target, &mut changes),
            Order::Ban(target) => guardian.ban(target, &mut changes),
            Order::Unban(target) => guardian.unban(target, &mut changes),
            Order::Protect { selection, protected } => guardian.protect(selection, *protected, &mut changes),
            Order::Move { selection, pool } => guardian.move_to(selection, pool, &mut changes),
            Order::ForgetMaster(name) => guardian.forget_master(name, &mut changes),
            Order::Pause => guardian.pause(&mut changes),
            Order::Resume => guardian.resume(&mut changes),
        })?;
        if matches!(order, Order::Resume) {
            self.lookout.vanished.clear();
            self.hints.ask_for_rescan();
            self.check_brakes()?;
        }
        self.reconcile_all()?;
        // Another id's old trouble is not this order's failure.
        let failed = changes.changed.iter().find_map(|note| self.faults.get(note.id.as_ref()?));
        failed.map_or(Ok(changes), |failure| Err(failure.clone()))
    }

    fn protect(&mut self, selection: &Selection, protected: bool, changes: &mut Changes) -> Result<()> {
        let (event, word) =
            if protected { (Event::Protected, "protected") } else { (Event::Unprotected, "not protected") };
        let mut ids = self.selected(selection);
        // Protection belongs to the id, so it outlives a key, and can be lifted with none there.
        if !protected {
            let rules = self
                .registry
                .all_rules()?
                .into_iter()
                .filter(|(id, rule)| *rule == Rule::Protect && selection.covers(id));
            ids.extend(rules.map(|(id, _)| id));
        }
        for id in &nonempty(ids, selection)? {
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
        }
        Ok(())
    }

    fn move_to(&mut self, selection: &Selection, pool: &PoolName, changes: &mut Changes) -> Result<()> {
        for id in &nonempty(self.selected(selection), selection)? {
            match self.holder(id)?.filter(|holder| holder.pool != *pool) {
                Some(holder) => {
                    let message = format!("moved from pool {} to {pool}", holder.pool);
                    self.log(Event::Moved, Some(id), Some(&holder.key), &message)?;
                    self.save(&Incarnation { pool: pool.clone(), ..holder })?;
                    changes.did(Some(id), message);
                }
                None => changes.left(Some(id), format!("it is in pool {pool} already")),
            }
        }
        self.unconfigured(pool).into_iter().for_each(|warning| changes.left(None, warning));
        Ok(())
    }

    fn pause(&mut self, changes: &mut Changes) -> Result<()> {
        if self.registry.mark(Mark::Paused)?.is_some() {
            changes.left(None, "saltward is paused already");
            return Ok(());
        }
        let message = "paused: nothing is retired, replaced or repaired automatically";
        self.registry.set_mark(Mark::Paused, Some(self.now.watch))?;
        changes.did(None, message);
        self.log(Event::Paused, None, None, message).map(drop)
    }

    /// Lifts a pause and the brakes, and confirms that vanished keys were meant to go.
    fn resume(&mut self, changes: &mut Changes) -> Result<()> {
        self.check_brakes()?;
        if self.global_halt()?.is_none() && self.vigil.brakes.is_empty() {
            changes.left(None, "nothing was paused");
            return Ok(());
        }
        for id in self.lookout.vanished.clone() {
            if let Some(holder) = self.holder(&id)? {
                let why = "its key vanished with many others, and an operator confirmed that";
                // A damaged file that stayed would be taken for a new key.
                if self.registry.seen(&id)?.has(saltward_salt::Folder::Accepted) {
                    self.remove(holder, Ending::Vanished, why)?;
                } else {
                    self.end(holder, Ending::Vanished, why)?;
                }
                changes.did(Some(&id), "its vanished key is taken as deleted, and is archived");
            }
        }
        self.registry.set_mark(Mark::Paused, None)?;
        if !self.vigil.brakes.is_empty() {
            self.registry.set_mark(Mark::Resumed, Some(self.now.watch))?;
        }
        let message = "resumed: retirement, replacement and repair go on";
        changes.did(None, message);
        self.log(Event::Resumed, None, None, message).map(drop)
    }

    fn selected(&self, selection: &Selection) -> BTreeSet<MinionId> {
        self.roster.members().keys().filter(|id| selection.covers(id)).cloned().collect()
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
