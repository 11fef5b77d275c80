//! What is wrong in Salt's key store just now. A restart finds it all again.

use std::collections::{BTreeMap, BTreeSet};

use saltward_base::Failure;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::KeyText;

#[derive(Clone, Debug, Default)]
pub struct Findings {
    /// The holder's key is not in its file, and it is too early to believe that.
    pub missing: BTreeSet<MinionId>,
    pub vanished: BTreeSet<MinionId>,
    /// What was written over the key of a live holder. `None` is a blank file.
    pub overwritten: BTreeMap<MinionId, Option<KeyText>>,
    /// Ids whose files cannot be read or written. They trouble no other id.
    pub faults: BTreeMap<MinionId, Failure>,
}

/// What is in the holder's accepted file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum File {
    Intact,
    /// With another key, or with nothing.
    Overwritten(Option<KeyId>),
    /// Gone with many others, and no operator has said yet whether that was meant.
    Vanished,
}

impl Findings {
    pub fn file(&self, id: &MinionId) -> File {
        match self.overwritten.get(id) {
            Some(key) => File::Overwritten(key.as_ref().map(KeyText::id)),
            None if self.vanished.contains(id) => File::Vanished,
            None => File::Intact,
        }
    }

    pub fn overwriting_key(&self, id: &MinionId) -> Option<KeyText> {
        self.overwritten.get(id)?.clone()
    }
}
