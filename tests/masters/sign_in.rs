//! Real minions with two real masters.

use saltward_tests::{Folder, Salt};

use crate::pair::Pair;

fn a_rebuilt_minion_signs_in_to_both(salt: Salt, failover: bool) {
    let Some(mut pair) = Pair::live(salt, "") else { return };
    let old = pair.machine(failover, "a").with_key();
    old.enroll(&pair.a.server.grant("web1"), "").outcome("accepted");
    drop(old);

    // It enrols at one server, and goes straight to the other's master.
    let mut new = pair.machine(failover, "b");
    new.enroll(&pair.a.server.grant("web1"), "").outcome("replaced");
    pair.sites().iter().for_each(|site| site.assert_accepts("web1", &new));
    new.minion.sign_in();
    pair.b.master.wait_for_ping("web1");
    new.run("verify").succeeds();
    if failover {
        assert!(!pair.a.master.answers_ping("web1"));
        pair.b.master.stop();
    }
    pair.a.master.wait_for_ping("web1");
    for site in pair.sites() {
        assert_eq!([site.master.ids(Folder::Denied), site.master.ids(Folder::Pending)].concat(), [""; 0]);
    }
}

#[test]
fn a_rebuilt_failover_minion_signs_in_to_both() {
    a_rebuilt_minion_signs_in_to_both(Salt::V3006, true);
}

#[test]
fn a_rebuilt_all_active_minion_signs_in_to_both() {
    a_rebuilt_minion_signs_in_to_both(Salt::V3008, false);
}
