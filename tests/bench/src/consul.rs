//! A sweep beside a loop of `consul acl token delete`, on the same Consul.

use saltward_tests::consul::Lab;

use crate::measure::{compare, finish, time};

/// How many orphans the sweep deletes.
const SWEPT: u32 = 4564;

/// How many the loop deletes, from a Consul that is as full. All would take minutes.
const LOOPED: u32 = 300;

pub fn sweep() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("benchmark");
    let pods: Vec<_> =
        (0..SWEPT + LOOPED).map(|number| realm.pod_metadata(&format!("web-{number}"), None)).collect();
    let tokens = realm.log_in_all(&pods);

    let looped = time(|| {
        for token in &tokens[..LOOPED as usize] {
            finish(&mut lab.consul.command(&format!("acl token delete -id {}", token.accessor)));
        }
    });
    assert_eq!(realm.accessors().len(), SWEPT as usize);
    let swept = time(|| finish(&mut realm.sweep(&realm.settings(""), "--yes")));
    assert!(realm.accessors().is_empty());
    println!("the sweep, {SWEPT} tokens: {swept:.1?}; the loop, {LOOPED} tokens: {looped:.1?}");
    compare("for each token", swept / SWEPT, "consul acl token delete", looped / LOOPED, Some(20.0));
}
