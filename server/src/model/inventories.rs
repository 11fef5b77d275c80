//! What platforms say of their machines.

use std::sync::Arc;

use jiff::Timestamp;
use saltward_proto::inventory::InventoryName;
use saltward_proto::{IdGlob, MinionId, PoolName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Access, ListenTime, Seq};

/// Of two words on one machine, the earlier here is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlatformState {
    Running,
    Stopped,
    Gone,
}

/// The keys that a reporter may speak of. `None` is any.
#[derive(Clone, Debug, Default)]
pub struct Remit {
    pub glob: Option<IdGlob>,
    pub pool: Option<PoolName>,
}

impl Remit {
    pub fn of(operator: &Access) -> Self {
        Self { glob: operator.reach.glob().cloned(), pool: None }
    }

    pub fn has(&self, id: &MinionId, pool: &PoolName) -> bool {
        self.pool.as_ref().is_none_or(|own| own == pool)
            && self.glob.as_ref().is_none_or(|glob| glob.matches(id))
    }

    pub fn covers(&self, other: &Self) -> bool {
        let covers =
            |own: &IdGlob| own.is_everything() || other.glob.as_ref().is_some_and(|glob| own.covers(glob));
        (self.pool.is_none() || self.pool == other.pool) && self.glob.as_ref().is_none_or(covers)
    }
}

/// A series of reports under one name.
#[derive(Clone, Debug)]
pub struct Inventory {
    pub name: InventoryName,
    /// Tells it from an earlier one of that name, which was forgotten.
    pub serial: Seq,
    pub remit: Remit,
    /// That of its first good report.
    pub scope: Option<String>,
    pub freshness: Freshness,
    /// When its last good report came, and the time that this gave itself.
    pub reported: Option<Timestamp>,
    pub own_time: Option<Timestamp>,
    /// How many machines that report had which were not gone.
    pub listed: u64,
    /// Why the last report proves nothing.
    pub fault: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Freshness {
    /// Its last report, good or bad.
    pub heard_at: ListenTime,
    /// Its last good one.
    pub believed_at: Option<ListenTime>,
}

/// One inventory's word on one incarnation. The registry stores it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub serial: Seq,
    pub inventory: InventoryName,
    /// The platform's id of it.
    pub machine: String,
    pub state: PlatformState,
    /// When that state was first reported, by both clocks.
    pub since: Timestamp,
    pub since_listened: ListenTime,
    /// When it was first absent, if it is now.
    pub missing_since: Option<ListenTime>,
    /// It was gone, and its key has come back since.
    pub is_disproved: bool,
}

/// Most members of a roster have none, and then this is one empty word of memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sightings(pub Option<Arc<Vec<Sighting>>>);

impl Sightings {
    pub fn iter(&self) -> impl Iterator<Item = &Sighting> + Clone {
        self.0.iter().flat_map(|all| all.iter())
    }

    pub fn by(&self, inventory: Seq) -> Option<&Sighting> {
        self.iter().find(|it| it.serial == inventory)
    }
}

impl FromIterator<Sighting> for Sightings {
    fn from_iter<I: IntoIterator<Item = Sighting>>(all: I) -> Self {
        Self(Some(Vec::from_iter(all)).filter(|all| !all.is_empty()).map(Arc::new))
    }
}
