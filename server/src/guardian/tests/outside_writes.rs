//! Orders of events that real Salt produces too rarely, or too quickly, to test from outside.

use saltward_proto::MinionId;
use saltward_proto::messages::Outcome;
use saltward_salt::Folder::{Accepted, Denied, Pending};

use super::world::{World, id, key};
use crate::keys::Hint;

/// `web1` has just enrolled key 0.
fn enrolled() -> (World, MinionId) {
    let (mut world, web1) = (World::new("heartbeat = '1s'"), id("web1"));
    let token = world.pool_token();
    assert_eq!(world.enrol(&web1, &key(0), Some(&token)), Outcome::Accepted);
    (world, web1)
}

fn heartbeat_for(world: &mut World, id: &MinionId, seconds: u32) {
    for _ in 0..seconds {
        world.heartbeat(id, &key(0));
        world.pass(1);
    }
}

#[test]
fn a_write_undone_by_a_sign_in_in_flight_is_made_again() {
    let (mut world, web1) = enrolled();
    world.put(Accepted, &web1, None);
    world.put(Pending, &web1, Some(&key(0)));
    world.hint(&web1, Hint { pended: true, ..Hint::default() });
    world.observe();
    world.pass(3);
    assert_eq!((world.file(Accepted, &web1), world.file(Pending, &web1)), (Some(key(0).id()), None));
}

#[test]
fn the_same_files_a_little_later_are_a_revocation() {
    let (mut world, web1) = enrolled();
    world.pass(2);
    world.put(Accepted, &web1, None);
    world.put(Pending, &web1, Some(&key(0)));
    world.hint(&web1, Hint { pended: true, ..Hint::default() });
    world.pass(4);
    assert_eq!((world.enrol(&web1, &key(0), None), world.file(Accepted, &web1)), (Outcome::Held, None));
}

#[test]
fn a_key_that_is_missing_for_a_moment_is_not_revoked() {
    let (mut world, web1) = enrolled();
    world.put(Accepted, &web1, None);
    world.pass(1);
    world.put(Accepted, &web1, Some(&key(0)));
    heartbeat_for(&mut world, &web1, 5);
    assert_eq!(world.enrol(&web1, &key(0), None), Outcome::Unchanged);
}

#[test]
fn a_key_that_was_denied_only_for_a_moment_is_still_the_operators_choice() {
    let (mut world, web1) = enrolled();
    world.put(Denied, &web1, Some(&key(1)));
    world.observe();
    world.put(Denied, &web1, None);
    world.put(Accepted, &web1, Some(&key(1)));
    heartbeat_for(&mut world, &web1, 8);
    assert_eq!(world.file(Accepted, &web1), Some(key(1).id()));
}

#[test]
fn a_key_placed_just_after_a_deletion_is_no_accident() {
    let (mut world, web1) = enrolled();
    world.put(Accepted, &web1, None);
    world.observe();
    world.put(Accepted, &web1, Some(&key(1)));
    heartbeat_for(&mut world, &web1, 8);
    assert_eq!(world.file(Accepted, &web1), Some(key(1).id()));
}

#[test]
fn an_overwrite_is_undone_only_while_the_other_key_has_not_signed_in() {
    for (signs_in, survivor) in [(false, 0), (true, 1)] {
        let (mut world, web1) = enrolled();
        world.put(Accepted, &web1, Some(&key(1)));
        heartbeat_for(&mut world, &web1, 3);
        assert_eq!(world.file(Accepted, &web1), Some(key(1).id()));
        world.hint(
            &web1,
            Hint { presented: signs_in.then(|| key(1).id()).into_iter().collect(), ..Hint::default() },
        );
        heartbeat_for(&mut world, &web1, 4);
        assert_eq!(world.file(Accepted, &web1), Some(key(survivor).id()));
    }
}

#[test]
fn an_overwrite_stands_if_the_holder_has_gone_quiet() {
    let (mut world, web1) = enrolled();
    world.put(Accepted, &web1, Some(&key(1)));
    world.pass(6);
    assert_eq!(
        (world.enrol(&web1, &key(0), None), world.file(Accepted, &web1)),
        (Outcome::Held, Some(key(1).id()))
    );
}
