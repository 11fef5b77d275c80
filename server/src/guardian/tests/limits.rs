use saltward_proto::messages::Outcome;

use super::world::{World, id, key};

#[test]
fn the_sixth_hold_of_an_id_displaces_its_oldest() {
    let (mut world, web1) = (World::new(""), id("web1"));
    for number in 0..6 {
        world.pass(1);
        assert_eq!(world.enrol(&web1, &key(number), None), Outcome::Held);
    }
    let held: Vec<_> =
        world.guardian().registry.holds(&web1).unwrap().into_iter().map(|hold| hold.key).collect();
    assert_eq!(held, (1..6).map(key).collect::<Vec<_>>());
}

#[test]
fn there_are_never_more_than_a_thousand_holds() {
    let (mut world, key) = (World::new(""), key(0));
    for number in 0..1002 {
        world.now = world.now.after(super::world::SECOND);
        world.enrol(&id(&format!("web{number:04}")), &key, None);
    }
    let holds = world.guardian().registry.all_holds().unwrap();
    assert_eq!((holds.len(), holds[0].minion.as_str()), (1000, "web0002"));
}
