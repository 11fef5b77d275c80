//! When a machine's Consul tokens go. A deleted token cannot be restored, so all doubt favours keeping it.

use std::time::Duration;

use super::Pool;
use super::liveness::Listening;
use crate::model::{Ending, ListenTime};

/// How many heartbeats a machine has for claiming its token again under a new key or id.
const BEATS_TO_CLAIM: u32 = 3;

/// How long after a claim has failed its agent is sure to have tried again.
const CLAIM_RETRIED: Duration = Duration::from_secs(15);

/// Whether an incarnation that ends this way gives up the tokens of its id.
pub fn releases_tokens(how: Ending, is_unexplained: bool, pool: &Pool) -> bool {
    match how {
        // An unexplained key has no tokens, and the machine that it displaced may be alive.
        _ if is_unexplained => false,
        // That depends on the key that takes its place.
        Ending::Replaced | Ending::Rotated => false,
        _ => !how.is_for_silence() || pool.revoke_consul_tokens_on_silence,
    }
}

/// Whether a token that was given up at `since` would have been claimed by now, if anyone wanted it.
pub fn is_abandoned(
    since: ListenTime,
    last_failed_claim: Option<ListenTime>,
    heartbeat: Duration,
    listening: Listening,
) -> bool {
    listening.now - since.max(listening.since) >= BEATS_TO_CLAIM * heartbeat
        && last_failed_claim.is_none_or(|failed| listening.now - failed >= CLAIM_RETRIED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_stay_while_their_machine_may_be_alive() {
        for (how, is_unexplained, revoke_consul_tokens_on_silence, expected) in [
            (Ending::Retired, false, false, true),
            (Ending::Retired, true, true, false),
            (Ending::Silent, false, false, false),
            (Ending::Silent, false, true, true),
            (Ending::Replaced, false, true, false),
        ] {
            let pool = Pool { revoke_consul_tokens_on_silence, ..Pool::default() };
            assert_eq!(releases_tokens(how, is_unexplained, &pool), expected, "{how:?} {pool:?}");
        }
    }

    #[test]
    fn a_token_waits_until_its_machine_could_have_claimed_it_again() {
        let at = |second: u64| ListenTime(second * 1000);
        let abandoned = |now, started, failed: Option<u64>| {
            is_abandoned(
                at(100),
                failed.map(at),
                Duration::from_secs(30),
                Listening { now: at(now), since: at(started) },
            )
        };
        assert!(abandoned(190, 0, None) && abandoned(500, 400, Some(480)));
        assert!(!abandoned(189, 0, None) && !abandoned(500, 450, None) && !abandoned(500, 0, Some(490)));
    }
}
