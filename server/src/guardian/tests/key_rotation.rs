//! What `rotate` reports at one server while another takes the new key in.

use saltward_proto::messages::Outcome;

use super::world::{World, id, key};
use crate::api::RotationProgress;
use crate::commands::key_rotation::progress;
use crate::keys::lifecycle::{self, Newcomer};
use crate::model::tests::plain_key;
use crate::model::{Event, KeyRotation, ListenTime};

#[test]
fn a_new_key_that_this_server_has_yet_to_write_is_waited_for() {
    let (mut world, id) = (World::new(""), id("web1"));
    let token = world.pool_token();
    assert_eq!(world.enrol(&id, &key(1), Some(&token)), Outcome::Accepted);
    let rotated = world.guardian().transact(|tx| {
        let old = tx.holder(&id)?.unwrap();
        let (minion, incarnation, command) = (id.clone(), old.id.clone(), Some("rotate".into()));
        tx.save_key_rotation(&KeyRotation {
            minion,
            incarnation,
            command,
            asked_at: ListenTime(0),
            obstacle: None,
        })?;
        let mut newcomer = Newcomer::new(&old.minion, &plain_key(2), old.pool, None);
        newcomer.managed = true;
        lifecycle::admit(tx, newcomer, Event::Rotated, "at another server")
    });
    rotated.unwrap();
    let waiting = progress(world.cx(), "rotate").unwrap().0;
    assert!(matches!(waiting, RotationProgress::UnderWay { rotated: 0, left: 1 }));

    world.pass(1);
    let RotationProgress::Ended(report) = progress(world.cx(), "rotate").unwrap().0 else { panic!("no end") };
    assert_eq!((report.changed.len(), report.failed.len()), (1, 0));
}
