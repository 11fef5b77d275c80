//! A public key as Salt handles it: text.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use rsa::pkcs1::DecodeRsaPublicKey;
use rsa::pkcs8::der::Decode;
use rsa::pkcs8::{EncodePublicKey, SubjectPublicKeyInfoRef};
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::KeyId;

/// The sizes of RSA key that can be enrolled.
pub const KEY_BITS: RangeInclusive<usize> = 2048..=8192;

/// The most bytes read from a key file. Anyone who can reach the master chooses what a pending one holds.
pub(crate) const MOST_KEY_BYTES: usize = 16 * 1024;

/// The contents of a key file, with the identity of the key in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyText {
    id: KeyId,
    text: Arc<str>,
}

impl KeyText {
    /// Accepts exactly one RSA public key of an allowed size, and nothing around it.
    pub fn parse(text: &str) -> Result<Self> {
        let spki =
            spki_in(text).ok_or_else(|| bad_key("the public key is not one RSA key in PEM form".into()))?;
        check_bits(modulus_bits(&spki).ok_or_else(|| bad_key("the public key is not an RSA key".into()))?)?;
        Ok(Self { id: KeyId::of(&spki), text: text.into() })
    }

    /// The same for a key that a person or a script passes on, which may have been indented or spaced on its way.
    pub fn pasted(text: &str) -> Result<Self> {
        let next = "Give the machine's minion.pub.";
        if text.contains("PRIVATE KEY") {
            let cause = "that is a private key, which must stay on its machine";
            return Err(Kind::Usage.because("bad-key", cause).next(next));
        }
        // YAML and shells turn line breaks into spaces, and Salt compares text.
        let key = Self::parse(
            &match Vec::from_iter(text.trim_start_matches('\u{feff}').trim().split("-----"))[..] {
                ["", begin, body, end, ""] => {
                    let body = String::from_iter(body.split_whitespace().flat_map(|line| [line, "\n"]));
                    format!("-----{begin}-----\n{body}-----{end}-----\n")
                }
                _ => text.to_owned(),
            },
        );
        key.and_then(|key| key.check_usable().map(|()| key)).map_err(|failure| failure.next(next))
    }

    /// The same from a file that must exist, or from stdin for `-`.
    pub fn from_named_file(path: &Path) -> Result<Self> {
        let missing = || text::no_such_file(Kind::Usage, "bad-key", path);
        Self::pasted(&text::read_named(path)?.ok_or_else(missing)?)
    }

    /// Whatever a file in Salt's store holds. Only a blank file holds no key: Salt may make sense
    /// of text that saltward cannot, so such text gets an identity of its own and keeps its id taken.
    pub fn found(text: &str) -> Option<Self> {
        let id = match first_block(text).and_then(spki_in) {
            Some(spki) => KeyId::of(&spki),
            None if text.trim().is_empty() => return None,
            None => KeyId::of(format!("not a key: {}", text.trim()).as_bytes()),
        };
        Some(Self { id, text: text.into() })
    }

    /// A key whose identity was worked out before.
    pub fn stored(id: KeyId, text: &str) -> Self {
        Self { id, text: text.into() }
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_well_formed(&self) -> bool {
        first_block(&self.text).and_then(spki_in).is_some_and(|spki| modulus_bits(&spki).is_some())
    }

    /// Whether Salt can load the key. saltward finds keys in some texts that Salt cannot load.
    pub fn is_loadable(&self) -> bool {
        first_block(&self.text).is_some_and(|block| !has_blank_line(block)) && self.is_well_formed()
    }

    /// Refuses text with which no minion could sign in, or that would not be read back whole from a file.
    pub fn check_usable(&self) -> Result<()> {
        let fault = if self.text.len() > MOST_KEY_BYTES {
            "is longer than 16 KiB"
        } else if !self.is_loadable() {
            "has a blank line in it or is damaged, so Salt cannot load it"
        } else {
            return Ok(());
        };
        Err(Kind::Refused
            .because("bad-key", format_args!("the public key {fault}"))
            .next("On the minion, delete minion.pub and run saltward-agent enroll, which writes it again."))
    }

    /// Whether Salt takes the two for the same. One key in another encoding or line width is not.
    pub fn reads_the_same(&self, other: &Self) -> bool {
        self.text.trim().lines().eq(other.text.trim().lines())
    }
}

pub(crate) fn check_bits(bits: usize) -> Result<()> {
    if KEY_BITS.contains(&bits) {
        return Ok(());
    }
    Err(bad_key(format!("the key has {bits} bits, and only RSA keys of 2048 to 8192 bits can be enrolled")))
}

fn bad_key(message: String) -> Failure {
    Kind::Refused
        .because("bad-key", message)
        .next("Check keysize in the minion's config, move minion.pem away, and enrol again. If the old key is accepted, the new one needs a grant or an approval.")
}

/// Salt's parser skips text around the first PEM block, such as the attributes that OpenSSL exports.
pub(crate) fn first_block(text: &str) -> Option<&str> {
    let block = &text[text.find("-----BEGIN ")?..];
    let label = block.find("-----END ")? + "-----END ".len();
    block.get(..label + block[label..].find("-----")? + "-----".len())
}

/// Salt's parser takes what comes before a blank line for headers, so one may only follow the first line.
pub(crate) fn has_blank_line(block: &str) -> bool {
    let lines = block.replace("\r\n", "\n");
    lines.split(['\n', '\r', '\x0c']).skip(1).skip_while(|line| line.is_empty()).any(str::is_empty)
}

/// The label and bytes of the one PEM block that is all of `text`, at any line width.
pub(crate) fn pem_block(text: &str) -> Option<(&str, Vec<u8>)> {
    let (label, rest) = text.trim().strip_prefix("-----BEGIN ")?.split_once("-----")?;
    let body = rest.strip_suffix("-----")?.strip_suffix(label)?.strip_suffix("-----END ")?;
    let base64: Vec<u8> = body.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    Some((label, BASE64.decode(base64).ok()?))
}

fn spki_in(text: &str) -> Option<Vec<u8>> {
    match pem_block(text)? {
        ("PUBLIC KEY", der) => Some(der),
        ("RSA PUBLIC KEY", der) => {
            Some(rsa::PublicKey::from_pkcs1_der(&der).ok()?.to_public_key_der().ok()?.into_vec())
        }
        _ => None,
    }
}

/// Reads only the structure, which is quick, and works for sizes that the RSA library refuses.
fn modulus_bits(spki: &[u8]) -> Option<usize> {
    let spki = SubjectPublicKeyInfoRef::from_der(spki).ok()?;
    spki.algorithm.assert_algorithm_oid(rsa::pkcs1::ALGORITHM_OID).ok()?;
    let key = rsa::pkcs1::RsaPublicKeyRef::from_der(spki.subject_public_key.as_bytes()?).ok()?;
    let modulus = key.modulus.as_bytes();
    Some(modulus.len() * 8 - modulus.first()?.leading_zeros() as usize)
}

#[cfg(test)]
mod tests {
    use rsa::pkcs1::EncodeRsaPublicKey;
    use rsa::pkcs8::{DecodePublicKey, LineEnding};

    use super::*;

    const KEY: &str = include_str!("../testdata/minion.pub");

    #[test]
    fn line_ends_make_no_other_key() {
        let key = KeyText::parse(KEY).unwrap();
        for text in [KEY.replace('\n', "\r\n"), KEY.trim().into(), format!("\n{KEY}\n")] {
            let other = KeyText::parse(&text).unwrap();
            assert!(other.id() == key.id() && other.reads_the_same(&key));
        }
    }

    #[test]
    fn another_encoding_is_the_same_key_but_not_to_salt() {
        let key = KeyText::parse(KEY).unwrap();
        let pkcs1 = rsa::PublicKey::from_public_key_pem(KEY).unwrap().to_pkcs1_pem(LineEnding::LF).unwrap();
        for text in [pkcs1, KEY.replacen("d+\n", "d+", 1)] {
            let other = KeyText::parse(&text).unwrap();
            assert!(other.id() == key.id() && !other.reads_the_same(&key));
        }
    }

    #[test]
    fn a_key_with_other_text_around_it_is_refused() {
        for text in
            [KEY.repeat(2), format!("x\n{KEY}"), format!("{KEY}x"), KEY.replace("KQID", ""), String::new()]
        {
            assert_eq!(KeyText::parse(&text).unwrap_err().code, "bad-key");
        }
    }

    #[test]
    fn a_key_that_salt_finds_among_other_text_is_that_key() {
        for text in [KEY.repeat(2), format!("\u{feff}{KEY}"), format!("# web1\n{KEY}x")] {
            assert_eq!(KeyText::found(&text).unwrap().id(), KeyText::parse(KEY).unwrap().id());
        }
    }

    #[test]
    fn a_key_is_usable_up_to_the_size_that_is_read_back() {
        let padded = |size: usize| KeyText::parse(&format!("{KEY:>size$}")).unwrap().check_usable();
        assert!(padded(MOST_KEY_BYTES).is_ok() && padded(MOST_KEY_BYTES + 1).is_err());
    }

    #[test]
    fn a_key_has_2048_to_8192_bits() {
        for (bytes, is_allowed) in [(255, false), (256, true), (1024, true), (1025, false)] {
            let [modulus, exponent] =
                [&vec![0xff; bytes][..], &[1, 0, 1]].map(rsa::BoxedUint::from_be_slice_vartime);
            let pem = rsa::PublicKey::new_unchecked(modulus, exponent).to_public_key_pem(LineEnding::LF);
            let refusal = KeyText::parse(&pem.unwrap()).err().map(|failure| failure.message);
            assert_eq!(refusal.is_none(), is_allowed);
            assert!(refusal.is_none_or(|message| message.contains(&format!("has {} bits", 8 * bytes))));
        }
    }

    #[test]
    fn only_a_blank_file_holds_no_key() {
        assert_eq!(KeyText::found(" \r\n"), None);
        assert!(!KeyText::found("rubbish").unwrap().is_well_formed());
    }
}
