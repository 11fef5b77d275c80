//! All the servers and their masters, as agents are told of them.

use saltward_proto::{Contact, KeyId};

use crate::model::{Presence, Seq};

#[derive(Clone, Debug, Default)]
pub struct Deployment {
    pub contact: Contact,
    /// Heartbeat replies name it, so that agents notice a new one. The registry has it. It is `None` while the masters
    /// have different keys, or agents would install one and the other by turns.
    pub master_key: Option<KeyId>,
    /// What this server's master used when that was last known.
    pub last_known_key: Option<KeyId>,
    pub key_change: Option<KeyChange>,
    pub others: Vec<Presence>,
}

/// The last change of the master's key.
#[derive(Clone, Copy, Debug)]
pub struct KeyChange {
    pub seq: Seq,
    pub former: KeyId,
    /// No agent gets its turn.
    pub is_held: bool,
}

impl Deployment {
    /// The key of each of the other masters, where that has one.
    pub fn other_master_keys(&self) -> impl Iterator<Item = Option<KeyId>> {
        self.others.iter().map(|other| other.master_key)
    }

    /// This server's own address comes first, so that an agent stays where it is answered.
    pub fn of(own: &Presence, others: Vec<Presence>) -> Self {
        let mut contact = Contact::default();
        for presence in [own].into_iter().chain(&others) {
            add_new(&mut contact.servers, &presence.addresses);
            add_new(&mut contact.pins, &presence.pins);
        }
        let master_keys_differ =
            others.iter().any(|other| other.master_key.is_some() && other.master_key != own.master_key);
        Self {
            contact,
            master_key: if master_keys_differ { None } else { own.master_key },
            last_known_key: own.master_key,
            key_change: None,
            others,
        }
    }
}

fn add_new<T: Clone + PartialEq>(known: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}
