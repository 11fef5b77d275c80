//! Challenging a TPM. The secret follows from the deployment's TLS key, so no server has to remember it, and any
//! can check the answer.

use aws_lc_rs::hmac;
use saltward_base::{Kind, Result};
use saltward_proto::tls::derived_keys;
use saltward_proto::tpm::{Activation, AskChallenge, Challenge, Witness};
use saltward_proto::{KeyId, MinionId, proof};

use crate::daemon::server::Server;

/// For how many seconds an answer counts, so that whoever once had a TPM keeps no stock of them.
const LASTS: u64 = 600;

/// `key` is the one that the connection has proved.
pub fn challenge(server: &Server, ask: &AskChallenge, key: KeyId) -> Result<Challenge> {
    let unusable =
        || Kind::Usage.because("bad-tpm", "that is not an RSA-2048 endorsement key").next("Check the TPM.");
    let (tpm, issued) =
        (ask.endorsement_key.id().ok_or_else(unusable)?, server.writer.now().wall.as_second());
    // The oldest, which the other servers have too.
    let own = derived_keys(&server.identity.pem()).next().ok_or_else(unusable)?;
    let secret = hmac::sign(&own, statement(tpm, &ask.id, key, issued).as_bytes());
    let witness = Witness::of(&proof::audience(ask.pin, Some(&ask.id), key));
    if !server.deployment().contact.pins.contains(&ask.pin) {
        return Err(Kind::Refused
            .because("bad-tpm", "that pin is not this server's")
            .next("Enrol with a new token."));
    }
    Ok(Challenge {
        credential: ask.endorsement_key.protect(secret.as_ref(), &witness).map_err(|_| unusable())?,
        issued,
    })
}

/// The TPM, if it has lately answered a challenge for this id and key.
pub fn proven(server: &Server, activation: &Activation, id: &MinionId, key: KeyId) -> Option<KeyId> {
    let Activation { tpm, issued, answer } = activation;
    let (statement, answer) = (statement(*tpm, id, key, *issued), hex::decode(answer.expose()).ok()?);
    let is_right = derived_keys(&server.identity.pem())
        .any(|own| hmac::verify(&own, statement.as_bytes(), &answer).is_ok());
    (is_right && server.writer.now().wall.as_second().abs_diff(*issued) <= LASTS).then_some(*tpm)
}

fn statement(tpm: KeyId, id: &MinionId, key: KeyId, issued: i64) -> String {
    format!("saltward tpm 1\0{tpm}\0{}\0{key}\0{issued}", id.as_str())
}
