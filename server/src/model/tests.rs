//! Values for the tests of every layer.

use std::time::Duration;

use jiff::Timestamp;
use rand::{RngExt, SeedableRng};
use rsa::pkcs8::{EncodePublicKey, LineEnding};
use saltward_proto::{MinionId, TokenKind};
use saltward_salt::{Folder, KeyFiles, KeyText, PlainKey};

use super::{End, Ending, Incarnation, ListenTime, Liveness, Now, TokenRecord};

pub const NOW: ListenTime = ListenTime(1_000_000);

pub fn id(name: &str) -> MinionId {
    name.parse().unwrap()
}

/// A well-formed public key. Nobody has its private half, and at this level nobody needs it.
pub fn key(number: usize) -> KeyText {
    plain_key(number).into()
}

pub fn plain_key(number: usize) -> PlainKey {
    let mut modulus = [0_u8; 256];
    rand::rngs::StdRng::seed_from_u64(number as u64).fill(&mut modulus[..]);
    (modulus[0], modulus[255]) = (modulus[0] | 0x80, modulus[255] | 1);
    let key = rsa::PublicKey::new(rsa::BoxedUint::from_be_slice(&modulus, 2048).unwrap(), 65_537_u32.into());
    PlainKey::parse(&key.unwrap().to_public_key_pem(LineEnding::LF).unwrap()).unwrap()
}

/// The same key in text that Salt takes for another.
pub fn other_form(key: &KeyText) -> KeyText {
    KeyText::stored(key.id(), "another encoding")
}

pub fn files(keys: &[(Folder, usize)]) -> KeyFiles {
    let mut files = KeyFiles::default();
    keys.iter().for_each(|&(folder, number)| files.insert(folder, Some(key(number))));
    files
}

/// A managed member of the pool `web`, whose agent heartbeated just [`NOW`], in its run 9.
pub fn incarnation(minion: &str, number: u64) -> Incarnation {
    let (interval, run) = (Duration::from_secs(30), Some((NOW, 9)));
    Incarnation {
        id: format!("i{number}"),
        minion: id(minion),
        key: key(number as usize),
        pool: "web".parse().unwrap(),
        token: None,
        grant: None,
        managed: true,
        unexplained: false,
        began: number,
        since: ListenTime(1),
        life: Liveness { beat_at: Some(NOW), seen_at: NOW, interval, run, ..Liveness::default() },
        machine: Default::default(),
        origin: Default::default(),
        end: None,
    }
}

pub fn ended(incarnation: Incarnation, how: Ending) -> Incarnation {
    Incarnation { end: Some(End { how, seq: 9, at: Timestamp::UNIX_EPOCH }), ..incarnation }
}

pub fn grant(name: &str, made: u64, parent: Option<&str>) -> TokenRecord {
    TokenRecord {
        id: name.into(),
        kind: TokenKind::Grant,
        minion: Some(id(name)),
        glob: None,
        pool: Default::default(),
        parent: parent.map(Into::into),
        made,
        expires: Some(Now::default()),
        uses: 0,
        max_uses: Some(1),
        revoked: false,
        operator: None,
        made_by: None,
    }
}
