mod proofs;

use std::time::Duration;

use saltward_proto::PoolName;
use saltward_salt::KeyText;

use super::Decision::{Accept, Adopt, Hold, NeedNewKey, Refuse, Reinstate, Replace, Rotate};
use super::*;
use crate::model::Liveness;

const NOW: ListenTime = ListenTime(1_000_000);

fn old_key() -> KeyId {
    KeyId::of(b"old")
}

fn web() -> PoolName {
    "web".parse().unwrap()
}

fn claim(authority: Authority) -> Claim {
    Claim {
        key: KeyId::of(b"new"),
        authority,
        endorsed_by: None,
        first_asked: NOW,
        run: None,
        is_repeat: false,
    }
}

fn grant(made: u64) -> Claim {
    claim(Authority::Grant { pool: web(), by_provisioner: false, made })
}

fn pool_token() -> Claim {
    claim(Authority::Pool(web()))
}

fn free() -> Facts {
    let listening = Listening { now: NOW, since: ListenTime(0) };
    Facts {
        bar: None,
        holder: None,
        autorejected: false,
        past: None,
        key_of_another_id: false,
        masters_disagree: false,
        listening,
    }
}

/// The id is held by a member of `web` that last heartbeated `seconds` ago.
fn silent_for(seconds: u64, change: impl FnOnce(&mut Holder)) -> Facts {
    let beat = ListenTime(NOW.0 - seconds * 1000);
    let incarnation = Incarnation {
        machine: Default::default(),
        origin: Default::default(),
        id: "i".into(),
        minion: "web1".parse().unwrap(),
        key: KeyText::stored(old_key(), ""),
        pool: web(),
        token: None,
        grant: None,
        managed: true,
        unexplained: false,
        began: 1,
        since: ListenTime(0),
        life: Liveness {
            beat_at: Some(beat),
            seen_at: beat,
            interval: Duration::from_secs(30),
            ..Liveness::default()
        },
        end: None,
    };
    let pool = Pool { replace_after: Some(Duration::from_secs(90)), retire_after: None, ..Pool::default() };
    let mut holder = Holder {
        incarnation,
        pool,
        file: File::Intact,
        shares_key: false,
        protected: false,
        is_gone: false,
        halt: None,
        ping: None,
    };
    change(&mut holder);
    Facts { holder: Some(holder), ..free() }
}

fn alive() -> Facts {
    silent_for(1, |_| {})
}

/// Silent for long, and it has failed a ping.
fn dead(change: impl FnOnce(&mut Holder)) -> Facts {
    silent_for(100, |holder| {
        holder.ping = Some(Ping::Unanswered);
        change(holder);
    })
}

fn ended(how: Ending) -> Past {
    Past {
        end: End { how, seq: 5, at: jiff::Timestamp::UNIX_EPOCH },
        is_latest: true,
        token_revoked: false,
        is_from_backup: false,
    }
}

fn with_past(past: Past) -> Facts {
    Facts { past: Some(past), ..free() }
}

#[test]
fn row_1_a_bar_beats_even_a_grant_and_an_accepted_key() {
    for bar in [Bar::IdBanned, Bar::KeyBanned, Bar::Rejected, Bar::Declined] {
        let decision = decide(&Claim { key: old_key(), ..grant(9) }, &Facts { bar: Some(bar), ..alive() });
        assert_eq!(decision, Refuse(Refusal::Barred(bar)));
    }
}

#[test]
fn row_2_an_accepted_key_is_adopted_even_with_a_stale_token() {
    for authority in [Authority::None, Authority::Invalid(TokenFault::Spent)] {
        let facts = Facts { autorejected: true, key_of_another_id: true, ..alive() };
        assert_eq!(decide(&Claim { key: old_key(), ..claim(authority) }, &facts), Adopt);
    }
}

#[test]
fn row_2_goes_by_what_the_master_accepts_now() {
    let (newcomer, holder) = (claim(Authority::None), Claim { key: old_key(), ..pool_token() });
    let overwritten = silent_for(1, |holder| holder.file = File::Overwritten(Some(newcomer.key)));
    assert_eq!(decide(&newcomer, &overwritten), Adopt);
    assert_eq!(decide(&holder, &overwritten), Hold(HoldReason::FileInDoubt));
    assert_eq!(decide(&holder, &dead(|holder| holder.file = File::Vanished)), Hold(HoldReason::FileInDoubt));
}

#[test]
fn row_3_autoreject_applies_only_to_a_free_id() {
    assert_eq!(decide(&grant(9), &Facts { autorejected: true, ..free() }), Refuse(Refusal::Autorejected));
    assert_eq!(decide(&grant(9), &Facts { autorejected: true, ..alive() }), Replace);
}

#[test]
fn row_4_a_key_retired_for_silence_returns_with_no_token() {
    for how in [Ending::Silent, Ending::Pruned] {
        assert_eq!(decide(&claim(Authority::None), &with_past(ended(how))), Reinstate);
    }
}

#[test]
fn row_4_needs_the_latest_key_a_token_not_revoked_and_a_free_id() {
    let silent = ended(Ending::Silent);
    for facts in [
        with_past(Past { is_latest: false, ..silent }),
        with_past(Past { token_revoked: true, ..silent }),
        Facts { past: Some(silent), ..alive() },
    ] {
        assert_eq!(decide(&claim(Authority::None), &facts), Hold(HoldReason::NoSecret));
    }
}

#[test]
fn row_9a_what_only_a_backup_knows_gives_a_hold() {
    let pruned_in_backup = with_past(Past { is_from_backup: true, ..ended(Ending::Pruned) });
    assert_eq!(decide(&claim(Authority::None), &pruned_in_backup), Hold(HoldReason::FromBackup));
    assert_eq!(decide(&grant(9), &pruned_in_backup), Accept);
    for facts in [free(), alive()] {
        assert_eq!(decide(&claim(Authority::FromBackup), &facts), Hold(HoldReason::FromBackup));
    }
    assert_eq!(decide(&Claim { key: old_key(), ..claim(Authority::FromBackup) }, &alive()), Adopt);
}

#[test]
fn row_5_another_ids_key_is_never_accepted() {
    assert_eq!(decide(&grant(9), &Facts { key_of_another_id: true, ..free() }), NeedNewKey);
}

#[test]
fn row_6_an_ended_key_returns_only_with_a_grant_made_since() {
    use Ending::{Banned, Left, Replaced, Retired, Revoked, Rotated, Vanished};
    for how in [Revoked, Replaced, Rotated, Retired, Left, Banned, Vanished] {
        let facts = with_past(ended(how));
        assert_eq!(decide(&pool_token(), &facts), Hold(HoldReason::KeyEnded(how)));
        assert_eq!(decide(&grant(4), &facts), Hold(HoldReason::KeyEnded(how)));
        assert_eq!(decide(&grant(6), &facts), Accept);
    }
}

#[test]
fn row_7_only_the_current_key_can_endorse_a_successor() {
    let endorsed = |key| Claim { endorsed_by: Some(key), ..claim(Authority::None) };
    assert_eq!(decide(&endorsed(old_key()), &alive()), Rotate);
    assert_eq!(decide(&endorsed(KeyId::of(b"other")), &alive()), Hold(HoldReason::NoSecret));
    assert_eq!(decide(&endorsed(old_key()), &free()), Hold(HoldReason::NoSecret));
}

#[test]
fn row_7_a_copied_key_cannot_rotate_the_original_out() {
    let claim = Claim { endorsed_by: Some(old_key()), ..claim(Authority::None) };
    let cloned = silent_for(1, |holder| holder.incarnation.life.cloned_at = Some(NOW));
    assert_eq!(decide(&claim, &cloned), Hold(HoldReason::Clone));
    assert_eq!(
        decide(&claim, &silent_for(1, |holder| holder.shares_key = true)),
        Hold(HoldReason::SharedKey)
    );
}

#[test]
fn row_8_a_grant_takes_the_id_at_once() {
    assert_eq!(decide(&grant(9), &free()), Accept);
    assert_eq!(
        decide(&grant(9), &silent_for(1, |holder| holder.incarnation.pool = PoolName::default())),
        Replace
    );
}

#[test]
fn row_8_a_provisioner_stays_in_its_pool() {
    let granted = |pool| claim(Authority::Grant { pool, by_provisioner: true, made: 9 });
    assert_eq!(decide(&granted(web()), &alive()), Replace);
    assert_eq!(decide(&granted(PoolName::default()), &alive()), Hold(HoldReason::OtherPool));
}

#[test]
fn row_9_a_pool_token_takes_a_free_id() {
    assert_eq!(decide(&pool_token(), &free()), Accept);
}

#[test]
fn row_10_replaces_only_after_silence_and_a_failed_ping() {
    let early = silent_for(89, |holder| holder.ping = Some(Ping::Unanswered));
    assert_eq!(decide(&pool_token(), &early), Decision::Wait(Wait::ForSilence));
    assert_eq!(decide(&pool_token(), &silent_for(90, |_| {})), Decision::Wait(Wait::ForPing));
    assert_eq!(decide(&pool_token(), &dead(|_| {})), Replace);
}

#[test]
fn row_10_waits_while_halted() {
    for halt in [Halt::Paused, Halt::Brake, Halt::KeysVanished] {
        assert_eq!(
            decide(&pool_token(), &dead(|holder| holder.halt = Some(halt))),
            Decision::Wait(Wait::Halted(halt))
        );
    }
}

#[test]
fn row_11_a_bad_secret_is_refused_and_makes_no_hold() {
    for facts in [free(), alive()] {
        let decision = decide(&claim(Authority::Invalid(TokenFault::Expired)), &facts);
        assert_eq!(decision, Refuse(Refusal::Token(TokenFault::Expired)));
    }
}

#[test]
fn row_12_a_live_minion_keeps_its_id_against_a_pool_token() {
    let asked_earlier = Claim { first_asked: ListenTime(NOW.0 - 2000), ..pool_token() };
    assert_eq!(decide(&asked_earlier, &alive()), Hold(HoldReason::HolderAlive));
    let answers = silent_for(1, |holder| holder.ping = Some(Ping::Answered));
    assert_eq!(decide(&pool_token(), &answers), Hold(HoldReason::HolderAnswers));
}

#[test]
fn row_12_a_pool_token_never_takes_what_is_not_its_pools_to_give() {
    for (facts, reason) in [
        (dead(|holder| holder.incarnation.pool = PoolName::default()), HoldReason::OtherPool),
        (dead(|holder| holder.incarnation.managed = false), HoldReason::HolderHasNoAgent),
        (dead(|holder| holder.protected = true), HoldReason::HolderProtected),
        (dead(|holder| holder.pool.replace_after = None), HoldReason::NeverReplaced),
    ] {
        assert_eq!(decide(&pool_token(), &facts), Hold(reason));
    }
}

#[test]
fn row_12_a_key_alone_takes_nothing() {
    for facts in [free(), alive(), dead(|_| {})] {
        assert_eq!(decide(&claim(Authority::None), &facts), Hold(HoldReason::NoSecret));
    }
}
