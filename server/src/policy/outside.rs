//! What to make of writes to Salt's key store that saltward did not make.

use saltward_salt::KeyText;

use crate::model::{Incarnation, ListenTime};

/// The heartbeats that the holder must send after an overwrite to get its file back.
const BEATS_TO_REPAIR: u32 = 2;

/// An id's accepted file, once it has settled, beside what the registry expects there.
#[derive(Clone, Copy, Debug)]
pub struct Sight<'a> {
    pub holder: Option<&'a Incarnation>,
    pub has_file: bool,
    /// `None` for no file or a blank one.
    pub key: Option<&'a KeyText>,
    pub key_is_banned: bool,
    /// A machine has shown this key to the master, or an operator was seen at work on this id.
    pub chosen: bool,
    /// Just after saltward wrote the file, the master made the key pending, with no operator in sight.
    pub raced_a_sign_in: bool,
    /// The change was made while no server was watching.
    pub unwatched: bool,
    /// How often the holder has heartbeated, with its own key on its disk, since the change.
    pub beats_since: u32,
    pub now: ListenTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Agrees,
    /// The holder's key is gone, and its incarnation ends.
    Revoked,
    /// The key in the file is the id's from now on.
    Stands {
        unexplained: bool,
    },
    Expel,
    /// Probably an accident. The holder's next heartbeats will tell.
    Disputed,
    /// The holder's key goes back.
    Repair,
}

pub fn judge(sight: &Sight<'_>) -> Verdict {
    let stands =
        |unexplained| if sight.key.is_some() { Verdict::Stands { unexplained } } else { Verdict::Revoked };
    match (sight.holder, sight.key) {
        (_, Some(_)) if sight.key_is_banned => Verdict::Expel,
        (None, None) => Verdict::Agrees,
        (None, Some(_)) => stands(false),
        (Some(holder), Some(key)) if key.id() == holder.key.id() => {
            // Salt compares text, so the same key in another encoding locks its minion out.
            if holder.managed && !key.reads_the_same(&holder.key) { Verdict::Repair } else { Verdict::Agrees }
        }
        // Salt 3008 clears all of an id's files before it writes a pending one.
        (Some(_), None) if sight.raced_a_sign_in => Verdict::Repair,
        (Some(_), None) if !sight.has_file => Verdict::Revoked,
        (Some(holder), _) if sight.chosen || !holder.life.is_beating(sight.now) => stands(false),
        (Some(_), Some(_)) if sight.unwatched => stands(true),
        (Some(_), _) if sight.beats_since >= BEATS_TO_REPAIR => Verdict::Repair,
        (Some(_), _) => Verdict::Disputed,
    }
}

/// A key in `minions_pre`.
#[derive(Clone, Copy, Debug)]
pub struct Pending {
    pub is_banned: bool,
    pub id_is_held: bool,
    /// It is, or once was, this id's accepted key.
    pub is_known: bool,
    /// The enrolment table would reinstate it.
    pub may_return: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PendingVerdict {
    Leave,
    Expel,
    /// On Salt 3008 a pending file shadows the accepted one.
    Unshadow,
    Reinstate,
}

pub fn judge_pending(pending: Pending) -> PendingVerdict {
    match pending {
        Pending { is_banned: true, .. } => PendingVerdict::Expel,
        Pending { id_is_held: true, is_known: true, .. } => PendingVerdict::Unshadow,
        Pending { id_is_held: false, may_return: true, .. } => PendingVerdict::Reinstate,
        _ => PendingVerdict::Leave,
    }
}

pub const FEWEST_IN_A_WIPE: usize = 10;

/// Whether so many accepted keys went at once that a lost disk is likelier than a decision.
pub fn is_mass_disappearance(gone: usize, accepted: usize) -> bool {
    (gone >= FEWEST_IN_A_WIPE && gone * 2 > accepted) || (gone >= 2 && gone == accepted)
}
