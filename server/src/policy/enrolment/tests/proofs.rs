//! The rows for a platform's proof and for a TPM.

use super::*;
use crate::policy::enrolment::Wait::{ForHeartbeats, ForPing, ForSilence, Halted};
use crate::policy::tokens::strongest;

fn proof(names_key: bool, earlier: Option<Option<Ending>>) -> Claim {
    claim(Authority::Proof { pool: web(), names_key, earlier: earlier.map(|ended| EarlierKey { ended }) })
}

fn tpm() -> Claim {
    claim(Authority::Tpm(web()))
}

#[test]
fn the_strongest_of_what_comes_with_a_key_counts() {
    let invalid = Authority::Invalid(TokenFault::Expired);
    let order = [
        grant(1),
        tpm(),
        proof(true, None),
        pool_token(),
        claim(Authority::SharedTpm),
        claim(Authority::Unproven),
        claim(invalid),
    ];
    for first in 0..order.len() {
        assert_eq!(
            strongest(order[first..].iter().rev().map(|it| it.authority.clone())),
            order[first].authority
        );
    }
    assert_eq!(strongest([]), Authority::None);
}

#[test]
fn row_8a_a_machine_that_was_removed_or_may_have_been_robbed_gets_no_other_key_in() {
    use Ending::*;
    for how in [Retired, Revoked, Banned, Vanished] {
        for facts in [free(), dead(|_| {})] {
            assert_eq!(decide(&proof(true, Some(Some(how))), &facts), Hold(HoldReason::MachineRemoved(how)));
        }
    }
    for how in [Silent, Pruned, Gone, Left, Replaced, Rotated] {
        assert_eq!(decide(&proof(true, Some(Some(how))), &free()), Accept);
        assert_eq!(decide(&proof(false, Some(Some(how))), &free()), Hold(HoldReason::MachineHasHadKey));
    }
    assert_eq!(decide(&proof(false, Some(None)), &dead(|_| {})), Hold(HoldReason::MachineHasHadKey));
    assert_eq!(decide(&proof(false, Some(Some(Gone))), &with_past(ended(Gone))), Reinstate);
}

#[test]
fn rows_9_and_10_give_a_proof_what_they_give_a_pool_token() {
    for claim in [proof(true, None), proof(false, None), proof(true, Some(None))] {
        for facts in [
            free(),
            alive(),
            silent_for(90, |_| {}),
            dead(|_| {}),
            dead(|holder| holder.halt = Some(Halt::Brake)),
            dead(|holder| holder.protected = true),
            dead(|holder| holder.incarnation.pool = PoolName::default()),
            with_past(ended(Ending::Revoked)),
            Facts { masters_disagree: true, ..free() },
        ] {
            assert_eq!(decide(&claim, &facts), decide(&pool_token(), &facts), "{facts:?}");
        }
    }
}

#[test]
fn row_10_waits_for_no_timer_where_the_holder_is_gone_and_its_pool_says_so() {
    let gone = |seconds, retire_when_gone, change: fn(&mut Holder)| {
        let facts = silent_for(seconds, |holder| {
            (holder.is_gone, holder.pool.retire_when_gone) = (true, retire_when_gone);
            change(holder);
        });
        decide(&pool_token(), &facts)
    };
    assert_eq!(gone(60, false, |_| {}), Decision::Wait(ForSilence));
    assert_eq!(gone(59, true, |_| {}), Decision::Wait(ForHeartbeats));
    assert_eq!(gone(60, true, |holder| holder.pool.replace_after = None), Decision::Wait(ForPing));
    assert_eq!(gone(60, true, |holder| holder.ping = Some(Ping::Unanswered)), Replace);
    assert_eq!(gone(60, true, |holder| holder.protected = true), Hold(HoldReason::HolderProtected));
    let agentless =
        |holder: &mut Holder| (holder.incarnation.managed, holder.ping) = (false, Some(Ping::Answered));
    assert_eq!(gone(60, true, agentless), Hold(HoldReason::HolderAnswers));
}

#[test]
fn row_10a_a_tpm_replaces_after_two_heartbeats_and_a_ping_whatever_the_brake() {
    let unanswered = |seconds, change: fn(&mut Holder)| {
        let facts = silent_for(seconds, |holder| {
            holder.ping = Some(Ping::Unanswered);
            change(holder);
        });
        decide(&tpm(), &facts)
    };
    assert_eq!(decide(&tpm(), &free()), Accept);
    assert_eq!(unanswered(59, |_| {}), Decision::Wait(ForHeartbeats));
    assert_eq!(unanswered(60, |holder| holder.ping = None), Decision::Wait(ForPing));
    assert_eq!(
        unanswered(60, |holder| (holder.halt, holder.pool.replace_after) = (Some(Halt::Brake), None)),
        Replace
    );
    assert_eq!(
        unanswered(60, |holder| holder.halt = Some(Halt::Paused)),
        Decision::Wait(Halted(Halt::Paused))
    );
    assert_eq!(unanswered(60, |holder| holder.protected = true), Hold(HoldReason::HolderProtected));
    assert_eq!(unanswered(60, |holder| holder.file = File::Vanished), Hold(HoldReason::FileInDoubt));
    assert_eq!(decide(&claim(Authority::SharedTpm), &dead(|_| {})), Hold(HoldReason::SharedTpm));
}

#[test]
fn row_10a_a_holder_that_shut_down_is_replaced_at_once_by_a_key_that_came_later() {
    let down = |change: fn(&mut Holder)| {
        silent_for(2, |holder| {
            let life = &mut holder.incarnation.life;
            (life.run, life.shutdown) = (Some((life.seen_at, 7)), Some((ListenTime(NOW.0 - 1000), 7)));
            change(holder);
        })
    };
    assert_eq!(
        decide(&tpm(), &down(|holder| (holder.protected, holder.halt) = (true, Some(Halt::Brake)))),
        Replace
    );
    assert_eq!(
        decide(&tpm(), &down(|holder| holder.halt = Some(Halt::Paused))),
        Decision::Wait(Halted(Halt::Paused))
    );
    assert_eq!(decide(&pool_token(), &down(|_| {})), Decision::Wait(ForSilence));

    let was_waiting = Claim { first_asked: ListenTime(NOW.0 - 3000), ..tpm() };
    assert_eq!(decide(&was_waiting, &down(|_| {})), Hold(HoldReason::HolderAlive));
    let is_back = down(|holder| holder.incarnation.life.run = Some((NOW, 8)));
    assert_eq!(decide(&tpm(), &is_back), Decision::Wait(ForHeartbeats));
    // The crash may have lost the heartbeat with which it came back.
    let restarted = Facts { listening: Listening { now: NOW, since: NOW }, ..down(|_| {}) };
    assert_eq!(decide(&tpm(), &restarted), Decision::Wait(ForHeartbeats));
}

#[test]
fn row_11_a_bad_proof_is_refused_and_costs_an_accepted_key_nothing() {
    for facts in [free(), alive(), Facts { masters_disagree: true, ..free() }] {
        assert_eq!(decide(&claim(Authority::Unproven), &facts), Refuse(Refusal::Proof));
    }
    assert_eq!(decide(&Claim { key: old_key(), ..claim(Authority::Unproven) }, &alive()), Adopt);
}
