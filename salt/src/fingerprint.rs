//! Salt's fingerprints. They hash text, so they are for people; programs compare identities.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use saltward_base::{serde_as_text, text_schema};
use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::KeyText;
use crate::key_text::fingerprinted_lines;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashType {
    Md5,
    Sha1,
    Sha224,
    #[default]
    Sha256,
    Sha384,
    Sha512,
    Sha3_224,
    Sha3_256,
    Sha3_384,
    Sha3_512,
    Blake2b,
    Blake2s,
}

impl HashType {
    fn fingerprint(self, text: &str) -> Fingerprint {
        let digest = match self {
            Self::Md5 => md5::Md5::digest(text).to_vec(),
            Self::Sha1 => sha1::Sha1::digest(text).to_vec(),
            Self::Sha224 => sha2::Sha224::digest(text).to_vec(),
            Self::Sha256 => sha2::Sha256::digest(text).to_vec(),
            Self::Sha384 => sha2::Sha384::digest(text).to_vec(),
            Self::Sha512 => sha2::Sha512::digest(text).to_vec(),
            Self::Sha3_224 => sha3::Sha3_224::digest(text).to_vec(),
            Self::Sha3_256 => sha3::Sha3_256::digest(text).to_vec(),
            Self::Sha3_384 => sha3::Sha3_384::digest(text).to_vec(),
            Self::Sha3_512 => sha3::Sha3_512::digest(text).to_vec(),
            Self::Blake2b => blake2::Blake2b512::digest(text).to_vec(),
            Self::Blake2s => blake2::Blake2s256::digest(text).to_vec(),
        };
        let mut text = String::with_capacity(digest.len() * 3);
        for (index, digit) in hex::encode(digest).chars().enumerate() {
            text.extend((index > 0 && index % 2 == 0).then_some(':'));
            text.push(digit);
        }
        text.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(Arc<str>);

impl Fingerprint {
    /// The first eight bytes: short enough to read, and too many to find another key for.
    pub fn short(&self) -> &str {
        self.0.get(..23).unwrap_or(&self.0)
    }

    /// The same bytes as a number, for keeping and searching many.
    pub fn start(&self) -> u64 {
        self.short()
            .chars()
            .filter_map(|c| c.to_digit(16))
            .fold(0, |number, digit| number << 4 | u64::from(digit))
    }
}

impl From<String> for Fingerprint {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl KeyText {
    /// For a plain key, what `key.finger` prints, and `salt-key -f` before 3008.
    ///
    /// Salt's fingerprint of other text can be made to equal any key's, so such text gets one of saltward's own.
    pub fn fingerprint(&self, hash: HashType) -> Fingerprint {
        if self.is_plain() {
            hash.fingerprint(&fingerprinted_lines(self.as_str()))
        } else {
            hash.fingerprint(&format!("malformed {}", self.id()))
        }
    }

    /// For a plain key, what `salt-key -f` prints on 3008, which hashes the whole file.
    pub fn file_fingerprint(&self, hash: HashType) -> Fingerprint {
        hash.fingerprint(self.as_str())
    }
}

/// The start of a fingerprint as an operator pasted it, from any Salt version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FingerprintPrefix(String);

impl FingerprintPrefix {
    pub fn matches(&self, key: &KeyText, hash: HashType) -> bool {
        let is_start = |fingerprint: Fingerprint| fingerprint.0.replace(':', "").starts_with(&self.0);
        if !key.is_plain() {
            return is_start(key.fingerprint(hash));
        }
        let lines = fingerprinted_lines(key.as_str());
        let bare = key.as_str().trim().replace("\r\n", "\n");
        let hashed = [&lines, key.as_str(), &bare, &format!("{bare}\n")];
        // A minion's hash_type need not be its master's, and is usually the default.
        [hash, HashType::default()]
            .iter()
            .any(|hash| hashed.iter().any(|text| is_start(hash.fingerprint(text))))
    }

    /// Whether it agrees with a [`Fingerprint::start`], as far as both go.
    pub fn matches_start(&self, start: u64) -> bool {
        let digit = |place: usize| char::from_digit((start >> (60 - 4 * place)) as u32 & 15, 16);
        self.0.chars().take(16).enumerate().all(|(place, own)| digit(place) == Some(own))
    }

    /// How many hex digits were given.
    pub fn digits(&self) -> usize {
        self.0.len()
    }
}

impl FromStr for FingerprintPrefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_end_matches(['…', '.']).replace(':', "").to_ascii_lowercase();
        if digits.len() >= 4 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            Ok(Self(digits))
        } else {
            Err(format!("{text:?} is not the start of a fingerprint: give at least two bytes, such as e8:26"))
        }
    }
}

impl fmt::Display for FingerprintPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.as_bytes().chunks(2).map(String::from_utf8_lossy).collect();
        f.pad(&pairs.join(":"))
    }
}

serde_as_text!(FingerprintPrefix);
text_schema!(
    Fingerprint: "What Salt's key.finger prints",
    FingerprintPrefix: "Two or more bytes from the start of a fingerprint, as any version of Salt prints it",
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PlainKey;

    // Printed by Salt's own tools for this key.
    const KEY: &str = include_str!("../testdata/minion.pub");
    const KEY_FINGER: &str =
        "9a:08:0d:d5:f8:bd:84:fd:8d:a4:65:28:5a:e8:09:2c:c1:9f:0b:8d:66:e7:d4:10:a8:77:53:a2:d2:a6:28:48";
    const FILE_WITH_NEWLINE: &str =
        "16:5d:01:d7:69:33:fe:3b:76:66:e2:ed:54:09:8d:86:f5:39:ef:c9:47:e1:c3:19:71:6d:b5:55:c9:29:4c:9d";
    const FILE_WITHOUT: &str =
        "c0:fd:36:96:f2:38:78:33:fd:20:67:91:87:c2:07:18:0e:55:e4:46:19:6b:01:08:55:22:bc:06:34:f7:eb:25";

    #[test]
    fn fingerprints_are_salts() {
        let key = |text: &str| PlainKey::parse(text).unwrap();
        for text in [KEY, KEY.trim(), &KEY.replace('\n', "\r\n")] {
            assert_eq!(key(text).fingerprint(HashType::Sha256).to_string(), KEY_FINGER);
        }
        assert_eq!(key(KEY).file_fingerprint(HashType::Sha256).to_string(), FILE_WITH_NEWLINE);
        assert_eq!(key(KEY.trim()).file_fingerprint(HashType::Sha256).to_string(), FILE_WITHOUT);
    }

    #[test]
    fn whichever_form_an_operator_pastes_matches() {
        let matches = |text: &str| {
            text.parse::<FingerprintPrefix>().unwrap().matches(&PlainKey::parse(KEY).unwrap(), HashType::Md5)
        };
        assert!(
            [KEY_FINGER, FILE_WITH_NEWLINE, FILE_WITHOUT, "9A080D", "9a:08:0d:d5…"].into_iter().all(matches)
        );
        assert!(!matches("9a:09"));
    }
}
