//! A listing while keys change.

use saltward_proto::messages::Outcome;

use super::world::{World, id, key};
use crate::api::{KeyRow, List};
use crate::views::list;

#[test]
fn a_key_that_goes_while_rows_are_being_sent_is_still_listed() {
    let mut world = World::new("");
    let (token, ids) = (world.pool_token(), ["web1", "web2", "web3"].map(id));
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(world.enrol(id, &key(number), Some(&token)), Outcome::Accepted);
    }
    let (cx, mut listed) = (world.cx(), Vec::new());
    let take = |row: KeyRow| {
        cx.roster.update(&ids[2], None, false);
        listed.push(row.id);
    };
    list::keys(cx, &List::default(), take).unwrap();
    assert_eq!(listed, ids);
}
