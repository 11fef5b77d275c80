//! For the random histories: what a platform and a TPM have really said of one id, and what that can allow.

use std::collections::HashSet;

use saltward_proto::{KeyId, MinionId};
use serde_json::{Value, json};

use crate::model::{Attested, PlatformState, Proven};

/// The least silence that ever counts, in seconds.
pub const TWO_HEARTBEATS: u64 = 2;

#[derive(Default)]
pub struct Platform {
    /// The chips that may be bound to the id.
    pub tpms: HashSet<usize>,
    /// The machine that has proved to have the id, and those that an operator has removed.
    pub machine: Option<usize>,
    pub removed_machines: HashSet<usize>,
    /// What the inventory lists, true or not.
    listed: Option<PlatformState>,
    /// It has called the present holder stopped, and said nothing else since.
    pub is_stopped: bool,
    may_be_gone: bool,
    pub has_shut_down: bool,
    pub boots: u64,
}

pub fn proof(id: &MinionId, machine: usize) -> Proven {
    let attested = Attested { rule: "web".into(), machine: format!("{id}-{machine}") };
    Proven { attested: attested.into(), pool: "web".parse().unwrap() }
}

pub fn tpm(id: &MinionId, chip: usize) -> KeyId {
    KeyId::of(format!("{id} {chip}").as_bytes())
}

impl Platform {
    pub fn list_as(&mut self, state: Option<PlatformState>) {
        self.listed = state;
    }

    /// Its entry in a report that is sent now.
    pub fn report(&mut self, id: &MinionId, has_key: bool) -> Option<Value> {
        // One of the id's two machines is matched by its proof, and the other by name.
        self.is_stopped = has_key && self.listed == Some(PlatformState::Stopped);
        self.may_be_gone =
            self.listed.is_none_or(|state| state == PlatformState::Gone) || (self.may_be_gone && !has_key);
        self.listed.map(|state| json!({ "id": proof(id, 0).attested.machine, "name": id, "state": state }))
    }

    /// How long the holder must have been silent, where the pool's timer says `usual`.
    pub fn limit(&self, usual: u64) -> u64 {
        if self.may_be_gone { usual.min(TWO_HEARTBEATS) } else { usual }
    }

    pub fn remove(&mut self) {
        self.tpms.clear();
        self.removed_machines.extend(self.machine.take());
    }
}
