//! What the registry forgets, and what it must not.

use std::collections::HashSet;
use std::time::Duration;

use saltward_proto::messages::Outcome;
use saltward_proto::ssh::Publish;
use saltward_proto::{Contact, MinionId, Secret, Token};

use super::world::{World, id, key};
use crate::api::Scope;
use crate::commands::provisioner::{self, Credential};
use crate::commands::{ssh, tokens};

const SETTINGS: &str = "heartbeat = '1s'\nforget-after = '1d'\n[pools.web]\nshare-ssh-keys = true";

/// The first round finds which tokens are dead.
fn tidy_after(world: &mut World, hours: u64) {
    world.tidy();
    world.now = world.now.after(Duration::from_secs(hours * 3600));
    world.tidy();
}

fn grant(world: &mut World, credential: &Secret, id: &MinionId) -> Secret {
    let contact = Contact { servers: vec!["salt".parse().unwrap()], pins: vec![key(0).id()] };
    let credential = Credential::Secret(credential.clone());
    let grant = world
        .guardian()
        .transact(|tx| provisioner::grant(tx, &credential, id.clone(), None))
        .unwrap()
        .reveal(contact, &Default::default(), None);
    grant.token.expose().parse::<Token>().unwrap().secret.unwrap()
}

fn prune(world: &mut World) {
    world.pass(5);
    assert_eq!(world.prune(|_| Some(HashSet::new())).unwrap().changed.len(), 1);
}

#[test]
fn autoscaling_leaves_nothing_but_the_archive_and_the_log() {
    let mut world = World::new(SETTINGS);
    let mut churn = |numbers: std::ops::Range<usize>, hours| {
        for number in numbers {
            let (id, key) = (id(&format!("web{number}")), key(number));
            world.token(Scope::Grant(id.clone()));
            let grant = world.token(Scope::Grant(id.clone()));
            assert_eq!(world.enrol(&id, &key, Some(&grant)), Outcome::Accepted);
            let publish = Publish { id: id.clone(), keys: Default::default(), addresses: Vec::new() };
            world
                .guardian()
                .transact(|tx| ssh::publish(tx, key.id(), "192.0.2.1".parse().ok(), publish))
                .unwrap();
            assert!(world.guardian().leave(&id, key.id(), Some(1)).unwrap());
            world.token(Scope::Grant(id));
        }
        tidy_after(&mut world, hours);
        ["tokens", "ssh_keys", "ssh_shares", "seen", "work", "stale_caches", "incarnations"]
            .map(|table| world.cx().count_rows(table))
    };
    assert_eq!(churn(0..7, 23), [21, 7, 7, 0, 0, 0, 7]);
    assert_eq!(churn(7..7, 3), [0, 0, 1, 0, 0, 0, 7]);
    assert_eq!(churn(7..30, 26), [0, 0, 1, 0, 0, 0, 30]);
}

#[test]
fn a_revocation_outlasts_the_tidying_of_its_token() {
    let (mut world, web1) = (World::new(SETTINGS), id("web1"));
    let token = world.pool_token();
    world.enrol(&web1, &key(0), Some(&token));
    prune(&mut world);
    let token_id = world.cx().tokens().unwrap().remove(0).id;
    world.guardian().transact(|tx| tokens::revoke(tx, &token_id)).unwrap();
    tidy_after(&mut world, 48);
    assert_eq!(world.enrol(&web1, &key(0), None), Outcome::Held);
}

#[test]
fn revoking_a_credential_reaches_the_keys_of_its_forgotten_grants() {
    for (is_revoked, outcome) in [(false, Outcome::Reinstated), (true, Outcome::Held)] {
        let (mut world, web1) = (World::new(SETTINGS), id("web1"));
        let credential = world.token(Scope::Provisioner("*".parse().unwrap()));
        let grant = grant(&mut world, &credential, &web1);
        world.enrol(&web1, &key(0), Some(&grant));
        tidy_after(&mut world, 48);
        assert_eq!(world.cx().tokens().unwrap().len(), 2, "the grant of a key that is in use stays");

        prune(&mut world);
        world.tidy();
        let [credential] = &world.cx().tokens().unwrap()[..] else { panic!("the grant stays") };
        if is_revoked {
            world.guardian().transact(|tx| tokens::revoke(tx, &credential.id)).unwrap();
        }
        tidy_after(&mut world, 48);
        assert_eq!(world.enrol(&web1, &key(0), None), outcome);
    }
}

#[test]
fn a_wall_clock_that_jumps_costs_no_pool_token() {
    let mut world = World::new(SETTINGS);
    let (token, now) = (world.pool_token(), world.now);
    world.now.wall += jiff::SignedDuration::from_hours(24 * 365);
    world.tidy();
    world.now = now;
    assert_eq!(world.enrol(&id("web1"), &key(0), Some(&token)), Outcome::Accepted);
}
