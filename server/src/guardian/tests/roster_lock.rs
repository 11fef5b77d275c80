//! Heartbeats need the roster's lock, so no work on the whole fleet may keep it.

use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use saltward_base::span::Span;
use saltward_salt::Folder;

use super::world::{World, id, key};
use crate::api::Prune;
use crate::commands::prune::{self, Pruning};
use crate::commands::{key_rotation, upkeep};
use crate::model::Reach;
use crate::registry::Context;
use crate::roster::MAX_UNDER_LOCK;
use crate::views::pools;

const SLICES: usize = 10;
const MEMBERS: usize = SLICES * MAX_UNDER_LOCK;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn fleet() -> World {
    let mut world = World::new("ping-interval = '1h'");
    for number in 0..MEMBERS {
        world.put(Folder::Accepted, &id(&format!("web{number:02}")), Some(&key(number)));
    }
    world.pass(5);
    world
}

#[track_caller]
fn assert_gives_up_the_lock(cx: &Context, work: impl FnOnce()) {
    cx.roster.times_locked.store(0, Ordering::Relaxed);
    work();
    assert!(cx.roster.times_locked.load(Ordering::Relaxed) >= SLICES);
}

#[test]
fn prune_and_the_upkeep_give_up_the_lock_after_each_slice() {
    let mut world = fleet();
    let cx = world.cx();
    let request = Prune {
        unseen_for: Span(Duration::ZERO),
        glob: "w*".parse().ok(),
        exclude: vec!["*00".parse().unwrap()],
        pool: None,
        history: false,
        folders: Vec::new(),
    };
    let pruning = Pruning { request, yes: false, reach: Reach::default(), confirmed: None };

    assert_gives_up_the_lock(cx, || {
        assert_eq!(prune::plan(cx, &pruning).unwrap().changed.len(), MEMBERS - 1)
    });
    assert_gives_up_the_lock(cx, || drop(prune::caveat(cx, &pruning).unwrap()));
    assert_gives_up_the_lock(cx, || assert_eq!(upkeep::ids_for_routine_ping(cx).unwrap().len(), MEMBERS));
    assert_gives_up_the_lock(cx, || assert!(key_rotation::out_of_step_with_pools(cx).unwrap().is_empty()));
    assert_gives_up_the_lock(cx, || assert!(!pools::has_visible_member(cx, &"db".parse().unwrap())));
    assert_gives_up_the_lock(cx, || assert_eq!(cx.roster.ids().len(), MEMBERS));
}

#[test]
fn a_sign_of_life_is_taken_in_while_a_view_works_on_a_member() {
    let mut world = fleet();
    let cx = world.cx();
    let mut visited = Vec::new();
    cx.roster.each(&Reach::of("web?[05]".parse().ok()), |id, _| {
        let (sender, receiver) = mpsc::channel();
        let roster = cx.roster.clone();
        let seen = id.clone();
        let now = cx.now;
        thread::spawn(move || {
            roster.note_seen(&seen, true, now);
            sender.send(seen)
        });
        visited.push(receiver.recv_timeout(PATIENCE).unwrap());
    });
    assert_eq!(visited, ["web00", "web05", "web10", "web15"].map(id));
}
