//! Key text that has been checked, and so may reach `minions/`.

use std::ops::{Deref, RangeInclusive};
use std::path::Path;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::KeyId;

use crate::key_text::{MAX_PLAIN_BYTES, plain_key_in};
use crate::{Form, KeyText, pem};

/// The sizes of RSA key that can be enrolled.
pub const KEY_BITS: RangeInclusive<usize> = 2048..=8192;

/// Exactly one PEM block in ordinary lines, with one public key in it and nothing else.
///
/// Salt's loader, Salt's fingerprint and saltward all read the same key from it. No other text can be given an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlainKey(KeyText);

/// Text that can be read as one key at most: a plain key, or an odd file that an operator once accepted in Salt,
/// which goes back as it was. The key store writes nothing else into `minions/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnambiguousKey(KeyText);

impl PlainKey {
    /// Accepts a key of a kind and size that can be enrolled. [`Self::of`] accepts any.
    pub fn parse(text: &str) -> Result<Self> {
        let Some(spki) = plain_key_in(text) else {
            let fault = if text.len() > MAX_PLAIN_BYTES {
                "is longer than 4 KiB"
            } else {
                "is not one key in PEM form, with no blank line in it and no other text"
            };
            return Err(Kind::Refused.because("bad-key", format_args!("the public key {fault}")).next(
                "On the minion, delete minion.pub and run saltward-agent enroll, which writes it again.",
            ));
        };
        if pem::kind_of(&spki).is_none() {
            return Err(Kind::Refused
                .because("bad-key", "the public key is not an RSA, Ed25519 or ML-DSA key")
                .next("If Salt takes this kind of key, start the minion and approve its pending key."));
        }
        if let Some(bits) = pem::modulus_bits(&spki) {
            check_bits(bits)?;
        }
        Ok(Self(KeyText::stored(KeyId::of(&spki), text)))
    }

    /// Parses a key that a person or a script passes on, which may have been indented or spaced on its way.
    pub fn pasted(text: &str) -> Result<Self> {
        let next = "Give the machine's minion.pub.";
        if text.contains("PRIVATE KEY") {
            let cause = "that is a private key, which must stay on its machine";
            return Err(Kind::Usage.because("bad-key", cause).next(next));
        }
        // YAML and shells turn line breaks into spaces, and Salt compares text.
        let tidied = match pem::label_and_body(text.trim_start_matches('\u{feff}').trim()) {
            Some((label, body)) => {
                let lines: String = body.split_whitespace().flat_map(|line| [line, "\n"]).collect();
                format!("-----BEGIN {label}-----\n{lines}-----END {label}-----\n")
            }
            None => text.to_owned(),
        };
        Self::parse(&tidied).map_err(|failure| failure.next(next))
    }

    /// Reads a pasted key from a file that must exist, or from stdin for `-`.
    pub fn from_named_file(path: &Path) -> Result<Self> {
        let missing = || text::no_such_file(Kind::Usage, "bad-key", path);
        Self::pasted(&text::read_named(path)?.ok_or_else(missing)?)
    }

    /// `key`, if it is plain. It may be of any kind and size that Salt takes.
    pub fn of(key: &KeyText) -> Option<Self> {
        let spki = plain_key_in(key.as_str())?;
        Some(Self(KeyText::stored(KeyId::of(&spki), key.as_str())))
    }

    /// The key in the text of a key file, if that is plain. It too may be of any kind and size.
    pub fn from_text(text: &str) -> Option<Self> {
        Self::of(&KeyText::found(text)?)
    }
}

impl UnambiguousKey {
    /// For text that has had its id.
    pub fn of(key: &KeyText) -> Option<Self> {
        if key.form() == Form::Ambiguous { None } else { Some(Self(key.clone())) }
    }
}

impl Deref for PlainKey {
    type Target = KeyText;

    fn deref(&self) -> &KeyText {
        &self.0
    }
}

impl Deref for UnambiguousKey {
    type Target = KeyText;

    fn deref(&self) -> &KeyText {
        &self.0
    }
}

impl From<PlainKey> for KeyText {
    fn from(key: PlainKey) -> Self {
        key.0
    }
}

pub(crate) fn check_bits(bits: usize) -> Result<()> {
    if KEY_BITS.contains(&bits) {
        return Ok(());
    }
    Err(unfit(format!("the key has {bits} bits, and only RSA keys of 2048 to 8192 bits can be enrolled")))
}

fn unfit(message: String) -> Failure {
    Kind::Refused
        .because("bad-key", message)
        .next("Check keysize in the minion's config, move minion.pem away, and enrol again. If the old key is accepted, the new one needs a grant or an approval.")
}
