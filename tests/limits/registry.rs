//! What Salt's key store and an id's past can cost.

use std::collections::BTreeSet;

use saltward_tests::{Folder, Site, files, fingerprint, public_key, wait_until};

use crate::{MIB, cap, capped_site, memory_taken};

/// Gives the first ended key of web1 that many copies, each with an identity of its own.
const MULTIPLY_PAST_KEYS: &str = "
import sqlite3, sys
registry = sqlite3.connect(sys.argv[1])
registry.row_factory = sqlite3.Row
def insert(table, row):
    registry.execute(f'INSERT INTO {table} ({\", \".join(row)}) VALUES ({\", \".join(\"?\" * len(row))})', list(row.values()))
old = dict(registry.execute(\"SELECT * FROM incarnations WHERE minion = 'web1' ORDER BY began\").fetchone())
lives = registry.execute('SELECT * FROM liveness WHERE incarnation = ?', [old['id']]).fetchall()
for number in range(int(sys.argv[2])):
    insert('incarnations', {**old, 'id': f'copy{number}', 'key_id': f'{number:064x}'})
    for life in lives:
        insert('liveness', {**life, 'incarnation': f'copy{number}'})
registry.commit()
";

fn admit(site: &Site, id: &str, key: &str) {
    let file = site.master.sandbox.path("admitted.pub");
    files::write(&file, key);
    site.server.run(&format!("admit {id} --public-key {} --yes", file.display())).succeeds();
}

/// `SALTWARD_PENDING` gives another number of ids.
#[test]
fn a_banned_key_that_is_padded_and_pending_under_many_ids_costs_the_registry_little() {
    let count: usize = std::env::var("SALTWARD_PENDING").map_or(600, |count| count.parse().unwrap());
    let mut site = capped_site("");
    let banned = public_key(0);
    admit(&site, "web1", &banned);
    admit(&site, "web2", &public_key(1));
    site.server.run(&format!("ban web1 --fingerprint {} --yes", fingerprint(&banned))).succeeds();

    let paddings = ["\n", " ", "x"].map(|filler| banned.clone() + &filler.repeat(15_000 - banned.len()));
    for number in 0..count {
        site.master.place(Folder::Pending, &format!("junk{number}"), &paddings[number % paddings.len()]);
    }
    wait_until("each file to be listed or removed", || {
        let listed = BTreeSet::from_iter(site.server.ids("--state pending"));
        site.master.ids(Folder::Pending).iter().all(|id| listed.contains(id))
    });
    site.server.run("ban web2 --yes").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), [""; 0]);

    site.server.stop();
    let size = site.server.state_dir().join("registry.db").metadata().unwrap().len() as usize;
    println!("the registry has {} KiB for {count} ids", size / 1024);
    assert!(size < MIB + count * 2500);
}

#[test]
fn show_of_an_id_with_6000_past_keys_takes_no_more_memory_than_of_another() {
    let mut site = Site::offline("");
    for number in 0..8 {
        admit(&site, ["web1", "web2"][number % 2], &public_key(number));
    }
    site.server.stop();
    let registry = site.server.state_dir().join("registry.db");
    site.master.python(MULTIPLY_PAST_KEYS, &[registry.to_str().unwrap(), "6000"]).succeeds();
    site.server.start();
    cap(&site);
    let show = |id: &str| site.server.json(&format!("show {id}"))["keys"].as_array().unwrap().len();

    let shown = show("web2");
    assert!(memory_taken(&site, || assert_eq!(show("web1"), shown)) < 5 * MIB);
}
