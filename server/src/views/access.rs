//! The words for what an operator may not do. None of them says anything of an id that is out of reach.

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::PoolName;

use super::pools;
use crate::policy::access::Denial;
use crate::policy::tokens::TokenFault;
use crate::registry::Context;

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        const ASK: &str = "Ask an admin. To see what you may do: saltward whoami";
        const WIDER: &str = "Ask someone whose credential reaches further. To see your own: saltward whoami";
        let (code, cause, next) = match denial {
            Denial::NeedsRole(role) => {
                ("needs-role", &*format!("that needs the role {}", text::name_of(&role)), ASK)
            }
            Denial::NeedsWholeFleet => {
                ("needs-whole-fleet", "that concerns the whole fleet, and your credential has a glob", WIDER)
            }
            Denial::OnlyOnMaster => (
                "only-on-master",
                "no credential allows that",
                "Run it on the master, without --credential-file.",
            ),
            Denial::OutOfReach => ("out-of-reach", "that id does not match your credential's glob", WIDER),
            Denial::NeedsFingerprint => (
                "needs-fingerprint",
                "an approver must name one id, and its key by at least 8 bytes of the fingerprint",
                "Give that many with --fingerprint. The machine prints its own with: salt-call --local key.finger",
            ),
            Denial::ShortFingerprint => (
                "needs-fingerprint",
                "a stranger can make a key to match so short a fingerprint",
                "Give at least 8 bytes of it. The machine prints its own with: salt-call --local key.finger",
            ),
            Denial::WiderToken => {
                ("out-of-reach", "that glob may match ids that your credential's does not", WIDER)
            }
            Denial::LongerToken => {
                ("outlasts-credential", "the token would outlast your credential", "Give a shorter --ttl.")
            }
            Denial::SharedPool => {
                ("out-of-reach", "that pool shares SSH keys, and none of your machines is in it", WIDER)
            }
            Denial::SharedKey => (
                "out-of-reach",
                "that key is also that of an id beyond your glob, which would lose it",
                WIDER,
            ),
            Denial::SharedTpm => ("out-of-reach", "that TPM is bound to an id beyond your glob", WIDER),
            Denial::HolderProtected => {
                ("needs-role", "that id is protected, so only an admin can give it another key", ASK)
            }
            Denial::HolderAlive => (
                "needs-role",
                "the machine that has this id is alive or only stopped, or may be, so only an admin can take its key",
                "If it has only just gone, try again later. If not, ask an admin.",
            ),
            Denial::HolderInDoubt => {
                ("needs-role", "it is in doubt which key this id has, so only an admin can decide", ASK)
            }
        };
        Kind::Refused.because(code, cause).next(next)
    }
}

/// The code of every failure to sign in with a credential.
pub const BAD_CREDENTIAL: &str = "bad-credential";

pub fn credential_fault(fault: TokenFault) -> Failure {
    let cause = match fault {
        TokenFault::Expired => "the credential has expired",
        TokenFault::Revoked => "the credential was revoked",
        _ => "this server knows no such operator credential",
    };
    let next = "Get a new one from the master: saltward token create --operator NAME --role ROLE";
    Kind::Refused.because(BAD_CREDENTIAL, cause).next(next)
}

/// Whoever has an id in a pool that shares SSH keys can log in to all of it.
pub fn check_may_join(cx: &Context, pool: &PoolName) -> Result<()> {
    let is_allowed = cx.access.reach.is_whole()
        || !cx.settings.pool(pool).share_ssh_keys
        || pools::has_visible_member(cx, pool);
    if is_allowed { Ok(()) } else { Err(Denial::SharedPool.into()) }
}
