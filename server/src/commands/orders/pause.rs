//! Stopping what the server does by itself, and letting it go on.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::Folder;

use crate::api::Changes;
use crate::commands::silence::PingState;
use crate::keys::lifecycle;
use crate::model::{Ending, Event};
use crate::registry::{Change, Mark, Transaction};

pub fn pause(tx: &Transaction, out: &mut Changes) -> Result<()> {
    if tx.mark(Mark::Paused)?.is_some() {
        out.left(None, "saltward is paused already");
        return Ok(());
    }
    let message = "paused: nothing is retired, replaced or repaired automatically";
    tx.set_mark(Mark::Paused)?;
    out.did(None, message);
    tx.log(Event::Paused, None, None, message).map(drop)
}

/// Confirms that a vanished key was meant to go.
pub fn confirm_vanished(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    if !tx.findings().vanished.contains(id) {
        return Ok(());
    }
    tx.note(Change::ConfirmedGone(id.clone()));
    let Some(holder) = tx.holder(id)? else { return Ok(()) };
    out.did(Some(id), "its vanished key is taken as deleted, and is archived");
    // A damaged file that stayed would be taken for a new key.
    let end = if tx.seen(id)?.has(Folder::Accepted) { lifecycle::remove } else { lifecycle::end };
    end(tx, holder, Ending::Vanished, "its key vanished with many others, and an operator confirmed that")
}

/// Lifts a pause and the brakes.
pub fn resume(tx: &Transaction, pings: &mut PingState, had_vanished: bool, out: &mut Changes) -> Result<()> {
    if pings.check_brakes(tx)? {
        tx.set_mark(Mark::Resumed)?;
    } else if !had_vanished && tx.halt()?.is_none() {
        out.left(None, "nothing was paused");
        return Ok(());
    }
    tx.clear_mark(Mark::Paused)?;
    let message = "resumed: retirement, replacement and repair go on";
    out.did(None, message);
    tx.log(Event::Resumed, None, None, message).map(drop)
}
