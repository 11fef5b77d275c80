//! Which kind of key the minion needs.
//!
//! Salt follows `key_type` only when it makes a key, and a master takes only keys of the kind that it has itself.
//! So a key is exchanged for another kind only once the config and the master both call for it.

use saltward_base::{Failure, Kind, Result};
use saltward_salt::{KeyKind, KeyText, MinionConfig};

use crate::ask_salt;
use crate::key_files::{KeyFiles, MASTER};
use crate::state::State;

pub const UNKNOWN_KIND: &str = "unknown-key-kind";

/// The server uses this code too, for a key that its master would refuse.
pub const WRONG_KIND: &str = "key-kind";

/// The kind of key that this minion's config calls for. An error if this agent cannot make it.
pub fn wanted(salt: &MinionConfig) -> Result<KeyKind> {
    let named = named(salt);
    if named == Some(KeyKind::Rsa) || !follows_key_type(salt) {
        return Ok(KeyKind::Rsa);
    }
    named.ok_or_else(|| {
        let key_type = salt.sign_in.crypto.key_type();
        Kind::Config
            .because(
                UNKNOWN_KIND,
                format_args!("this agent cannot use a key of key_type {key_type:?}, so it leaves the minion's key to Salt"),
            )
            .next("Check key_type in Salt's config. If it is right, upgrade saltward-agent.")
    })
}

/// The kind of key to give a minion that has none.
pub fn to_make(salt: &MinionConfig) -> Result<KeyKind> {
    beside_master(salt, cached_masters(salt))
}

/// The kind of key that gives this minion its best chance with a master whose key is of the kind `masters`.
pub fn beside_master(salt: &MinionConfig, masters: Option<KeyKind>) -> Result<KeyKind> {
    let kind = wanted(salt)?;
    // The oldest releases ignore all of these options, and may be working with that master. A newer one gets
    // its own kind as soon as the master has it.
    let may_be_too_old =
        kind != KeyKind::Rsa && masters == Some(KeyKind::Rsa) && ask_salt::crypto_support(salt).is_none();
    Ok(if may_be_too_old { KeyKind::Rsa } else { kind })
}

/// Whether a key of this kind suits the config. Salt is asked only if `key_type` names another.
pub fn suits(salt: &MinionConfig, kind: KeyKind) -> bool {
    named(salt) == Some(kind) || wanted(salt) == Ok(kind)
}

fn named(salt: &MinionConfig) -> Option<KeyKind> {
    KeyKind::named(salt.sign_in.crypto.key_type())
}

fn follows_key_type(salt: &MinionConfig) -> bool {
    if let Some(support) = ask_salt::crypto_support(salt) {
        return support.follows_key_type;
    }
    // Salt cannot be asked. One that follows `key_type` would not start with RSA's signatures.
    let signs_with_rsa = salt
        .sign_in
        .crypto
        .signing_algorithm()
        .is_none_or(|name| KeyKind::Rsa.signing_algorithms().contains(&name));
    !signs_with_rsa
}

/// The kind of the master's key, as the minion last stored it.
pub fn cached_masters(salt: &MinionConfig) -> Option<KeyKind> {
    KeyText::found(&KeyFiles(salt).contents(MASTER).ok()??)?.kind()
}

/// The kind for which a key of the kind `own` must now be exchanged.
pub fn due(salt: &MinionConfig, own: KeyKind, masters: Option<KeyKind>) -> Option<KeyKind> {
    masters.filter(|&kind| kind != own && beside_master(salt, masters) == Ok(kind))
}

/// Whether the enrolled key must be exchanged, as far as the minion's own files show.
pub fn is_change_due(salt: &MinionConfig, state: &State) -> bool {
    let own = state.enrolled.as_ref().and_then(|key| key.public()?.kind());
    own.is_some_and(|own| due(salt, own, cached_masters(salt)).is_some())
}

/// Why the agent can do nothing for this minion's key, which is then Salt's own affair.
pub fn unknown(salt: &MinionConfig) -> Option<Failure> {
    if named(salt).is_none()
        && let Err(failure) = wanted(salt)
    {
        return Some(failure);
    }
    let failure = KeyFiles(salt).inspect().err()?;
    (failure.code == UNKNOWN_KIND).then_some(failure)
}

/// Why a minion with a key of the kind `own` would not sign in after its next start.
pub fn fault(salt: &MinionConfig, own: KeyKind) -> Option<Failure> {
    if !suits(salt, own) {
        return Some(wanted(salt).map_or_else(|unknown| unknown, |wanted| unsuited(own, wanted)));
    }
    refused_by_master(own, cached_masters(salt))
}

/// Why a master whose key is of the kind `masters` refuses a key of the kind `own`, whatever the minion's config says.
pub fn refused_by_master(own: KeyKind, masters: Option<KeyKind>) -> Option<Failure> {
    let masters = masters.filter(|&masters| masters != own)?;
    Some(
        Kind::Config
            .because(
                WRONG_KIND,
                format_args!(
                    "the minion has an {own} key, and a master with an {masters} key takes no other kind"
                ),
            )
            .next("Give the minion its master's key_type and algorithms, and a Salt that knows them."),
    )
}

pub fn unsuited(own: KeyKind, wanted: KeyKind) -> Failure {
    Kind::Config
        .because(
            WRONG_KIND,
            format_args!("the minion has an {own} key, and its config calls for {wanted} from its next start"),
        )
        .next("The agent makes that key once the master has one of that kind. If no such change is meant, set key_type back.")
}

/// Why the installed Salt would not start with the kind of key and the algorithms in its config.
pub fn config_fault(salt: &MinionConfig) -> Option<Failure> {
    let refusal = ask_salt::crypto_support(salt)?.refusal?;
    let cause = refusal.trim_end_matches('.');
    Some(
        Kind::Config
            .because("bad-salt-config", format_args!("salt-minion does not start with its config: {cause}"))
            .next("Change that option, or upgrade Salt."),
    )
}
