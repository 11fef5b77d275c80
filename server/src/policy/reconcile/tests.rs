use saltward_base::Kind;
use saltward_proto::MinionId;

use super::*;
use crate::model::tests::{files, key, other_form};

const REBUILD: Work = Work { forget_cache: true, ..Work::ACCEPT };
const KEY_ROTATION: Work = Work::ACCEPT;
const REMOVAL: Work = Work { set_accepted: true, forget_cache: true, ..Work::NOTHING };

/// The numbers of the accepted keys: as last seen, as wanted, and as found now.
fn facts(work: Work, [seen, wanted, found]: [Option<usize>; 3]) -> Facts {
    let accepted = |number: Option<usize>| files(&Vec::from_iter(number.map(|number| (Accepted, number))));
    Facts { work, files: accepted(found), seen: accepted(seen), holder: wanted.map(key), ..Facts::default() }
}

fn shared(attempted: Option<usize>, facts: Facts) -> Facts {
    let work = Work { attempted: attempted.map(|number| key(number).id()), ..facts.work };
    Facts { is_shared: true, work, ..facts }
}

fn accept(number: usize) -> Plan {
    Plan { accept: Some(key(number)), ..Plan::default() }
}

fn remove(folders: &[Folder]) -> Plan {
    Plan { remove: folders.to_vec(), ..Plan::default() }
}

fn dropped() -> Plan {
    Plan { is_overtaken: true, ..Plan::default() }
}

#[test]
fn an_outside_write_beats_owed_work_only_if_it_says_something_of_the_wanted_key() {
    let [old, new, third] = [0, 1, 2].map(Some);
    let after_a_wipe = |facts| Facts { keys_vanished: true, ..facts };
    for (case, facts, expected) in [
        ("nobody else wrote", facts(REBUILD, [old, new, old]), accept(1)),
        ("written before a crash", facts(REBUILD, [old, new, new]), Plan::default()),
        ("a third key was placed", facts(REBUILD, [old, new, third]), dropped()),
        ("a new id", facts(REBUILD, [None, new, None]), accept(1)),
        ("a restore after a wipe", after_a_wipe(facts(Work::ACCEPT, [None, old, None])), accept(0)),
        ("deleted, perhaps just after it was written", facts(REBUILD, [old, new, None]), dropped()),
        ("the wanted key itself was deleted", facts(Work::ACCEPT, [old, old, None]), dropped()),
        ("a removal", facts(REMOVAL, [old, None, old]), remove(&[Accepted])),
        ("removed before a crash", facts(REMOVAL, [old, None, None]), Plan::default()),
        ("a removal, and another key was accepted", facts(REMOVAL, [old, None, new]), dropped()),
        (
            "the store disagrees",
            Facts { store_disagrees: true, ..facts(REBUILD, [old, new, old]) },
            dropped(),
        ),
        ("this server's earlier try", shared(third, facts(REBUILD, [old, new, third])), accept(1)),
        ("not this server's try", shared(None, facts(REBUILD, [old, new, third])), dropped()),
        (
            "a rebuilt machine's old key was deleted",
            shared(None, facts(REBUILD, [old, new, None])),
            accept(1),
        ),
        ("deleted after this server's try", shared(new, facts(REBUILD, [old, new, None])), dropped()),
        ("the key that signed was deleted", shared(None, facts(KEY_ROTATION, [old, new, None])), dropped()),
        (
            "the key that signed vanished",
            after_a_wipe(shared(None, facts(KEY_ROTATION, [old, new, None]))),
            accept(1),
        ),
    ] {
        assert_eq!(plan(&facts), expected, "{case}");
    }
}

#[test]
fn only_the_files_that_the_work_names_are_changed() {
    let all = files(&[(Accepted, 0), (Pending, 1), (Denied, 2), (Rejected, 3)]);
    let unrejected = all.clone().with(Rejected, &KeyFiles::default());
    for (work, files, expected) in [
        (Work::ACCEPT, &all, remove(&[Pending, Denied])),
        (Work::clear(Denied), &all, remove(&[Denied])),
        (Work::reject(false), &all, remove(&[Rejected])),
        (Work::reject(true), &all, remove(&[Pending])),
        (Work::reject(true), &unrejected, Plan { reject: Some(key(4)), ..remove(&[Pending]) }),
    ] {
        let facts =
            Facts { files: files.clone(), rejected_elsewhere: Some(key(4)), ..facts(work, [Some(0); 3]) };
        assert_eq!(plan(&facts), expected, "{work:?}");
    }
}

#[test]
fn the_holders_key_is_written_over_another_form_of_it() {
    let mut facts = facts(Work::ACCEPT, [Some(0); 3]);
    facts.files.insert(Accepted, Some(other_form(&key(0))));
    assert_eq!(plan(&facts), accept(0));
}

#[test]
fn when_the_rest_must_wait_the_old_key_still_goes_and_the_rest_stays_owed() {
    let (old, new, work) = (Some(0), Some(1), Work { rotation: Urgency::AtOnce, ..REBUILD });
    for (keys, removed, left) in [
        ([old, new, old], &[Accepted][..], Some(REBUILD)),
        ([old, None, old], &[Accepted], Some(Work::ACCEPT)),
        ([old, new, new], &[], Some(REBUILD)),
        ([old, new, Some(2)], &[], None),
    ] {
        let (facts, plan) = (facts(work, keys), plan_removal_only(&facts(work, keys)));
        assert_eq!(
            (&plan.accept, &plan.remove[..], work_left(&facts, &plan)),
            (&None, removed, left),
            "{keys:?}"
        );
    }
    assert_eq!(work_left(&facts(work, [old, new, old]), &accept(1)), None);
}

#[test]
fn someone_elses_rejection_is_left_to_be_judged() {
    let found = files(&[(Accepted, 0), (Denied, 1), (Rejected, 2)]);
    let facts = Facts { files: found, ..facts(REBUILD, [Some(0), Some(1), Some(0)]) };
    assert_eq!(facts.files_after(&plan(&facts)), files(&[(Accepted, 1)]));
}

#[test]
fn a_cache_that_cannot_be_cleared_keeps_a_key_out_only_if_it_serves_pillar() {
    let failure = Kind::Failed.because("test", "");
    let cache = |failure| Some(StaleCache { minion: "web1".parse::<MinionId>().unwrap(), owed: 1, failure });
    for (cache, serves_pillar, expected) in [
        (None, true, Clearance::Given),
        (cache(None), false, Clearance::Awaited),
        (cache(Some(failure.clone())), false, Clearance::Given),
        (cache(Some(failure.clone())), true, Clearance::Withheld(failure.clone())),
    ] {
        assert_eq!(clearance(cache, serves_pillar), expected);
    }
}

#[test]
fn a_file_that_has_just_been_emptied_is_left_to_its_writer() {
    let mut blank = KeyFiles::default();
    blank.insert(Accepted, None);
    for (work, wanted) in [(REMOVAL, None), (REBUILD, Some(1))] {
        let emptied = Facts { files: blank.clone(), ..facts(work, [Some(0), wanted, None]) };
        assert_eq!(plan(&emptied), dropped());
        assert!(!plan(&Facts { seen: blank.clone(), ..emptied }).is_overtaken);
    }
}

#[test]
fn a_bans_file_lasts_as_long_as_the_ban_and_spares_an_operators_rejection() {
    let [of_id, of_key] = BanFile::ALL.map(|file| Some(file.text()));
    let operators = Some(key(2));
    let write = |text: &Option<KeyText>| Plan { reject: text.clone(), ..Plan::default() };
    let ban_file = |is_wanted| Work { ban_file: Some(is_wanted), ..Work::NOTHING };
    for (case, work, id_is_banned, holder, rejected, expected) in [
        ("an id is banned", ban_file(true), true, None, &None, write(&of_id)),
        ("one of its keys was before", ban_file(true), true, None, &of_key, write(&of_id)),
        ("it was rejected before", ban_file(true), true, None, &operators, Plan::default()),
        ("another master lost the file", Work::reject(false), true, None, &of_id, Plan::default()),
        ("the rejection is lifted", Work::reject(false), true, None, &operators, write(&of_id)),
        ("a key is banned", ban_file(true), false, None, &None, write(&of_key)),
        ("another key has the id", ban_file(true), false, Some(0), &None, Plan::default()),
        ("another key gets the id", Work::ACCEPT, false, Some(0), &of_key, remove(&[Rejected])),
        ("unban", ban_file(false), false, None, &of_id, remove(&[Rejected])),
        ("unban of a rejected id", ban_file(false), false, None, &operators, Plan::default()),
    ] {
        let mut facts = Facts { id_is_banned, ..facts(work, [holder; 3]) };
        if rejected.is_some() {
            facts.files.insert(Rejected, rejected.clone());
        }
        assert_eq!(plan(&facts), expected, "{case}");
    }
}
