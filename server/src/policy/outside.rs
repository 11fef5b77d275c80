//! What to make of writes to Salt's key store that saltward did not make.

use std::time::Duration;

use saltward_salt::{Form, KeyText};

use crate::model::{Ending, Incarnation, ListenTime};

/// How long a file must stay missing or blank before that is believed. Salt moves a key by
/// deleting it and then writing it, and salt-cloud writes in place.
pub const SETTLE: Duration = Duration::from_secs(2);

/// The heartbeats that the holder must send after an overwrite to get its file back.
const BEATS_TO_REPAIR: u32 = 2;

/// An id's accepted file, once it has settled, beside what the registry expects there.
#[derive(Clone, Copy, Debug, Default)]
pub struct Facts<'a> {
    pub holder: Option<&'a Incarnation>,
    pub has_file: bool,
    /// `None` for no file or a blank one.
    pub key: Option<&'a KeyText>,
    pub key_is_banned: bool,
    /// A machine has shown this key to the master, or an operator was seen at work on this id.
    pub chosen: bool,
    /// The file was seen missing, so whatever is there now was newly placed, and not written over it.
    pub was_deleted: bool,
    /// Just after saltward wrote the file, the master wrote that of a sign-in, with no operator in sight.
    pub raced_a_sign_in: bool,
    /// The change was made while no server was watching.
    pub unwatched: bool,
    /// How often the holder has heartbeated, with its own key on its disk, since the change.
    pub beats_since: u32,
    /// By `on-overwrite`, a pause or a wipe.
    pub repair_is_off: bool,
    pub dry_run: bool,
    pub has_other_stores: bool,
    pub now: ListenTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    /// The holder's key is gone, and its incarnation ends.
    Revoked,
    /// The key in the file is the id's from now on.
    Stands {
        unexplained: bool,
    },
    /// It stays in this store alone. Nothing unexplained may take a live minion's key from the others, and text
    /// that could be two keys is written nowhere.
    Diverges,
    /// The holder's own key is banned.
    BanHolder,
    /// Another banned key goes. The holder's comes back only if it was written over, and not deleted first.
    Expel {
        revokes_holder: bool,
    },
    /// Probably an accident. The holder's next heartbeats, or an operator, will tell.
    Disputed,
    /// The holder's key goes back.
    Repair,
}

pub fn judge(facts: &Facts) -> Verdict {
    let is_ambiguous = |key: &KeyText| key.form() == Form::Ambiguous;
    let may_repair = !facts.dry_run
        && (!facts.repair_is_off || facts.raced_a_sign_in)
        && !facts.holder.is_some_and(|holder| is_ambiguous(&holder.key));
    let repair_or = |otherwise| if may_repair { Verdict::Repair } else { otherwise };
    let stands = match facts.key {
        Some(key) if facts.has_other_stores && is_ambiguous(key) => Verdict::Diverges,
        Some(_) => Verdict::Stands { unexplained: false },
        None => Verdict::Revoked,
    };
    match (facts.holder, facts.key) {
        (Some(holder), Some(key)) if key.id() == holder.key.id() => match facts.key_is_banned {
            true => Verdict::BanHolder,
            // Salt compares text, so the same key in another encoding locks its minion out.
            false if holder.managed && !key.reads_the_same(&holder.key) => repair_or(Verdict::Leave),
            false => Verdict::Leave,
        },
        (_, Some(_)) if facts.key_is_banned => Verdict::Expel { revokes_holder: facts.was_deleted },
        (None, None) => Verdict::Leave,
        // A release that read only the first block took this very text for another key.
        (Some(holder), Some(key)) if key.reads_the_same(&holder.key) => {
            Verdict::Stands { unexplained: false }
        }
        (None, Some(_)) => stands,
        // Salt 3008 clears all of an id's files before it writes a pending one, and autosign writes over ours.
        (Some(_), _) if facts.raced_a_sign_in => repair_or(Verdict::Disputed),
        (Some(_), None) if !facts.has_file => Verdict::Revoked,
        (Some(holder), _) if facts.chosen || facts.was_deleted || !holder.life.is_beating(facts.now) => {
            stands
        }
        (Some(_), Some(_)) if facts.unwatched && facts.has_other_stores => Verdict::Diverges,
        (Some(_), Some(_)) if facts.unwatched => Verdict::Stands { unexplained: true },
        (Some(_), _) if facts.beats_since >= BEATS_TO_REPAIR => repair_or(Verdict::Disputed),
        (Some(_), _) => Verdict::Disputed,
    }
}

/// Whether a key that ended `how` loses its right to come back once it is in `minions_rejected`.
pub fn is_revoked_by_rejection(how: Ending) -> bool {
    how.is_for_silence()
}

/// Whether a key that ended `how` is taken out of `minions_denied`. Between a key rotation and its minion's
/// restart, the old key can still sign in once, which is no lockout.
pub fn clears_denied(how: Ending, is_halted: bool, dry_run: bool) -> bool {
    how == Ending::Rotated && !is_halted && !dry_run
}

/// A key in `minions_pre`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending {
    pub is_banned: bool,
    pub id_is_held: bool,
    /// It is, or once was, this id's accepted key.
    pub is_known: bool,
    /// saltward has only just written the accepted file, so this is of a sign-in that had found the id free.
    pub follows_own_write: bool,
    /// The id's last key is signing in again, here or behind this one, and the enrolment table would reinstate it.
    pub may_return: bool,
    pub is_halted: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingVerdict {
    Leave,
    /// A dry run says that it would have acted.
    Report,
    Expel,
    /// On Salt 3008 a pending file shadows the accepted one.
    Unshadow,
    Reinstate,
}

pub fn judge_pending(pending: Pending) -> PendingVerdict {
    let verdict = match pending {
        Pending { id_is_held: false, may_return: true, .. } => PendingVerdict::Reinstate,
        Pending { is_banned: true, .. } => PendingVerdict::Expel,
        Pending { id_is_held: true, .. } if pending.is_known || pending.follows_own_write => {
            PendingVerdict::Unshadow
        }
        _ => return PendingVerdict::Leave,
    };
    match verdict {
        _ if pending.dry_run => PendingVerdict::Report,
        PendingVerdict::Unshadow if pending.is_halted && !pending.follows_own_write => PendingVerdict::Leave,
        verdict => verdict,
    }
}

#[cfg(test)]
mod tests;
