//! Which key Salt signs in with, when `minion.pem` holds more than that key.
//!
//! Salt's loader skips blocks of other kinds, such as a certificate. Which of several private keys it takes
//! depends on the text before them, and on the version of its library.

use saltward_base::Result;
use saltward_salt::{KeyPair, KeyText};

use crate::key_kind::UNKNOWN_KIND;

const BEGIN: &str = "-----BEGIN ";

/// Checking a private key is costly.
const MAX_BLOCKS: usize = 16;

pub struct PrivatePem<'a> {
    text: &'a str,
    /// From each private key's first line to the next block.
    keys: Vec<&'a str>,
}

impl<'a> PrivatePem<'a> {
    pub fn new(text: &'a str) -> Self {
        let is_private = |block: &&str| {
            block[BEGIN.len()..].split_once("-----").is_some_and(|(label, _)| label.ends_with("PRIVATE KEY"))
        };
        Self { text, keys: blocks(text).filter(is_private).collect() }
    }

    /// Whether every version of Salt takes the first private key, or none.
    pub fn is_clear(&self) -> bool {
        self.keys.len() <= 1 || self.text.starts_with(self.keys[0])
    }

    /// Where the pem leaves doubt, `public` decides: a minion that works has the key that it shows.
    pub fn key(&self, public: &str) -> Result<Option<KeyPair>> {
        if self.is_clear() {
            return self.keys.first().map_or(Ok(None), |block| KeyPair::from_pem(block));
        }
        let shown: Vec<_> = blocks(public).filter_map(KeyText::found).map(|key| key.id()).collect();
        let mut unknown_kind = None;
        for block in &self.keys {
            match KeyPair::from_pem(block) {
                Ok(Some(key)) if shown.contains(&key.id()) => return Ok(Some(key)),
                Err(failure) if failure.code == UNKNOWN_KIND => unknown_kind = Some(failure),
                _ => {}
            }
        }
        // The minion may well sign in with that one, so the file must not count as damaged.
        unknown_kind.map_or(Ok(None), Err)
    }

    pub fn is_loadable(&self) -> bool {
        self.is_clear() && self.keys.first().is_some_and(|block| KeyPair::is_loadable(block.as_bytes()))
    }
}

/// From each BEGIN to the next.
fn blocks(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(BEGIN).take(MAX_BLOCKS).map(|(start, _)| {
        let body = start + BEGIN.len();
        let end = text[body..].find(BEGIN).map_or(text.len(), |length| body + length);
        &text[start..end]
    })
}
