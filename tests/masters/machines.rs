//! What one server knows of a machine, or has asked of it, all do.

use saltward_tests::{Folder, UNHURRIED, files, public_key, strings, wait_until};

use crate::pair::Pair;

#[test]
fn facts_and_traces_from_one_masters_cache_count_on_the_other() {
    let Some(Pair { a, b, link: _link, database: _database }) = Pair::offline("") else { return };
    for (number, id) in ["dead", "laptop"].into_iter().enumerate() {
        a.master.place_old(Folder::Accepted, id, &public_key(number), 400);
    }
    wait_until("the keys to spread", || b.master.ids(Folder::Accepted).len() == 2);
    let grains = b.master.cache_dir().join("grains/laptop.p");
    files::make_dir(grains.parent().unwrap());
    std::fs::write(&grains, b"\x82\xa2os\xa6Debian\xa4ipv4\x91\xa9192.0.2.1").unwrap();
    wait_until("the facts", || a.server.row("laptop")["machine"]["os"] == "Debian");
    for site in [&a, &b] {
        wait_until("the ages", || site.server.ids("--unseen-for 30d --history") == ["dead"]);
    }

    a.server.run("retire laptop --reason lost").succeeds();
    assert_eq!(b.server.ids("--address 192.0.2.1"), ["laptop"]);
    assert_eq!(
        strings(&b.server.json("log laptop --since 1h --event retired --actor operator"), "reason"),
        ["lost"]
    );

    b.master.place_old(Folder::Pending, "stray", &public_key(3), 400);
    a.server.wait_for_state("stray", "pending");
    a.server.run("prune --unseen-for 30d --history --state pending --yes").succeeds();
    assert_eq!(b.master.ids(Folder::Pending), [""; 0]);
}

#[test]
fn a_rotation_that_is_asked_at_one_server_is_made_at_another_and_reaches_both_masters() {
    let Some(pair) = Pair::offline(UNHURRIED) else { return };
    let machine = pair.a.heartbeating("web1", "default");
    let old = machine.fingerprint();
    pair.b.server.wait_for_state("web1", "alive");
    pair.b.server.run("rotate web1 --dry-run").says("It would change 1 id");
    assert_eq!(pair.a.server.status()["key_rotations_owed"], 0);
    pair.b.server.run("rotate web1").succeeds().says("web1: rotated to");
    wait_until("the machine to install it", || machine.fingerprint() != old);
    [&pair.a, &pair.b].iter().for_each(|site| site.assert_accepts("web1", &machine));
}
