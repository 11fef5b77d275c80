//! All that is not saltward: the outsiders at each master, the machines' keys, and what operators have decided.
//!
//! It looks at the accepted files at every failpoint, so a key that is let in for a moment is seen too.

use std::collections::{HashMap, HashSet};

use saltward_proto::MinionId;
use saltward_salt::Folder::{Accepted, Denied, Pending, Rejected};
use saltward_salt::KeyText;

use super::super::world::{id, key};
use super::outsiders::{Outsiders, is_same_to_salt};
use super::steps::{Act, IDS, KEYS_EACH, Machine};
use super::stranger::{Stranger, Text};

/// A decision about an id that has been reported as done, and that nobody has tried to lift.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    BanId,
    BanKey(KeyText),
    Decline(KeyText),
}

impl Decision {
    fn bars(&self, text: &str) -> bool {
        match self {
            Self::BanId => true,
            Self::BanKey(key) | Self::Decline(key) => is_same_to_salt(key.as_str(), text),
        }
    }

    pub fn is_ban(&self) -> bool {
        !matches!(self, Self::Decline(_))
    }
}

pub struct Site {
    pub ids: Vec<MinionId>,
    pub stores: Vec<Outsiders>,
    pub stranger: Stranger,
    /// The ids under which the stranger has shown a single key. A glob that took it would be his authority.
    pub suspect_ids: HashSet<MinionId>,
    pub decisions: Vec<(MinionId, Decision)>,
    /// The stores and ids at which Salt itself must turn a banned key away.
    pub closed: HashSet<(usize, MinionId)>,
    /// What kinds of thing have happened.
    pub seen: HashSet<String>,
    /// Those of each id's machines, and then those that were made on the way.
    honest_keys: Vec<KeyText>,
    /// What each store's accepted files held at the last look.
    accepted: HashMap<(usize, MinionId), String>,
}

impl Site {
    pub fn new(stores: Vec<Outsiders>) -> Self {
        Self {
            ids: (0..IDS).map(|index| id(&format!("web{index}"))).collect(),
            stores,
            stranger: Stranger { key: key(1_000_000) },
            suspect_ids: HashSet::new(),
            decisions: Vec::new(),
            closed: HashSet::new(),
            seen: HashSet::new(),
            honest_keys: (0..IDS * KEYS_EACH).map(key).collect(),
            accepted: HashMap::new(),
        }
    }

    /// The masters of a cluster have one store, and others have one each.
    pub fn store_of(&self, master: usize) -> usize {
        master % self.stores.len()
    }

    pub fn key_of(&self, machine: Machine) -> KeyText {
        self.honest_keys[machine.id * KEYS_EACH + machine.key].clone()
    }

    pub fn honest_key(&self, text: &str) -> Option<&KeyText> {
        self.honest_keys.iter().find(|key| is_same_to_salt(key.as_str(), text))
    }

    fn new_key(&mut self) -> KeyText {
        let new = key(self.honest_keys.len());
        self.honest_keys.push(new.clone());
        new
    }

    pub fn decisions_against<'a>(&'a self, id: &MinionId, text: &str) -> Vec<&'a Decision> {
        let own = self.decisions.iter().filter(|(other, _)| other == id);
        own.map(|(_, decision)| decision).filter(|decision| decision.bars(text)).collect()
    }

    pub fn act(&mut self, master: usize, machine: Machine, act: Act) {
        let store = self.store_of(master);
        let id = &self.ids[machine.id].clone();
        let key = self.key_of(machine);
        let was_rejected = self.stores[store].read(Rejected, id).is_some();
        match act {
            Act::SaltCloud { places } => {
                let new = self.new_key();
                self.stores[store].create_machine(id, new.as_str(), places);
            }
            Act::SaltKeyDelete => self.stores[store].delete_key(id),
            Act::SaltKeyAccept { is_3008 } => {
                let is_honest = |&folder: &_| {
                    self.stores[store].read(folder, id).is_some_and(|text| self.honest_key(&text).is_some())
                };
                if let Some(from) = [Pending, Denied].into_iter().find(is_honest) {
                    self.stores[store].move_key(id, from, Accepted, is_3008);
                }
            }
            Act::SaltKeyReject { is_3008 } => {
                let exists = |&folder: &_| self.stores[store].read(folder, id).is_some();
                if let Some(from) = [Pending, Accepted].into_iter().find(exists) {
                    self.stores[store].move_key(id, from, Rejected, is_3008);
                }
            }
            Act::RemoveFile => self.stores[store].remove(Accepted, id),
            Act::SignIn { autosign } => self.stores[store].sign_in(id, key.as_str(), autosign),
            Act::LateSignIn { is_new, autosign } => {
                let key = if is_new { self.new_key() } else { key };
                self.stores[store].finish_sign_in(id, key.as_str(), autosign);
            }
            Act::Stranger { text, is_of_next_id, is_late } => {
                let owner = (machine.id + usize::from(is_of_next_id)) % IDS;
                let text = self.stranger.write(text, &self.key_of(Machine { id: owner, ..machine }));
                if is_late {
                    self.stores[store].finish_sign_in(id, &text, false);
                } else {
                    self.stores[store].sign_in(id, &text, false);
                }
            }
        }
        self.suspect(machine, act);
        if was_rejected && self.stores[store].read(Rejected, id).is_none() {
            self.closed.remove(&(store, id.clone()));
        }
        self.look();
    }

    pub fn suspect(&mut self, machine: Machine, act: Act) {
        if let Act::Stranger { text: Text::Own(_) | Text::Known(_), .. } = act {
            self.suspect_ids.insert(self.ids[machine.id].clone());
        }
    }

    /// Judges each accepted file that has changed since the last look, and checks that each ban is enforced.
    pub fn look(&mut self) {
        for store in 0..self.stores.len() {
            for id in self.ids.clone() {
                let text = self.stores[store].read(Accepted, &id).unwrap_or_default();
                let before = self.accepted.insert((store, id.clone()), text.clone());
                if !text.is_empty() && before.as_ref() != Some(&text) {
                    self.judge_accepted(store, &id, &text);
                }
                if self.closed.contains(&(store, id.clone())) {
                    assert!(
                        self.stores[store].read(Rejected, &id).is_some(),
                        "the banned {id} is open to autosign"
                    );
                    self.note("closed to autosign");
                }
            }
        }
    }

    fn judge_accepted(&mut self, store: usize, id: &MinionId, text: &str) {
        assert!(!self.stranger.is_in(text), "the stranger's key is accepted as {id}");
        assert!(self.honest_key(text).is_some(), "{id} has text that no honest machine sends: {text:.500}");
        // saltward may also have moved an outsider's file aside, and put it back.
        if self.stores[store].placed.get(id).is_some_and(|placed| placed == text) {
            // To accept a key in Salt is a newer decision than to decline it.
            self.decisions.retain(|(other, it)| other != id || it.is_ban() || !it.bars(text));
        } else {
            let against = self.decisions_against(id, text);
            assert!(against.is_empty(), "saltward has accepted {id} in spite of a ban or a decline");
        }
        if self.decisions_against(id, text).is_empty() {
            self.closed.retain(|(_, other)| other != id);
        }
    }

    pub fn note(&mut self, what: &str) {
        self.seen.insert(what.to_owned());
    }
}
