//! The file in `minions_rejected` by which a ban holds. Salt looks there before it considers autosign, and a key that
//! never becomes pending gives a reactor nothing to accept.
//!
//! It holds words and no key. That tells it from an operator's own rejection, and `salt-key` cannot accept it.

use crate::KeyText;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BanFile {
    /// It stays until the ban is lifted.
    OfId,
    /// It stays until another key has the id.
    OfKey,
}

impl BanFile {
    pub const ALL: [Self; 2] = [Self::OfId, Self::OfKey];

    /// Anyone can send the words as a key, and an operator may reject that. But Salt's own files are writable.
    pub(crate) const MODE: u32 = 0o444;

    /// Stores hold these words, so they never change.
    fn words(self) -> &'static str {
        match self {
            Self::OfId => "saltward has banned this id. See: saltward show ID\n",
            Self::OfKey => "saltward has banned a key of this id. See: saltward show ID\n",
        }
    }

    pub fn text(self) -> KeyText {
        KeyText::by_bytes(self.words())
    }

    pub fn of(text: &KeyText) -> Option<Self> {
        Self::ALL.into_iter().find(|file| file.words().trim() == text.as_str().trim())
    }
}
