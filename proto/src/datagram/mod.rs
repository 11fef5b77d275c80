//! Heartbeats of one datagram each. `docs/protocol.md` has the layout and the reasons.
//!
//! Over HTTPS an agent gets a [`Lease`] on the heartbeat that it has just sent. From then on a datagram says "the
//! same again", and its answer says whether the server's reply would be the same too.

mod cookie;
#[cfg(test)]
mod tests;

use std::time::Duration;

use aws_lc_rs::hmac;
pub use cookie::{Leased, Sealer};
use serde::{Deserialize, Serialize};

use crate::Secret;

/// No datagram is longer, even with the longest id.
pub const MOST_BYTES: usize = 512;

/// How many turns an agent tries for one heartbeat. It needs a new one after a restart of the server or a lost
/// answer, and a clone may then take that too.
pub const MOST_TURNS: usize = 3;

/// The first byte. It keeps one kind from passing for the other.
const BEAT: u8 = 1;
const ANSWER: u8 = 2;

const TAG_BYTES: usize = 32;

/// The right to repeat one heartbeat by datagram.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    /// What the server would otherwise have to remember, sealed.
    #[serde(with = "hex")]
    cookie: Vec<u8>,
    secret: Secret,
}

/// What both kinds of datagram have after their first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The agent draws it, and the answer repeats it.
    pub nonce: u64,
    /// The server names it in each answer, and takes each only once.
    pub turn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It counted, and there is no news.
    Well = 0,
    /// It did not count, since that was not its turn.
    Again = 1,
    /// It did not count, since there is more to say.
    ComeByHttps = 2,
}

/// A heartbeat that the holder of a lease has made, at some time.
pub struct Beat {
    pub head: Head,
    pub leased: Leased,
    key: hmac::Key,
}

impl Lease {
    pub fn beat(&self, head: Head) -> Vec<u8> {
        sign(&self.key(), BEAT, head, &self.cookie)
    }

    /// The verdict and the next turn, if `datagram` is the server's answer to the heartbeat with that `nonce`.
    pub fn read_answer(&self, datagram: &[u8], nonce: u64) -> Option<(Verdict, u64)> {
        let parts =
            Parts::of(datagram, ANSWER).filter(|it| it.head.nonce == nonce && it.is_by(&self.key()))?;
        let known = [Verdict::Well, Verdict::Again].into_iter().find(|&it| parts.body == [it as u8]);
        Some((known.unwrap_or(Verdict::ComeByHttps), parts.head.turn))
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.secret.expose().as_bytes())
    }
}

impl Beat {
    /// `None` for anything else, which gets no answer.
    pub fn read(datagram: &[u8], sealer: &Sealer) -> Option<Self> {
        let parts = Parts::of(datagram, BEAT)?;
        let (leased, key) = sealer.open(parts.body)?;
        parts.is_by(&key).then_some(Self { head: parts.head, leased, key })
    }

    /// It is shorter than any heartbeat.
    pub fn answer(&self, verdict: Verdict, turn: u64) -> Vec<u8> {
        sign(&self.key, ANSWER, Head { turn, ..self.head }, &[verdict as u8])
    }
}

/// The nonce that an answer claims, for a program that sends many heartbeats from one socket.
pub fn nonce_of(answer: &[u8]) -> Option<u64> {
    Parts::of(answer, ANSWER).map(|parts| parts.head.nonce)
}

/// How long an agent waits after each of its tries. They leave most of an interval for HTTPS. The last is short, since
/// a server that starts during it gets a handshake from that agent.
pub fn waits(interval: Duration) -> [Duration; 4] {
    let first = (interval / 30).clamp(Duration::from_millis(40), Duration::from_secs(1));
    [first, 2 * first, 3 * first, first]
}

fn sign(key: &hmac::Key, kind: u8, head: Head, body: &[u8]) -> Vec<u8> {
    let signed = [&[kind][..], &head.nonce.to_be_bytes(), &head.turn.to_be_bytes(), body].concat();
    [&signed, hmac::sign(key, &signed).as_ref()].concat()
}

/// A datagram that has not been checked.
struct Parts<'a> {
    head: Head,
    body: &'a [u8],
    signed: &'a [u8],
    tag: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(datagram: &'a [u8], kind: u8) -> Option<Self> {
        let (signed, tag) = datagram.split_last_chunk::<TAG_BYTES>()?;
        let mut body = signed.strip_prefix(&[kind])?;
        let [nonce, turn] = [take(&mut body)?, take(&mut body)?].map(u64::from_be_bytes);
        Some(Self { head: Head { nonce, turn }, body, signed, tag })
    }

    fn is_by(&self, key: &hmac::Key) -> bool {
        hmac::verify(key, self.signed, self.tag).is_ok()
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}
