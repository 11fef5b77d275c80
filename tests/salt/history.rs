//! The first day: what Salt's own files say of keys that saltward has never seen in use.

use std::path::Path;

use saltward_tests::{
    Folder, Machine, Master, Salt, Sandbox, Server, Site, files, public_key, strings, wait_until,
};
use serde_json::{Value, json};

/// Backdates whatever Salt keeps under the name of `id`.
fn backdate(folder: &Path, id: &str, days: u64) {
    for name in files::names(folder) {
        match name.strip_suffix(".p").unwrap_or(&name) == id {
            true => files::backdate(&folder.join(name), days),
            false => backdate(&folder.join(name), id, days),
        }
    }
}

fn minion_at(site: &Site, id: &str, address: &str) -> Machine {
    let machine = site.agentless(id);
    machine.minion.configure(&format!("grains: {{ipv4: [127.0.0.1, {address}], fqdn: {id}.example.com}}"));
    machine
}

fn not_started(master: Master) -> Site {
    Site { server: Server::new(&master, "ping-interval = 'never'"), master }
}

fn offline() -> Site {
    not_started(Master::new(&Sandbox::default(), Salt::V3008).with_folders())
}

fn note_on<'a>(notes: &'a Value, id: &str) -> &'a str {
    notes.as_array().unwrap().iter().find(|note| note["id"] == id).expect(id)["message"].as_str().unwrap()
}

on_salt!(the_long_dead_are_found_on_the_first_day: V3006, V3007, V3008);
fn the_long_dead_are_found_on_the_first_day(salt: Salt) {
    let mut site = not_started(Master::new(&Sandbox::default(), salt).started());
    let grains = minion_at(&site, "dead", "192.0.2.1").minion.call("grains.item os osrelease saltversion");
    minion_at(&site, "laptop", "192.0.2.2").minion.call("test.ping");
    let mut idle = minion_at(&site, "idle", "192.0.2.3");
    idle.minion.sign_in();
    site.master.place(Folder::Accepted, "unused", &public_key(1));
    for id in ["dead", "laptop", "idle", "unused"] {
        backdate(&site.master.root, id, if id == "unused" { 45 } else { 400 });
    }
    // Only its job's return shows that the laptop was here.
    backdate(&site.master.cache_dir().join("jobs"), "laptop", 3);
    site.server
        .run("doctor")
        .succeeds()
        .says("4 accepted keys: 3 with no trace in Salt for a month, and 2 of those");

    site.server.start();
    let plain = site.server.run("prune --unseen-for 30d --yes").succeeds();
    assert!(!plain.says("has watched for").says("--history would add 3 keys").mentions("nothing to do"));
    assert_eq!((site.master.ids(Folder::Accepted).len(), site.server.ids("--unseen-for 30d").len()), (4, 0));
    assert_eq!(site.server.ids("--unseen-for 30d --history"), ["dead", "idle", "unused"]);

    let preview = site.server.json("prune --unseen-for 30d --history");
    assert_eq!(strings(&preview["changed"], "id"), ["dead", "unused"]);
    assert_eq!(note_on(&preview["skipped"], "idle"), "it answered the ping");
    let os = format!("{} {}", grains["os"].as_str().unwrap(), grains["osrelease"].as_str().unwrap());
    let dead = note_on(&preview["changed"], "dead");
    assert!([&os, "192.0.2.1", "400 d ago"].iter().all(|fact| dead.contains(fact)), "{dead}");
    site.server.run("list --match laptop").says("3 d ago in Salt");
    site.server
        .run("show laptop")
        .says("last trace in Salt 3 d ago")
        .says("accepted 400 d ago")
        .says("192.0.2.2");
    assert_eq!(site.server.ids("--seen-within 7d --history"), ["idle", "laptop"]);

    site.server.run("prune --unseen-for 30d --history --yes").succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), ["idle", "laptop"]);
    assert!(
        !["minions/dead", "grains/dead.p"].iter().any(|path| site.master.cache_dir().join(path).exists())
    );
    site.server.stop();
    site.server.start();
    let found = site.server.json("list --address 192.0.2.1");
    assert_eq!(
        (&found[0]["id"], &found[0]["state"], found.get(1)),
        (&json!("dead"), &json!("retired"), None)
    );
    let machine = &found[0]["machine"];
    assert_eq!((&machine["os"], &machine["salt_version"]), (&json!(os), &grains["saltversion"]));
    assert_eq!(machine["host_name"], "dead.example.com");

    site.server.run("restore dead").succeeds();
    assert_eq!(site.server.ids("--unseen-for 30d --history"), [""; 0]);
    idle.minion.overrule("grains: {os: Upgraded, osrelease: '2'}");
    idle.minion.call("pillar.items");
    wait_until("the new grains", || site.server.row("idle")["machine"]["os"] == "Upgraded 2");
}

#[test]
fn with_another_cache_there_is_no_history_and_no_key_looks_dead() {
    for (config, why) in
        [("cache: redis", "another driver"), ("minion_data_cache: False", "minion_data_cache")]
    {
        let mut site = offline();
        site.master.configure(config);
        site.master.place_old(Folder::Accepted, "web1", &public_key(1), 400);
        site.server.run("doctor").succeeds().says("there is no history").says(why);
        site.server.start();
        for line in ["list --unseen-for 30d --history", "prune --unseen-for 30d --history"] {
            assert!(!site.server.run(line).succeeds().says("there is no history").mentions("web1"));
        }
        site.server.run("show web1").says("there is no history");
        assert_eq!(site.server.row("web1")["last_seen_in_salt"], Value::Null);
        assert_eq!(site.server.ids("--older-than 399d"), ["web1"]);
    }
}

#[test]
fn every_key_of_a_large_store_gets_its_age() {
    let mut site = offline();
    for number in 0..1001 {
        site.master.place_old(
            Folder::Accepted,
            &format!("web{number}"),
            &public_key(number),
            29 + number as u64 % 2,
        );
    }
    site.server
        .run("doctor")
        .says("1001 accepted keys: 500 with no trace in Salt for a month, and 0 of those");
    site.server.start();
    let count = |time: &str| site.server.ids(&format!("--unseen-for {time} --history")).len();
    assert_eq!(["29d", "30d", "31d"].map(count), [1001, 500, 0]);
}

#[test]
fn keys_that_are_not_accepted_have_ages_and_are_pruned_by_state() {
    let mut site = offline();
    let keys = [
        (Folder::Accepted, "web1", 400),
        (Folder::Denied, "web1", 400),
        (Folder::Pending, "old", 400),
        (Folder::Pending, "new", 2),
        (Folder::Rejected, "bad", 400),
    ];
    for (number, (folder, id, days)) in keys.into_iter().enumerate() {
        site.master.place_old(folder, id, &public_key(number), days);
    }
    site.server.start();
    site.server.run("list --state pending --match new").says("2 d ago in Salt");
    assert_eq!(
        site.server.run("list --ids --state pending --state denied --older-than 30d").stdout,
        "old\nweb1\n"
    );
    let left = || Folder::ALL.map(|folder| site.master.ids(folder).join(" "));
    let (prune, before) = ("prune --unseen-for 30d --state pending --state denied", left());

    site.server.run(&format!("{prune} --yes")).says("--history would add 2 keys");
    site.server
        .run(&format!("{prune} --history"))
        .says("became pending 400 d ago")
        .says("was denied 400 d ago");
    site.server.run(&format!("{prune} --history --yes --dry-run")).says("would be pruned");
    assert_eq!(left(), before);
    site.server.run(&format!("{prune} --history --yes")).succeeds();
    assert_eq!(left(), ["web1", "new", "", "bad"]);
    site.server.run("prune --unseen-for 30d --state rejected --history --yes").succeeds();
    assert_eq!(left(), ["web1", "new", "", ""]);

    let fingerprint = saltward_tests::fingerprint(&public_key(2));
    site.server.run(&format!("restore old --fingerprint {fingerprint}")).succeeds();
    assert_eq!(site.master.accepted("old"), Some(fingerprint));
}

#[test]
fn an_old_pending_key_whose_minion_still_asks_is_not_unseen() {
    let site = Site::live(Salt::V3006, "");
    let mut machine = site.machine().with_key();
    machine.minion.configure("id: web1");
    site.master.place_old(Folder::Pending, "web1", &machine.minion.key().public, 400);
    let unseen = || site.server.ids("--state pending --unseen-for 30d --history");
    wait_until("the key to be listed", || unseen() == ["web1"]);
    machine.minion.start();
    wait_until("its sign-in to count", || unseen().is_empty());
    site.server.run("show web1").says("became pending 400 d ago, last tried to sign in");
}
