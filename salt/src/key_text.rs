//! A public key as Salt handles it: text.
//!
//! Anyone who reaches the master chooses every byte of a pending or denied file. Salt's loader takes the first block
//! that it can parse, and its fingerprint leaves out the first and the last line, so one text can be two keys. Only
//! text that leaves no room for that, a [`PlainKey`](crate::PlainKey), has authority.

use std::sync::Arc;

use saltward_base::text;
use saltward_proto::KeyId;

use crate::{KeyKind, pem};

/// The most bytes that are read from a key file. Salt reads on, so a file of this size may hide anything.
pub(crate) const MAX_FILE_BYTES: usize = 16 * 1024;

/// The most bytes of a plain key. The largest kind, ML-DSA-87, takes 3,652 with CRLF.
pub const MAX_PLAIN_BYTES: usize = 4096;

/// An RSA key that Salt can encrypt its AES key to takes more digits of base64 than this. An Ed25519 key takes fewer,
/// but no release of Salt that loads one looks outside PEM blocks.
const FEWEST_KEY_DIGITS: usize = 150;

/// How much is kept of a stranger's text that is longer than any plain key.
const EXCERPT_CHARS: usize = 80;

/// The contents of a key file, with an identity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyText {
    id: KeyId,
    text: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Exactly one PEM block in ordinary lines, with one public key in it.
    Plain,
    /// Anything else that holds at most one key, such as a key under a comment.
    Odd,
    /// It could be read as two different keys.
    Ambiguous,
}

impl KeyText {
    /// Text that a machine has shown to the master. Unless it is a plain key it is known by its bytes, and of a
    /// long one only the start is kept. `None` if it is blank.
    pub fn shown(text: &str) -> Option<Self> {
        if let Some(spki) = plain_key_in(text) {
            return Some(Self::stored(KeyId::of(&spki), text));
        }
        if is_blank(text) {
            return None;
        }
        let whole = Self::by_bytes(text);
        if text.len() <= MAX_PLAIN_BYTES {
            return Some(whole);
        }
        // The prefix keeps the excerpt from being a plain key, and the identity keeps two excerpts apart.
        let excerpt = format!("malformed {:.16}: {}", whole.id, text::excerpt(text.trim(), EXCERPT_CHARS));
        Some(Self::stored(whole.id, &excerpt))
    }

    /// Text that is in use: an accepted file, or one on the minion's own disk. Odd text around one key is that key,
    /// since Salt can load no other from it. Any other text is known by its bytes, and keeps its id taken.
    /// `None` if it is blank.
    pub fn found(text: &str) -> Option<Self> {
        match plain_key_in(text).or_else(|| only_key_in(text)) {
            Some(spki) => Some(Self::stored(KeyId::of(&spki), text)),
            None if is_blank(text) => None,
            None => Some(Self::by_bytes(text)),
        }
    }

    pub(crate) fn by_bytes(text: &str) -> Self {
        Self::stored(KeyId::of(format!("not a key: {}", text.trim()).as_bytes()), text)
    }

    /// A key whose identity was worked out before.
    pub fn stored(id: KeyId, text: &str) -> Self {
        Self { id, text: text.into() }
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The identity that this text has when its minion shows it, and it becomes pending or denied.
    pub fn id_when_shown(&self) -> KeyId {
        Self::shown(&self.text).map_or(self.id, |shown| shown.id)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn form(&self) -> Form {
        if self.is_plain() {
            Form::Plain
        } else if is_ambiguous(&self.text) {
            Form::Ambiguous
        } else {
            Form::Odd
        }
    }

    pub fn is_plain(&self) -> bool {
        plain_key_in(&self.text).is_some()
    }

    /// Whether there is a public key of any kind somewhere in it, which tells an odd file from a damaged one.
    pub fn has_key(&self) -> bool {
        blocks(&self.text).any(|spki| spki.is_some())
    }

    /// The kind of the first key in it. `None` if it has no key, or one of a kind that saltward does not know.
    pub fn kind(&self) -> Option<KeyKind> {
        pem::kind_of(&blocks(&self.text).flatten().next()?)
    }

    /// Whether a Salt that knows its kind can load a key from it. saltward finds keys in some texts that Salt cannot load.
    pub fn is_loadable(&self) -> bool {
        pem::first_block(&self.text).is_some_and(|block| !pem::has_blank_line(block)) && self.has_key()
    }

    /// Whether Salt takes the two for the same. One key in another encoding or line width is not.
    pub fn reads_the_same(&self, other: &Self) -> bool {
        self.text.trim().lines().eq(other.text.trim().lines())
    }
}

/// The SPKI of the key, if `text` is a plain key.
pub(crate) fn plain_key_in(text: &str) -> Option<Vec<u8>> {
    if text.len() > MAX_PLAIN_BYTES {
        return None;
    }
    let block = text.trim_matches([' ', '\t', '\r', '\n']);
    let (_, body) = pem::label_and_body(block)?;
    let lines = body.strip_prefix("\r\n").or_else(|| body.strip_prefix('\n'))?;
    let is_ordinary = |line: &str| !line.is_empty() && !line.bytes().any(|byte| byte.is_ascii_whitespace());
    if !lines.ends_with('\n') || !lines.lines().all(is_ordinary) {
        return None;
    }
    pem::public_key_in(block)
}

/// The lines that Salt's fingerprint covers: all that are not blank, but for the first and the last.
pub(crate) fn fingerprinted_lines(text: &str) -> String {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let middle = lines.get(1..lines.len().saturating_sub(1)).unwrap_or_default();
    middle.iter().flat_map(|line| [line, "\n"]).collect()
}

/// The text from each BEGIN line to its END line, or else to the next BEGIN line.
fn block_texts(text: &str) -> impl Iterator<Item = &str> {
    let starts: Vec<usize> = text.match_indices(pem::BEGIN).map(|(start, _)| start).collect();
    (0..starts.len()).map(move |place| {
        let end = starts.get(place + 1).copied().unwrap_or(text.len());
        let stretch = &text[starts[place]..end];
        pem::first_block(stretch).unwrap_or(stretch)
    })
}

/// For each block, the SPKI of its key, if saltward can read one.
fn blocks(text: &str) -> impl Iterator<Item = Option<Vec<u8>>> {
    block_texts(text).map(pem::public_key_in)
}

/// Older releases of Salt also load OpenSSH's form, and their decoders skip whatever is not a digit of base64.
fn has_room_for_a_key_outside_blocks(text: &str) -> bool {
    let digits =
        |text: &str| text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).count();
    digits(text) - block_texts(text).map(digits).sum::<usize>() >= FEWEST_KEY_DIGITS
}

/// What saltward cannot read counts as another key, since some version of Salt's loader may read it.
fn is_ambiguous(text: &str) -> bool {
    if text.len() >= MAX_FILE_BYTES {
        return true;
    }
    let by_fingerprint = pem::public_key_in_base64(&fingerprinted_lines(text));
    let mut readings: Vec<_> = blocks(text).chain(by_fingerprint.map(Some)).collect();
    if has_room_for_a_key_outside_blocks(text) {
        readings.push(None);
    }
    let mut readings = readings.into_iter();
    let Some(first) = readings.next() else { return false };
    readings.any(|other| other.is_none() || other != first)
}

fn only_key_in(text: &str) -> Option<Vec<u8>> {
    if is_ambiguous(text) { None } else { blocks(text).next()? }
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty() && text.len() < MAX_FILE_BYTES
}

#[cfg(test)]
mod tests;
