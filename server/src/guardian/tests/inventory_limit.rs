//! Both sides of the limit on inventories, which any provisioner can make.

use super::world::World;
use crate::commands::inventory;
use crate::model::Remit;
use crate::registry::Transaction;

/// A report that proves nothing makes an inventory too.
fn report(tx: &Transaction, number: u32) -> saltward_base::Result<()> {
    let name = format!("host{number}").parse().unwrap();
    inventory::receive(tx, &name, Remit::default(), Err("it is empty".into())).map(drop)
}

#[test]
fn there_may_be_10_000_inventories_and_those_still_take_reports() {
    let mut world = World::new("");
    world.guardian().transact(|tx| (0..10_000).try_for_each(|number| report(tx, number))).unwrap();
    let refusal = world.guardian().transact(|tx| report(tx, 10_000)).unwrap_err();
    assert_eq!(refusal.code, "too-many-inventories");
    world.guardian().transact(|tx| report(tx, 0)).unwrap();
}
