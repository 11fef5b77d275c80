//! Whatever was saved of heartbeats is there after a crash, whether it is in a row or a beat.

use std::time::Duration;

use saltward_proto::MinionId;
use saltward_proto::messages::Outcome;
use saltward_salt::KeyText;

use super::world::{World, id, key};
use crate::api::{Order, Target};
use crate::guardian::Task;
use crate::guardian::saving::SAVED_AT_ONCE;
use crate::model::Liveness;
use crate::policy::enrolment::HoldReason;
use crate::views::{show, wording};

fn fleet_of(size: usize) -> (World, Vec<(MinionId, KeyText)>) {
    let mut world = World::new("heartbeat = '10s'");
    let token = world.pool_token();
    let fleet: Vec<_> = (0..size).map(|it| (id(&format!("web{it}")), key(it))).collect();
    for (id, key) in &fleet {
        assert_eq!(world.enrol(id, key, Some(&token)), Outcome::Accepted);
    }
    (world, fleet)
}

fn interval(world: &mut World, beating: &[(MinionId, KeyText)]) {
    world.pass(10);
    beating.iter().for_each(|(id, key)| assert!(world.heartbeat(id, key)));
    world.guardian().save_liveness().unwrap();
}

fn lives(world: &mut World) -> Vec<Liveness> {
    world.cx().roster.members().values().map(|member| member.record.life).collect()
}

fn assert_outlasts_a_crash(world: &mut World) {
    let before = lives(world);
    world.restart();
    assert_eq!(lives(world), before);
}

#[test]
fn every_heartbeat_is_saved_whether_they_fill_one_batch_or_need_two() {
    let (mut world, fleet) = fleet_of(SAVED_AT_ONCE + 1);
    // First as rows, and then as beats.
    for count in [SAVED_AT_ONCE + 1, SAVED_AT_ONCE, SAVED_AT_ONCE + 1] {
        interval(&mut world, &fleet[..count]);
        assert_outlasts_a_crash(&mut world);
    }
}

#[test]
fn steady_heartbeats_write_no_row_and_leave_few_beats() {
    let (mut world, fleet) = fleet_of(3);
    interval(&mut world, &fleet);
    let row = |world: &mut World| world.cx().stored_holder(&fleet[0].0).unwrap().unwrap().life;
    let first = row(&mut world);
    (0..20).for_each(|_| interval(&mut world, &fleet));
    let mut beats = 0;
    world.cx().beats_from(0, |batch| beats += batch.len()).unwrap();
    assert_eq!((row(&mut world), beats), (first, 2 * fleet.len()));
}

#[test]
fn the_last_heartbeat_of_a_dead_machine_outlasts_the_beats_wherever_the_crash_falls() {
    for crash in 0..4 {
        let (mut world, fleet) = fleet_of(2);
        (0..3).for_each(|_| interval(&mut world, &fleet));
        (0..crash).for_each(|_| interval(&mut world, &fleet[1..]));
        assert_outlasts_a_crash(&mut world);
        (0..4).for_each(|_| interval(&mut world, &fleet[1..]));
        assert_outlasts_a_crash(&mut world);
    }
}

#[test]
fn a_key_that_ends_keeps_its_last_heartbeat_and_the_next_gets_none_of_it() {
    let (mut world, fleet) = fleet_of(1);
    (0..9).for_each(|_| interval(&mut world, &fleet));
    let ((web0, old), last) = (&fleet[0], lives(&mut world)[0]);
    world.run(Task::Order(Order::Retire(Target { id: web0.clone(), fingerprint: None }))).unwrap();
    world.put(saltward_salt::Folder::Accepted, web0, Some(&key(7)));
    world.restart();
    assert_eq!(world.cx().incarnation(web0, old.id()).unwrap().unwrap().life, last);
    assert_eq!(lives(&mut world)[0].beat_at, None);
}

#[test]
fn the_age_of_a_last_heartbeat_includes_the_time_in_which_no_server_listened() {
    let (mut world, fleet) = fleet_of(1);
    interval(&mut world, &fleet);
    world.now.wall += Duration::from_secs(600);
    world.restart();
    let detail = show::explain(world.cx(), &fleet[0].0).unwrap().keys.remove(0).detail;
    assert!(detail.ends_with("last heartbeat 10 min ago"), "{detail}");

    let holder = world.cx().stored_holder(&fleet[0].0).unwrap();
    let holder = holder.map(|holder| world.cx().roster.with_latest_life(holder));
    let held = wording::hold(world.cx(), HoldReason::HolderAlive, &fleet[0].0, &key(7), holder.as_ref()).1;
    assert!(held.message.contains("(last heartbeat 10 min ago, key "), "{held}");
}
