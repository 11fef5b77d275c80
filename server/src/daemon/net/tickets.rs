//! TLS session tickets, with keys that outlast a planned restart.
//!
//! A ticket says which key its holder has proved, so a ticket key can pose as any agent. These keys
//! are therefore random and short-lived, and on disk only between a stop and the next start.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use rustls::server::ProducesTickets;
use saltward_base::durable::{self, NewFile};
use saltward_base::{Result, lock};
use saltward_proto::KeyId;
use serde::{Deserialize, Serialize};

const FILE: &str = "ticket-keys.json";

/// A key seals tickets for this many seconds, and opens them for as many more.
const PERIOD: u32 = 6 * 3600;

/// The keys, by the number of their period.
#[derive(Default)]
pub struct Tickets(Mutex<BTreeMap<i64, Arc<Key>>>);

struct Key {
    secret: [u8; 32],
    cipher: RandomizedNonceKey,
}

#[derive(Serialize, Deserialize)]
struct Handover {
    pins: Vec<KeyId>,
    secrets: BTreeMap<i64, [u8; 32]>,
}

impl Key {
    fn new(secret: [u8; 32]) -> Arc<Self> {
        let cipher = RandomizedNonceKey::new(&AES_256_GCM, &secret).expect("AES-256 takes 32 bytes");
        Arc::new(Self { secret, cipher })
    }
}

impl Tickets {
    /// Takes the keys that the last run left, and removes their file. Without them agents only shake
    /// hands in full. They must if the TLS key is another, since a resumed session checks no pin.
    pub fn take_over(state_dir: &Path, pins: &[KeyId]) -> Self {
        let path = state_dir.join(FILE);
        let left = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Handover>(&json).ok());
        let is_removed = durable::remove(&path).inspect_err(|failure| tracing::warn!("{failure}")).is_ok();
        let secrets = left.filter(|left| is_removed && left.pins == pins).map(|left| left.secrets);
        Self(Mutex::new(
            secrets.into_iter().flatten().map(|(period, secret)| (period, Key::new(secret))).collect(),
        ))
    }

    pub fn hand_over(&self, state_dir: &Path, pins: Vec<KeyId>) -> Result<()> {
        let secrets = lock(&self.0).iter().map(|(period, key)| (*period, key.secret)).collect();
        let json = serde_json::to_vec(&Handover { pins, secrets }).expect("a handover is plain data");
        NewFile::with_mode(0o600).write(&state_dir.join(FILE), json)
    }

    /// The key of `period`, as of the period `now`. The current one is made when it is first wanted.
    fn key(&self, period: i64, now: i64) -> Option<Arc<Key>> {
        let mut keys = lock(&self.0);
        keys.retain(|period, _| (now - 1..=now).contains(period));
        keys.entry(now).or_insert_with(|| Key::new(rand::random()));
        keys.get(&period).cloned()
    }

    /// A ticket is its period, a nonce, and the sealed session.
    fn seal(&self, session: &[u8], now: i64) -> Option<Vec<u8>> {
        let mut sealed = session.to_vec();
        let nonce = self.key(now, now)?.cipher.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok()?;
        Some([&now.to_be_bytes()[..], nonce.as_ref(), &sealed].concat())
    }

    fn open(&self, ticket: &[u8], now: i64) -> Option<Vec<u8>> {
        let (period, rest) = ticket.split_first_chunk()?;
        let (nonce, sealed) = rest.split_first_chunk::<NONCE_LEN>()?;
        let (key, mut session) = (self.key(i64::from_be_bytes(*period), now)?, sealed.to_vec());
        let length = key.cipher.open_in_place(Nonce::from(nonce), Aad::empty(), &mut session).ok()?.len();
        session.truncate(length);
        Some(session)
    }
}

fn current_period() -> i64 {
    jiff::Timestamp::now().as_second().div_euclid(PERIOD.into())
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        PERIOD
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.seal(session, current_period())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.open(ticket, current_period())
    }
}

impl std::fmt::Debug for Tickets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Tickets").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_opens_in_its_own_period_and_the_next_and_never_again() {
        let tickets = Tickets::default();
        let ticket = tickets.seal(b"session", 7).unwrap();
        let opened = [7, 8, 9, 8].map(|now| tickets.open(&ticket, now));
        assert_eq!(opened, [Some(b"session".into()), Some(b"session".into()), None, None]);
    }

    #[test]
    fn a_ticket_that_is_changed_cut_or_another_servers_does_not_open() {
        let tickets = Tickets::default();
        let ticket = tickets.seal(b"session", 7).unwrap();
        for at in 0..ticket.len() {
            let mut changed = ticket.clone();
            changed[at] ^= 1;
            assert_eq!((tickets.open(&changed, 7), tickets.open(&ticket[..at], 7)), (None, None), "{at}");
        }
        assert_eq!(Tickets::default().open(&ticket, 7), None);
    }

    #[test]
    fn keys_are_taken_over_once_and_only_with_the_same_tls_key() {
        let (folder, tickets) = (tempfile::tempdir().unwrap(), Tickets::default());
        let (ticket, [own, other]) =
            (tickets.seal(b"session", 7).unwrap(), [b"a", b"b"].map(|it| KeyId::of(it)));
        let opens = |pin| Tickets::take_over(folder.path(), &[pin]).open(&ticket, 7).is_some();
        tickets.hand_over(folder.path(), vec![own]).unwrap();
        assert_eq!([opens(own), opens(own)], [true, false]);
        tickets.hand_over(folder.path(), vec![own]).unwrap();
        assert_eq!([opens(other), opens(own)], [false, false]);
        std::fs::write(folder.path().join(FILE), "{").unwrap();
        assert!(!opens(own) && !folder.path().join(FILE).exists());
    }
}
