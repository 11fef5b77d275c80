//! A change of the master's key: logged, held by a pause, paced, and followed up.

use std::time::Instant;

use saltward_tests::{
    Folder, Machine, Master, Salt, Sandbox, Site, UNHURRIED, Wire, files, fingerprint, public_key, strings,
    wait_for, wait_until,
};
use serde_json::{Value, json};

use crate::guide;

const GUIDE: &str = "master-key.md";

/// The key that the minion trusts. `None` for the moment in which the agent replaces it.
pub fn trusted(machine: &Machine) -> Option<String> {
    std::fs::read_to_string(machine.minion.master_key_file()).ok().map(|text| fingerprint(&text))
}

fn key_in_folder(master: &Master) -> Option<String> {
    Some(fingerprint(&files::read(&master.pki_dir().join("master.pub"))))
}

fn shown_key(site: &Site) -> Option<String> {
    site.server.json("master key")["fingerprint"].as_str().map(str::to_owned)
}

/// The groups of one list of `master key --json`, as an object of ids by cause.
fn by_cause(report: &Value, list: &str) -> Value {
    let groups = report[list].as_array().unwrap().iter();
    groups.map(|group| (group["cause"].as_str().unwrap(), group["ids"].clone())).collect()
}

fn not_signed_in(site: &Site) -> Value {
    by_cause(&site.server.json("master key"), "not_signed_in")
}

fn changes(site: &Site) -> usize {
    site.server.json("log --event master-key-changed").as_array().unwrap().len()
}

/// For a master that does not run. It happens while the server is down.
fn change_key_offline(site: &mut Site) -> Option<String> {
    site.server.stop();
    files::write(&site.master.pki_dir().join("master.pub"), &site.key().public);
    site.server.start();
    key_in_folder(&site.master)
}

// Two of the agents have a running minion. With `SALTWARD_MINIONS=20`, all do.
on_salt!(twenty_agents_follow_a_new_key_and_a_minion_with_no_agent_is_named: V3006, V3008);
fn twenty_agents_follow_a_new_key_and_a_minion_with_no_agent_is_named(salt: Salt) {
    const SETTINGS: &str = "heartbeat = '4s'\nminion-grace = '1h'";
    let minions = std::env::var("SALTWARD_MINIONS").map_or(2, |count| count.parse().unwrap());
    let mut site = Site::live(salt, SETTINGS);
    site.master.place(Folder::Accepted, "lone-dead", &public_key(1));
    let mut lone = site.agentless("lone");
    // On Salt 3006 these go on arriving with the former key, and must not pass for a sign-in.
    lone.minion.configure("beacons: {status: [{interval: 2}, {time: [all]}]}");
    lone.minion.sign_in();
    let former = wait_for("the master's key", || shown_key(&site));
    let ids: Vec<_> = (0..20).map(|number| format!("web{number:02}")).collect();
    let mut fleet: Vec<_> = ids.iter().map(|id| site.enrolled(id, "default")).collect();
    fleet.iter_mut().for_each(Machine::start_agent);
    fleet.iter_mut().take(minions).for_each(|machine| machine.minion.sign_in());
    let off: Vec<_> = (0..20).step_by(4).collect();
    let on: Vec<_> = (0..20).filter(|number| !off.contains(number)).collect();
    let named = |numbers: &[usize]| json!(numbers.iter().map(|&number| &ids[number]).collect::<Vec<_>>());
    off.iter().for_each(|&number| fleet[number].switch_off());
    let expected = json!({ "no-agent": ["lone", "lone-dead"], "agent-silent": named(&off) });
    wait_until("the forecast", || by_cause(&site.server.json("master key"), "would_not_follow") == expected);
    assert_eq!((changes(&site), not_signed_in(&site)), (0, json!({})));

    guide::on_master(&mut site, &guide::block(GUIDE, "saltward pause"));
    let move_away = if matches!(salt, Salt::V3008) { "config.get id" } else { "mv master.pem" };
    guide::on_master(&mut site, &guide::block(GUIDE, move_away));
    let new = key_in_folder(&site.master);
    assert_ne!(new, Some(former.clone()));
    wait_until("the new key to be known", || shown_key(&site) == new);
    assert_eq!((changes(&site), &site.server.json("master key")["former"]), (1, &json!(former)));

    // Salt alone: the minion is locked out, although the master says that it accepts it.
    let bus = site.master.bus();
    wait_until("an attempt to sign in", || {
        site.master.run("salt --async lone test.ping");
        bus.events("salt/auth").iter().any(|event| event["id"] == "lone" && event["act"] == "accept")
    });
    let log = site.master.sandbox.log(&lone.root, "salt-minion");
    wait_until("the minion to refuse the master", || files::count(&log, "The master key has changed") > 0);
    assert!(!bus.tags().iter().any(|tag| tag.ends_with("/ret/lone")));
    site.server.wait_for_master_up();
    lone.minion.stop();

    // Most of the waiting agents have no running minion, and now that would be found out.
    site.server.reconfigure("heartbeat = '4s'\nminion-grace = '1s'");
    site.server.wait_for_heartbeats("web01", 1);
    wait_until("lone to be unseen", || site.server.ids("--unseen-for 2s").contains(&"lone".into()));
    let pruned = site.server.run("prune --unseen-for 1s --match lone* --yes");
    pruned.says("lone: left alone: it may be silent only because the master's key has changed");
    assert_eq!(
        (site.master.accepted("lone"), site.master.accepted("lone-dead")),
        (Some(lone.fingerprint()), None)
    );
    site.server.wait_for_heartbeats("web01", 1);
    assert_eq!(site.server.logged("minion-down"), [""; 0]);
    site.server.reconfigure(SETTINGS);

    assert!(fleet.iter().all(|it| trusted(it) == Some(former.clone()) && it.minion.restarts() == 0));
    let expected = json!({ "no-agent": ["lone"], "agent-silent": named(&off), "waiting": named(&on) });
    wait_until("each cause", || not_signed_in(&site) == expected);
    let status = site.server.run("status").exits(1).says("the agent waits, since saltward is paused");
    status.says("lone has not signed in since the master's key changed: there is no agent");

    let resumed = Instant::now();
    guide::on_master(&mut site, &guide::block(GUIDE, "saltward resume"));
    let has_followed = |machine: &Machine| trusted(machine) == new && machine.minion.restarts() == 1;
    wait_until("the running agents", || on.iter().all(|&number| has_followed(&fleet[number])));
    println!("{} agents had the key after {:.0?}", on.len(), resumed.elapsed());
    assert_eq!(site.server.json("master key")["agents_with_key"], on.len());
    for &number in &off {
        if number < minions {
            fleet[number].minion.start();
        }
        fleet[number].start_agent();
    }
    let without_minion: Vec<_> = (minions..20).collect();
    let mut expected = json!({ "no-agent": ["lone"] });
    if !without_minion.is_empty() {
        expected["no-answer"] = named(&without_minion);
    }
    wait_until("every minion with an agent to answer", || not_signed_in(&site) == expected);
    println!("{minions} minions had answered after {:.0?}", resumed.elapsed());
    let pinged =
        site.master.run(&format!("salt --static --out=json -t 60 -L {} test.ping", ids[..minions].join(",")));
    assert_eq!(pinged.json(), ids[..minions].iter().map(|id| (id.as_str(), true)).collect::<Value>());
    wait_until("one restart each", || fleet.iter().all(has_followed));

    guide::shell(&site, &guide::block(GUIDE, "jq -j"));
    let by_hand = guide::block(GUIDE, "cp new-master.pub")
        .replace("/etc/salt/pki/minion", lone.minion.pki_dir().to_str().unwrap());
    guide::shell(&site, by_hand.strip_suffix("systemctl restart salt-minion\n").unwrap());
    lone.minion.start();
    wait_until("the mended minion to answer", || not_signed_in(&site).get("no-agent").is_none());
    assert_eq!(changes(&site), 1);
}

/// Salt 3008 reads only `ID.pem`, and makes a new pair where the id is another.
#[test]
fn salt_3008s_own_pair_outlasts_other_files_in_place_of_its_links_and_a_move_to_a_new_host() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3008).started();
    let key = key_in_folder(&master);
    let mut machine = Machine::new(&master).with_key();
    machine.minion.configure("id: web1");
    master.place(Folder::Accepted, "web1", &machine.minion.key().public);
    machine.minion.sign_in();
    master.stop();
    let other = master.sandbox.key();
    for (name, text) in [("master.pem", &other.private), ("master.pub", &other.public)] {
        files::remove(&master.pki_dir().join(name));
        files::write(&master.pki_dir().join(name), text);
    }
    master.start();
    master.wait_for_ping("web1");

    let mut old = Site::around(master, "");
    assert_eq!(Some(wait_for("the master's key", || shown_key(&old))), key);
    machine.enroll(&old.server.token("--public"), "").outcome("adopted");
    machine.start_agent();
    old.server.wait_for_heartbeats("web1", 2);
    assert_eq!((trusted(&machine), machine.minion.restarts()), (key.clone(), 0));

    let new = old.move_to_new_host(Salt::V3008, |old, new| {
        new.master.configure("id: new-host");
        new.server.port = old.server.port;
        old.master.stop();
        guide::shell(old, &guide::block("operations.md", "config.get id"));
    });

    new.master.wait_for_ping("web1");
    assert_eq!(Some(wait_for("the master's key", || shown_key(&new))), key);
    assert!(new.master.pki_dir().join("new-host.pem").exists());
    new.server.wait_for_heartbeats("web1", 2);
    assert_eq!((trusted(&machine), machine.minion.restarts(), changes(&new)), (key, 0, 0));
}

#[test]
fn with_signed_keys_a_minion_follows_by_itself_and_is_left_alone() {
    let mut master = Master::new(&Sandbox::default(), Salt::V3007);
    master.configure("master_sign_pubkey: True");
    master.start();
    let mut site = Site::around(master, "");
    let mut machine = site.machine().with_key();
    machine.minion.configure("verify_master_pubkey_sign: True");
    let signing_key = files::read(&site.master.pki_dir().join("master_sign.pub"));
    files::write(&machine.minion.pki_dir().join("master_sign.pub"), &signing_key);
    machine.enroll(&site.server.grant("web1"), "").outcome("accepted");
    machine.start_agent();
    machine.minion.sign_in();
    wait_for("the master's key", || shown_key(&site));

    guide::on_master(&mut site, &guide::block(GUIDE, "saltward pause"));
    guide::on_master(&mut site, &guide::block(GUIDE, "mv master.pem"));
    wait_until("the change to be logged", || changes(&site) == 1);
    wait_until("the minion to answer", || not_signed_in(&site) == json!({}));
    site.server.run("resume").succeeds();
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!((trusted(&machine), machine.minion.restarts()), (key_in_folder(&site.master), 0));
    // While the master was starting, master.pub was not the key that it had last used. That is checked again later.
    wait_until("a server with no problem", || site.server.status()["ok"] == true);
}

#[test]
fn agents_take_turns_and_the_server_remembers_who_has_had_one() {
    let mut site = Site::offline("restarts-per-minute = 1");
    let ids = ["web1", "web2", "web3"];
    let fleet = ids.map(|id| site.heartbeating(id, "default"));
    let new = change_key_offline(&mut site);
    let followers = || fleet.iter().filter(|it| trusted(it) == new && it.minion.restarts() == 1).count();
    wait_until("the first turn", || followers() == 1);
    ids.iter().for_each(|id| site.server.wait_for_heartbeats(id, 2));
    assert_eq!((followers(), &site.server.json("master key")["agents_with_key"]), (1, &json!(1)));
    // An agent whose heartbeat is late is named as silent instead.
    wait_until("status to name the pace", || {
        site.server.run("status").exits(1).mentions("the agent waits for its turn")
    });

    site.server.run("pause").succeeds();
    site.server.stop();
    site.server.configure("");
    site.server.start();
    ids.iter().for_each(|id| site.server.wait_for_heartbeats(id, 2));
    assert_eq!((followers(), &site.server.json("master key")["agents_with_key"]), (1, &json!(1)));

    site.server.run("resume").succeeds();
    wait_until("the others", || followers() == 3);
    assert_eq!(changes(&site), 1);
}

#[test]
fn a_burst_of_agents_gets_no_more_turns_than_the_pace_allows_and_all_in_the_end() {
    let mut site = Site::offline("restarts-per-minute = 60");
    let ids: Vec<_> = (0..10).map(|number| format!("web{number}")).collect();
    let keys: Vec<_> = ids.iter().map(|id| site.enrolled(id, "default").minion.key()).collect();
    change_key_offline(&mut site);
    let wires: Vec<_> = keys.iter().map(|key| Wire::to(&site.server, Some(key))).collect();
    let began = Instant::now();
    wait_until("every turn", || {
        let pulses = ids
            .iter()
            .zip(&wires)
            .map(|(id, wire)| wire.post("/v1/heartbeat", &json!({ "id": id, "run": 1 })).1);
        let told = pulses.filter(|pulse| !pulse["master_key"].is_null()).count() as u64;
        // Five seconds' worth may go at once. One more allows for the rounding of both clocks.
        assert!((6..=7 + began.elapsed().as_secs()).contains(&told), "{told} after {:?}", began.elapsed());
        told == 10
    });
}

#[test]
fn during_a_pause_no_reply_names_the_new_key_except_to_a_new_machine() {
    let mut site = Site::offline("");
    let mut machine = site.enrolled("web1", "default");
    let former = trusted(&machine);
    site.server.run("pause").succeeds();
    let new = change_key_offline(&mut site);

    // These are all the fields that an agent of any version acts on.
    let key = machine.minion.key();
    let wire = Wire::to(&site.server, Some(&key));
    let told = || {
        let enrolment = wire.post("/v1/enroll", &json!({ "id": "web1", "public_key": key.public })).1;
        let pulse = wire.post("/v1/heartbeat", &json!({ "id": "web1", "run": 1 })).1;
        let terms = wire.post("/v1/sign-in", &json!({ "id": "web1", "faults": [] })).1;
        assert_eq!((&enrolment["outcome"], &pulse["enrolled"]), (&json!("unchanged"), &json!(true)));
        [&enrolment["master"]["public_key"], &pulse["master_key"], &terms["key"], &terms["public_key"]]
            .map(|field| !field.is_null())
    };
    assert_eq!(told(), [false; 4]);
    machine.run("enroll").exits(1).says("master-key-changed").says("it is not this machine's turn");
    assert_eq!((trusted(&machine), machine.minion.restarts()), (former.clone(), 0));
    assert_eq!(machine.problems(), ["master-key-changed"]);
    site.server.run("show web1").says("has not signed in since the master's key changed");

    let newcomer = site.enrolled("web2", "default");
    assert_eq!(trusted(&newcomer), new);
    assert!(!site.server.run("show web2").mentions("has not signed in"));

    site.server.run("resume").succeeds();
    wait_until("the pause to end", || told() == [true; 4]);
    machine.start_agent();
    wait_until("the new key", || trusted(&machine) == new);
}

#[test]
fn a_change_that_is_taken_back_during_a_pause_restarts_nothing() {
    let mut site = Site::offline("");
    let machine = site.heartbeating("web1", "default");
    let file = site.master.pki_dir().join("master.pub");
    let former = files::read(&file);
    site.server.run("pause").succeeds();
    change_key_offline(&mut site);
    site.server.stop();
    files::write(&file, &former);
    site.server.start();
    site.server.run("resume").succeeds();
    wait_until("its turn", || site.server.json("master key")["agents_with_key"] == 1);
    site.server.wait_for_heartbeats("web1", 2);
    assert_eq!((trusted(&machine), machine.minion.restarts()), (Some(fingerprint(&former)), 0));
    assert_eq!(changes(&site), 2);
}

#[test]
fn a_new_key_of_its_own_does_not_get_a_machine_round_a_pause() {
    let mut site = Site::offline("");
    let machine = site.enrolled("web1", "default");
    let former = trusted(&machine);
    site.server.run("pause").succeeds();
    change_key_offline(&mut site);
    machine.run("rotate").succeeds();
    site.assert_accepts("web1", &machine);
    assert_eq!(trusted(&machine), former);
}

#[test]
fn minions_that_will_not_follow_are_named_before_and_after_to_those_who_may_see_them() {
    let mut site = Site::offline(UNHURRIED);
    let former = key_in_folder(&site.master);
    let mut pinned = site.enrolled("web-pinned", "default");
    pinned.minion.overrule(&format!("master_finger: '{}'", former.as_ref().unwrap()));
    pinned.start_agent();
    let mut stuck = site.enrolled("db-stuck", "default");
    files::write(&stuck.config_file(), "restart-minion = ['false']\n");
    stuck.start_agent();
    let forecast = json!({ "master-finger": ["web-pinned"] });
    wait_until("the forecast", || by_cause(&site.server.json("master key"), "would_not_follow") == forecast);

    let new = change_key_offline(&mut site);
    let expected = json!({ "master-finger": ["web-pinned"], "cannot-restart": ["db-stuck"] });
    wait_until("both causes", || {
        site.server.problem("cannot-sign-in").is_some() && not_signed_in(&site) == expected
    });
    assert_eq!(trusted(&pinned), former);
    let viewer = site.server.operator("vera", "viewer --match web*");
    let report = site.server.run_with(&viewer, "master key --json").succeeds().json();
    assert_eq!((by_cause(&report, "not_signed_in"), &report["agents"]), (forecast, &json!(1)));
    assert!(!site.server.run_with(&viewer, "status").says("web-pinned").mentions("db-stuck"));

    pinned.minion.overrule(&format!("master_finger: '{}'", new.as_ref().unwrap()));
    wait_until("the pinned key", || trusted(&pinned) == new && pinned.minion.restarts() == 1);
}

#[test]
fn a_large_group_is_counted_whole_and_listed_in_part() {
    let master = Master::new(&Sandbox::default(), Salt::V3008).with_folders();
    (0..1001)
        .for_each(|number| master.place(Folder::Accepted, &format!("old{number:04}"), &public_key(number)));
    let site = Site::around(master, "");
    let groups = site.server.json("master key")["would_not_follow"].take();
    assert_eq!(strings(&groups, "cause"), ["no-agent"]);
    assert_eq!((&groups[0]["count"], groups[0]["ids"].as_array().unwrap().len()), (&json!(1001), 1000));
    site.server.run("master key").succeeds().says("old0019 and 981 more");
}
