//! The part of a lease that only servers can read. Its key follows from their TLS key, so it outlasts a crash.

use std::net::{IpAddr, Ipv6Addr};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;

use super::{Lease, take};
use crate::messages::{FullHeartbeat, Heartbeat, Pulse, Rotation};
use crate::tls::derived_keys;
use crate::{KeyId, MinionId, Secret};

/// How long the text of a [`Secret::random`] is.
const SECRET_BYTES: usize = 32;

/// What `minion_runs` can be, by its number in a cookie.
const MINION_RUNS: [Option<bool>; 3] = [None, Some(false), Some(true)];

/// The heartbeat that a lease repeats, and what it was answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leased {
    pub id: MinionId,
    pub key: KeyId,
    pub run: u64,
    pub minion_runs: Option<bool>,
    pub address: IpAddr,
    /// Its [`Pulse::digest`].
    pub pulse: u64,
}

impl Leased {
    /// `None` unless all is well on both sides. `key` is the one that the connection has proved.
    pub fn of(full: &FullHeartbeat, key: KeyId, address: IpAddr, pulse: &Pulse) -> Option<Self> {
        let (id, run, minion_runs) = (full.beat.id.clone(), full.beat.run?, full.minion_runs);
        let leased = Self { id, key, run, minion_runs, address, pulse: pulse.digest() };
        // A server must send an agent to HTTPS for each of these too, since the digest covers only what all are told.
        let Pulse {
            enrolled,
            restart_minion,
            minion_down,
            rotate,
            interval_ms: _,
            master_key: _,
            contact: _,
        } = *pulse;
        let has_news = !enrolled || restart_minion || minion_down || rotate;
        (!has_news && leased.heartbeat() == *full).then_some(leased)
    }

    pub fn heartbeat(&self) -> FullHeartbeat {
        FullHeartbeat {
            beat: Heartbeat { id: self.id.clone(), run: Some(self.run), key_on_disk: Some(self.key) },
            minion_runs: self.minion_runs,
            rotation: Some(Rotation::Ready),
            rotation_fault: None,
            restart_fault: None,
        }
    }
}

impl Pulse {
    /// Tells it from any other that a server would send.
    pub fn digest(&self) -> u64 {
        KeyId::of(&serde_json::to_vec(self).unwrap_or_default()).start()
    }
}

/// One key for each of a server's TLS keys, the newest last.
pub struct Sealer(Vec<LessSafeKey>);

impl Sealer {
    pub fn new(identity_pem: &Secret) -> Self {
        let key = |own: hmac::Key| {
            UnboundKey::new(&AES_256_GCM_SIV, hmac::sign(&own, b"saltward cookie 1").as_ref()).ok()
        };
        Self(derived_keys(identity_pem).filter_map(key).map(LessSafeKey::new).collect())
    }

    pub fn lease(&self, leased: &Leased) -> Option<Lease> {
        let (secret, nonce) = (Secret::random(), rand::random::<[u8; NONCE_LEN]>());
        let address = match leased.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let mut sealed = [
            secret.expose().as_bytes(),
            leased.key.as_bytes(),
            &leased.run.to_be_bytes(),
            &leased.pulse.to_be_bytes(),
            &address.octets(),
            &[MINION_RUNS.iter().position(|&it| it == leased.minion_runs)? as u8],
            leased.id.as_str().as_bytes(),
        ]
        .concat();
        let key = self.0.last()?;
        key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        Some(Lease { cookie: [&nonce[..], &sealed].concat(), secret })
    }

    /// Also returns the key of the lease's datagrams.
    pub(super) fn open(&self, mut cookie: &[u8]) -> Option<(Leased, hmac::Key)> {
        let nonce = take(&mut cookie)?;
        self.0.iter().rev().find_map(|key| {
            let mut sealed = cookie.to_vec();
            read(key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?)
        })
    }
}

fn read(mut opened: &[u8]) -> Option<(Leased, hmac::Key)> {
    let rest = &mut opened;
    let secret = take::<SECRET_BYTES>(rest)?;
    let leased = Leased {
        key: KeyId::from_bytes(take(rest)?),
        run: u64::from_be_bytes(take(rest)?),
        pulse: u64::from_be_bytes(take(rest)?),
        address: Ipv6Addr::from(take::<16>(rest)?).to_canonical(),
        minion_runs: *MINION_RUNS.get(usize::from(*rest.split_off_first()?))?,
        id: str::from_utf8(rest).ok()?.parse().ok()?,
    };
    Some((leased, hmac::Key::new(hmac::HMAC_SHA256, &secret)))
}
