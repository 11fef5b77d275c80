//! Both sides of the limits on holds.

use saltward_proto::MinionId;
use saltward_proto::messages::Outcome;
use saltward_salt::KeyText;

use super::world::{World, id, key};
use crate::api::{Order, Target};
use crate::commands::enrol::Request;
use crate::guardian::Task;

fn ask_from(world: &mut World, source: &str, id: &MinionId, key: &KeyText) {
    let ask = Request { source: source.parse().ok(), ..World::asking(id, key, None) };
    assert_eq!(world.ask(&ask), Some(Outcome::Held));
}

fn held(world: &mut World, id: &MinionId) -> Vec<KeyText> {
    world.cx().holds(id).unwrap().into_iter().map(|hold| hold.key).collect()
}

#[test]
fn one_address_gets_five_holds_for_an_id_and_leaves_room_for_another() {
    let (mut world, web1) = (World::new(""), id("web1"));
    for number in 0..6 {
        world.pass(1);
        ask_from(&mut world, "192.0.2.1", &web1, &key(number));
    }
    ask_from(&mut world, "192.0.2.2", &web1, &key(6));
    assert_eq!(held(&mut world, &web1), [0, 1, 2, 3, 4, 6].map(key));
}

#[test]
fn a_strangers_thousand_holds_push_out_no_other_and_do_not_get_it_approved() {
    let (mut world, [honest, strange, late]) = (World::new(""), [0, 1, 2].map(key));
    let (web1, web2) = (id("web1"), id("web2"));
    ask_from(&mut world, "192.0.2.1", &web1, &honest);
    world.pass(1);
    for number in 0..1001 {
        ask_from(&mut world, "192.0.2.66", &id(&format!("junk{number:04}")), &strange);
    }
    assert_eq!(world.cx().all_holds().unwrap().len(), 1001);
    ask_from(&mut world, "192.0.2.66", &web1, &strange);
    ask_from(&mut world, "192.0.2.2", &web2, &late);
    assert_eq!((held(&mut world, &web1), held(&mut world, &web2)), (vec![honest, strange], vec![late]));

    let approve = Order::Approve(Target { id: web1, fingerprint: None });
    assert_eq!(world.run(Task::Order(approve)).unwrap_err().code, "ambiguous");
    assert!(world.store.accepted_ids().unwrap().is_empty());
}
