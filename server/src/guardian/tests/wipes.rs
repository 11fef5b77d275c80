//! Many keys go at once, in a store that is larger than the sample that is taken of it.

use saltward_proto::MinionId;
use saltward_salt::Folder::Accepted;

use super::world::{World, id, key};
use crate::api::{Order, Target};
use crate::guardian::Task;

const KEYS: usize = 100;

fn filled() -> (World, Vec<MinionId>) {
    let (mut world, ids): (_, Vec<_>) =
        (World::new(""), (0..KEYS).map(|number| id(&format!("web{number:02}"))).collect());
    ids.iter().enumerate().for_each(|(number, id)| world.put(Accepted, id, Some(&key(number))));
    world.pass(3);
    (world, ids)
}

#[test]
fn half_is_a_decision_and_one_more_is_a_disaster() {
    for (gone, vanished) in [(50, 0), (51, 51)] {
        let (mut world, ids) = filled();
        ids[..gone].iter().for_each(|id| world.put(Accepted, id, None));
        world.pass(4);
        assert_eq!(
            (world.troubled().len(), world.cx().roster.members().len()),
            (vanished, KEYS - gone + vanished)
        );
    }
}

#[test]
fn a_wipe_that_the_watcher_missed_is_found_from_one_of_its_keys() {
    let (mut world, ids) = filled();
    world.wipe(false);
    world.put(Accepted, &ids[0], None);
    world.pass(8);
    assert_eq!(world.troubled().len(), KEYS);
}

#[test]
fn a_slow_wipe_is_one_disaster_down_to_its_last_key() {
    let (mut world, ids) = filled();
    for ids in ids.chunks(11) {
        ids.iter().for_each(|id| world.put(Accepted, id, None));
        world.pass(1);
    }
    world.pass(3);
    assert_eq!(world.troubled().len(), KEYS);
}

#[test]
fn one_deletion_asks_for_no_scan() {
    let (mut world, ids) = filled();
    world.put(Accepted, &ids[0], None);
    for _ in 0..4 {
        world.pass(1);
        assert!(!world.hints().wants_rescan());
    }
    assert_eq!(world.cx().roster.members().len(), KEYS - 1);
}

#[test]
fn restoring_a_vanished_key_again_does_not_bring_back_the_one_before_it() {
    for replace in [false, true] {
        let (mut world, ids) = filled();
        let (rebuilt, newest) = (&ids[0], key(KEYS));
        world.put(Accepted, rebuilt, Some(&newest));
        world.pass(3);
        world.wipe(true);
        world.pass(8);
        for (id, key) in [(rebuilt, newest), (&ids[1], key(1))] {
            for changes in [1, 0] {
                let target = Target { id: id.clone(), fingerprint: None };
                let done = world.run(Task::Order(Order::Restore { target, replace })).unwrap();
                assert_eq!((done.changed.len(), world.file(Accepted, id)), (changes, Some(key.id())));
            }
        }
    }
}
