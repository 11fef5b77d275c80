//! What an inventory's reports prove. A platform can be wrong, so all doubt favours the key.

use std::collections::HashMap;
use std::time::Duration;

use saltward_proto::MinionId;

use crate::model::PlatformState::{Gone, Stopped};
use crate::model::{
    Freshness, Inventory, Listed, ListenTime, Listing, Now, Origin, Seq, Sighting, Sightings,
};

/// How many inventories' words one incarnation keeps. A guest that migrates collects one for each host.
const MOST_SIGHTINGS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub confirm_gone_after: Duration,
    pub stale_after: Duration,
}

/// Why a well-formed report proves nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    OtherScope,
    SuddenlyEmpty,
    OlderThanLast,
    TooOld,
}

pub fn doubt(inventory: &Inventory, listing: &Listing, limits: Limits, now: Now) -> Option<Doubt> {
    // A clock that was ahead must not outrank every later report.
    let last = inventory.own_time.min(inventory.reported);
    match listing.time {
        _ if inventory.scope.as_ref().is_some_and(|scope| *scope != listing.scope) => Some(Doubt::OtherScope),
        _ if listing.machines().len() == 0 && inventory.listed > 0 && !listing.is_partial => {
            Some(Doubt::SuddenlyEmpty)
        }
        Some(time) if Some(time) < last => Some(Doubt::OlderThanLast),
        Some(time) if now.age_of(time) > limits.stale_after => Some(Doubt::TooOld),
        _ => None,
    }
}

/// A report that is believed.
#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    pub inventory: &'a Inventory,
    pub listing: &'a Listing,
    pub limits: Limits,
    pub now: Now,
}

impl Report<'_> {
    /// The entry for the machine behind an incarnation: by its proof, or else by its name.
    pub fn entry_for(&self, id: &MinionId, origin: &Origin) -> Option<&Listed> {
        let proven = origin.proof.as_ref().map(|proof| proof.machine.as_str());
        let known = origin.sightings.by(self.inventory.serial).map(|it| it.machine.as_str());
        let exact = proven.and_then(|machine| self.listing.with_id(machine));
        if exact.is_some() || (known.is_some() && known == proven) {
            return exact;
        }
        // A platform lists a destroyed machine for a while, under the name that its successor has.
        let is_own = |it: &&Listed| it.state != Gone || known.or(proven).is_none_or(|own| own == it.id);
        // One that has been renamed still exists.
        self.listing.named(id.as_str()).filter(is_own).or_else(|| self.listing.with_id(known?))
    }

    /// What the inventory says of an incarnation from now on.
    pub fn sighting(&self, old: Option<&Sighting>, entry: Option<&Listed>) -> Option<Sighting> {
        let new = |machine: &String, state| Sighting {
            serial: self.inventory.serial,
            inventory: self.inventory.name.clone(),
            machine: machine.clone(),
            state,
            since: self.now.wall,
            since_listened: self.now.listened,
            missing_since: None,
            is_disproved: false,
        };
        // The same report, sent again later, is no second one, even if its clock was ahead.
        let is_repeat = self.listing.time.is_some() && self.listing.time == self.inventory.own_time;
        let made = self.listing.time.map_or(self.now, |time| self.now.before(self.now.age_of(time))).listened;
        Some(match (old, entry) {
            (Some(old), Some(entry)) if (old.state, &old.machine) == (entry.state, &entry.id) => {
                Sighting { missing_since: None, ..old.clone() }
            }
            (_, Some(entry)) => new(&entry.id, entry.state),
            (None, None) => return None,
            (Some(old), None) if old.state == Gone || self.listing.is_partial || is_repeat => old.clone(),
            (Some(old), None) => match old.missing_since {
                Some(since) if made - since >= self.limits.confirm_gone_after => new(&old.machine, Gone),
                since => Sighting { missing_since: since.or(Some(made)), ..old.clone() },
            },
        })
    }
}

/// `all` with another word of one inventory. Those that say least for the machine make room.
pub fn with_sighting(all: &Sightings, inventory: Seq, new: Option<Sighting>) -> Sightings {
    let mut all: Vec<_> =
        new.into_iter().chain(all.iter().filter(|it| it.serial != inventory).cloned()).collect();
    all.sort_by_key(|it| (it.state == Gone, std::cmp::Reverse((it.since_listened, it.serial))));
    all.into_iter().take(MOST_SIGHTINGS).collect()
}

/// For a key that has come back. Its machine is gone again only after some report has had it.
pub fn disproved(all: &Sightings) -> Sightings {
    all.iter().map(|it| Sighting { is_disproved: it.state == Gone, ..it.clone() }).collect()
}

/// What inventories say that bears on a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    Stopped,
    Gone {
        /// How long it must have been silent: no time at all, unless it has shown life since it was gone.
        silence: Duration,
    },
}

/// The inventories that there are, at one moment.
#[derive(Clone, Debug)]
pub struct Inventories {
    pub known: HashMap<Seq, Freshness>,
    pub limits: Limits,
    pub now: ListenTime,
}

impl Inventories {
    /// `seen_at` is the machine's last sign of life.
    pub fn word(&self, sightings: &Sightings, seen_at: ListenTime) -> Option<Word> {
        let all = sightings.iter().filter_map(|it| Some((it, self.known.get(&it.serial)?)));
        // While reports come that prove nothing, an operator is told, and no key goes for that.
        if all.clone().any(|(it, inventory)| it.state == Stopped && self.is_recent(inventory.heard_at)) {
            return Some(Word::Stopped);
        }
        // A guest that has moved is gone from one host's list, so every other must agree, even if it is stale.
        let is_agreed = all.clone().all(|(it, _)| it.state == Gone && !it.is_disproved);
        let since = all.filter(|(it, _)| !self.is_stale(it)).map(|(it, _)| it.since_listened).max();
        let silence = |since| if seen_at > since { self.limits.confirm_gone_after } else { Duration::ZERO };
        since.filter(|_| is_agreed).map(|since| Word::Gone { silence: silence(since) })
    }

    /// The one to show.
    pub fn foremost<'a>(&self, sightings: &'a Sightings) -> Option<&'a Sighting> {
        let known = sightings.iter().filter(|it| self.known.contains_key(&it.serial));
        known.min_by_key(|it| (it.state == Gone, self.is_stale(it), it.missing_since.is_some(), it.state))
    }

    pub fn is_stale(&self, sighting: &Sighting) -> bool {
        !self.known.get(&sighting.serial).and_then(|it| it.believed_at).is_some_and(|at| self.is_recent(at))
    }

    pub fn is_recent(&self, time: ListenTime) -> bool {
        self.now - time < self.limits.stale_after
    }
}

#[cfg(test)]
mod tests;
