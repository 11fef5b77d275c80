//! The only value that can write to the registry, and its report of what it touched.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};

use saltward_base::{Result, text};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{Fingerprint, KeyText};

use super::Context;
use crate::model::{Announcement, Ending, Entry, Incarnation, Work};

pub struct Transaction<'a> {
    cx: &'a mut Context,
    touched: RefCell<Touched>,
    pub(super) taken_revision: Cell<Option<u64>>,
    /// It will be rolled back, so nothing may be done that would outlast that.
    pub is_rehearsal: bool,
}

#[derive(Default)]
pub struct Touched {
    /// The ids whose holder, protection or SSH keys may have changed.
    pub ids: BTreeSet<MinionId>,
    /// In the order in which they happened.
    pub changes: Vec<Change>,
    pub announcements: Vec<Announcement>,
    /// On a shared registry, the revision by which other servers will learn of it.
    pub revision: Option<u64>,
}

/// What happened to an id, for whichever part of the server cares.
pub enum Change {
    /// `is_in_doubt` if the key may have displaced a live machine by accident.
    Began {
        new: Incarnation,
        rotated_from: Option<String>,
        is_in_doubt: bool,
    },
    /// An agent or an operator has vouched for the holder's key.
    Confirmed(MinionId),
    Ended(Incarnation, Ending),
    /// What the id's files need, in any store, in order to follow.
    FilesChanged(MinionId, Work),
    /// This master's store accepts that key or none, unlike the registry, and neither is known to be right.
    Diverged(MinionId, Option<KeyText>),
    /// `holder` was chosen, over one key or over every other.
    Chosen {
        id: MinionId,
        holder: Option<KeyId>,
        over: Option<KeyId>,
    },
    /// A key that Salt had denied is now the accepted one.
    LetIn(MinionId),
    /// An operator has said that the id's vanished key was meant to go.
    ConfirmedGone(MinionId),
    /// Its key was banned under another id.
    SharesBannedKey(MinionId),
}

impl<'a> Transaction<'a> {
    /// Commits `work` together with what `react` makes of it, or neither. The roster follows the commit.
    pub fn commit<T, R>(
        cx: &'a mut Context,
        work: impl FnOnce(&mut Self) -> Result<T>,
        react: impl FnOnce(&Self, &Touched) -> Result<R>,
    ) -> Result<(T, R, Touched)> {
        cx.engine.begin()?;
        let mut tx = Self::within(cx);
        let result = work(&mut tx).and_then(|value| {
            let touched = tx.touched.take();
            let reaction = react(&tx, &touched)?;
            let holder =
                |id| tx.note_change(id).and_then(|()| Ok((tx.stored_holder(id)?, tx.is_protected(id)?)));
            let holders = touched.ids.iter().map(holder).collect::<Result<Vec<_>>>()?;
            Ok((value, reaction, holders, touched))
        });
        let ended = tx.end(result);
        // A shared registry's masters are loaded before each look anyway.
        if ended.is_err() && !tx.is_shared() {
            tx.load_masters().ok();
        }
        let (value, reaction, holders, mut touched) = ended?;
        for (id, (holder, protected)) in touched.ids.iter().zip(holders) {
            tx.roster.update(id, holder.as_ref(), protected);
        }
        for change in &touched.changes {
            let Change::LetIn(id) = change else { continue };
            tx.roster.lockout_fixed(id);
        }
        touched.announcements.extend(tx.touched.take().announcements);
        touched.announcements.iter().for_each(trace);
        Ok((value, reaction, Touched { revision: tx.taken_revision.get(), ..touched }))
    }

    /// Does `work` only for what it returns.
    pub fn rehearse<T>(cx: &'a mut Context, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        cx.engine.begin()?;
        let mut tx = Self { is_rehearsal: true, ..Self::within(cx) };
        let result = work(&mut tx);
        tx.engine.roll_back();
        tx.load_masters().and(result)
    }

    pub(super) fn within(cx: &'a mut Context) -> Self {
        Self { cx, touched: RefCell::default(), taken_revision: Cell::default(), is_rehearsal: false }
    }

    /// A rehearsal writes nothing, not even to find that out.
    pub fn check_may_write(&self) -> Result<()> {
        if self.is_rehearsal { Ok(()) } else { self.cx.check_may_write() }
    }

    pub fn touch(&self, id: &MinionId) {
        self.touched.borrow_mut().ids.insert(id.clone());
    }

    pub fn note(&self, change: Change) {
        self.touched.borrow_mut().changes.push(change);
    }

    pub fn announce(&self, announcement: Announcement) {
        self.touched.borrow_mut().announcements.push(announcement);
    }
}

fn trace(announcement: &Announcement) {
    let Announcement::Logged(Entry { id, event, fingerprint, actor, message, reason, .. }) = announcement
    else {
        return;
    };
    let (id, key) = (id.as_ref().map(ToString::to_string), fingerprint.as_ref().map(Fingerprint::short));
    let reason = reason.as_deref().map(|reason| text::printable(reason).into_owned());
    tracing::info!(event = text::name_of(event), id, key, actor, reason, "{}", text::printable(message));
}

impl Deref for Transaction<'_> {
    type Target = Context;

    fn deref(&self) -> &Context {
        self.cx
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Context {
        self.cx
    }
}
