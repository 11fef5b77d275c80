//! A change of the key that two masters share.

use saltward_tests::{Site, files, fingerprint, wait_until};

use crate::pair::Pair;

fn give_key(site: &mut Site, public: &str) {
    site.server.stop();
    files::write(&site.master.pki_dir().join("master.pub"), public);
    site.server.start();
}

#[test]
fn agents_follow_once_both_masters_have_the_new_key_and_neither_is_paused() {
    let Some(mut pair) = Pair::offline("") else { return };
    let machine = pair.a.heartbeating("web1", "default");
    let trusted =
        || std::fs::read_to_string(machine.minion.master_key_file()).ok().map(|it| fingerprint(&it));
    let former = trusted();
    let new = pair.a.key();

    give_key(&mut pair.a, &new.public);
    pair.b.server.wait_for_problem("master-keys-differ");
    pair.a.server.wait_for_heartbeats("web1", 2);
    assert_eq!(trusted(), former);

    pair.b.server.run("pause").succeeds();
    give_key(&mut pair.b, &new.public);
    wait_until("the masters to agree", || pair.a.server.json("master key")["hold"] == "paused");
    pair.a.server.wait_for_heartbeats("web1", 2);
    assert_eq!((trusted(), pair.a.server.problem("master-keys-differ")), (former, None));

    pair.b.server.run("resume").succeeds();
    wait_until("the new key", || trusted() == Some(new.fingerprint()) && machine.minion.restarts() == 1);
    for site in pair.sites() {
        wait_until("both to know", || site.server.json("master key")["agents_with_key"] == 1);
    }
}

#[test]
fn forgetting_the_last_master_with_some_key_is_a_change() {
    let Some(mut pair) = Pair::offline("") else { return };
    let changes = |site: &Site| site.server.json("log --event master-key-changed").as_array().unwrap().len();
    let name = pair.name_of_b();
    let new = pair.a.key();
    give_key(&mut pair.a, &new.public);
    assert_eq!(changes(&pair.a), 1);
    pair.b.server.stop();
    wait_until("it to be forgotten", || pair.a.server.run(&format!("master forget {name}")).code == Some(0));
    wait_until("the second change", || changes(&pair.a) == 2);
}
