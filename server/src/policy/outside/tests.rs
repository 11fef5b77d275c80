use super::Verdict::*;
use super::*;
use crate::model::tests::{NOW, incarnation, key, other_form};

#[test]
fn each_kind_of_outside_write_has_its_verdict() {
    let (live, other) = (incarnation("web1", 0), key(1));
    let (unmanaged, reworded) = (Incarnation { managed: false, ..live.clone() }, other_form(&live.key));
    let gone = Facts { holder: Some(&live), now: NOW, ..Facts::default() };
    let blank = Facts { has_file: true, ..gone };
    let [intact, encoded, overwritten] =
        [&live.key, &reworded, &other].map(|key| Facts { key: Some(key), ..blank });
    let (proved_alive, raced) =
        (Facts { beats_since: 2, ..overwritten }, Facts { raced_a_sign_in: true, ..gone });
    let (banned, unwatched) =
        (Facts { key_is_banned: true, ..overwritten }, Facts { unwatched: true, ..overwritten });
    let stands = Stands { unexplained: false };
    let two_keys = KeyText::found(&[live.key.as_str(), other.as_str()].concat()).unwrap();
    let misread = Incarnation { key: KeyText::stored(live.key.id(), two_keys.as_str()), ..live.clone() };
    let ambiguous = Facts { key: Some(&two_keys), chosen: true, ..blank };
    for (case, facts, expected) in [
        ("no holder and no file", Facts::default(), Leave),
        ("a new id", Facts { holder: None, ..overwritten }, stands),
        ("the holder's key", intact, Leave),
        ("deleted", gone, Revoked),
        ("another form of a managed key", encoded, Repair),
        ("another form of an unmanaged key", Facts { holder: Some(&unmanaged), ..encoded }, Leave),
        ("another form, with repair off", Facts { repair_is_off: true, ..encoded }, Leave),
        ("written over a live minion's key", overwritten, Disputed),
        ("blanked", blank, Disputed),
        ("one heartbeat later", Facts { beats_since: 1, ..overwritten }, Disputed),
        ("two heartbeats later", proved_alive, Repair),
        ("the same with repair off", Facts { repair_is_off: true, ..proved_alive }, Disputed),
        ("the same in a dry run", Facts { dry_run: true, ..proved_alive }, Disputed),
        ("the key was chosen", Facts { chosen: true, ..proved_alive }, stands),
        ("deleted first", Facts { was_deleted: true, ..proved_alive }, stands),
        ("the holder is silent", Facts { now: NOW + Duration::from_secs(90), ..overwritten }, stands),
        ("blanked, and the holder is silent", Facts { now: NOW + Duration::from_secs(90), ..blank }, Revoked),
        ("while no server ran", unwatched, Stands { unexplained: true }),
        ("the same on one of several masters", Facts { has_other_stores: true, ..unwatched }, Diverges),
        ("text that could be two keys", ambiguous, stands),
        ("the same on one of several masters", Facts { has_other_stores: true, ..ambiguous }, Diverges),
        (
            "such text that was taken for one key",
            Facts { holder: Some(&misread), chosen: false, ..ambiguous },
            stands,
        ),
        (
            "written over by autosign just afterwards",
            Facts { raced_a_sign_in: true, chosen: true, ..overwritten },
            Repair,
        ),
        ("undone by a sign-in", raced, Repair),
        ("the same with repair off", Facts { repair_is_off: true, ..raced }, Repair),
        ("the same in a dry run", Facts { dry_run: true, ..raced }, Disputed),
        ("the holder's key is banned", Facts { key_is_banned: true, ..intact }, BanHolder),
        ("a banned key over the holder's", Facts { chosen: true, ..banned }, Expel { revokes_holder: false }),
        (
            "a banned key after a deletion",
            Facts { was_deleted: true, ..banned },
            Expel { revokes_holder: true },
        ),
    ] {
        assert_eq!(judge(&facts), expected, "{case}");
    }
}

#[test]
fn a_pending_key_is_touched_only_if_it_is_banned_known_or_in_the_way() {
    let new = Pending::default();
    let (shadow, back) =
        (Pending { id_is_held: true, is_known: true, ..new }, Pending { may_return: true, ..new });
    for (pending, expected) in [
        (new, PendingVerdict::Leave),
        (Pending { id_is_held: true, ..new }, PendingVerdict::Leave),
        (
            Pending { id_is_held: true, follows_own_write: true, is_halted: true, ..new },
            PendingVerdict::Unshadow,
        ),
        (Pending { is_banned: true, ..back }, PendingVerdict::Reinstate),
        (Pending { dry_run: true, ..new }, PendingVerdict::Leave),
        (Pending { is_banned: true, is_halted: true, ..shadow }, PendingVerdict::Expel),
        (shadow, PendingVerdict::Unshadow),
        (Pending { is_halted: true, ..shadow }, PendingVerdict::Leave),
        (Pending { is_halted: true, ..back }, PendingVerdict::Reinstate),
        (Pending { id_is_held: true, ..back }, PendingVerdict::Leave),
        (Pending { dry_run: true, ..back }, PendingVerdict::Report),
    ] {
        assert_eq!(judge_pending(pending), expected, "{pending:?}");
    }
}

#[test]
fn an_old_key_that_salt_turns_away_matters_only_if_it_was_rotated_or_may_return() {
    for (how, is_revoked, is_cleared) in [
        (Ending::Silent, true, false),
        (Ending::Pruned, true, false),
        (Ending::Rotated, false, true),
        (Ending::Replaced, false, false),
        (Ending::Banned, false, false),
    ] {
        assert_eq!(
            (is_revoked_by_rejection(how), clears_denied(how, false, false)),
            (is_revoked, is_cleared),
            "{how:?}"
        );
        assert!(!clears_denied(how, true, false) && !clears_denied(how, false, true), "{how:?}");
    }
}
