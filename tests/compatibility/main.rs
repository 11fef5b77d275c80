//! What each release stored and sent still opens, and is still answered. See `README.md` beside this.

mod stage;

use saltward_proto::datagram::{Head, Lease, Verdict};
use saltward_tests::{Postgres, Site, files, is_root, skip};
use serde_json::Value;
use stage::{Stage, share_host_key};

/// These need only keep their type.
const TIMES: &[&str] = &["time", "last_seen", "last_seen_in_salt", "asked_at", "stamp", "seq"];
const RANDOM: &[&str] = &["token", "token_id", "lease.cookie", "lease.secret"];
const WORDING_AND_PATHS: &[&str] = &["message", "next", "salt_config_dir"];

/// Whether `now` has all that `then` had.
fn assert_covers(now: &Value, then: &Value, path: &str) {
    let varying = [TIMES, RANDOM, WORDING_AND_PATHS].concat();
    let is_a_matter_of_time = |state: &Value| state == "alive" || state == "silent";
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().for_each(|(name, then)| assert_covers(&now[name], then, &format!("{path}.{name}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_covers(now, then, path));
        }
        _ if is_a_matter_of_time(now) && is_a_matter_of_time(then) => {}
        _ if varying.iter().any(|name| path.ends_with(&format!(".{name}"))) => {
            assert_eq!(std::mem::discriminant(now), std::mem::discriminant(then), "{path}");
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn check(stage: &Stage, site: &Site) {
    for (line, then) in stage.read("commands.json").as_object().unwrap() {
        assert_covers(&site.server.json(line), then, line);
    }
    // A backup lets nobody in until then.
    site.server.run("resume").succeeds();
    for exchange in stage.read("requests.json").as_array().unwrap() {
        let (path, (status, reply)) = (exchange["path"].as_str().unwrap(), stage.send(site, exchange));
        assert_eq!(exchange["status"], status, "{path}: {reply}");
        assert_covers(&reply, &exchange["reply"], path);
    }

    let mut machine = stage.machine(site);
    assert_covers(
        &machine.run("status --json").succeeds().json(),
        &stage.read("agent-status.json"),
        "status",
    );
    machine.start_agent();
    site.server.wait_for_heartbeats("web1", 2);
    for (kind, id, outcome) in [("grant", "granted", "accepted"), ("pool", "web9", "accepted")] {
        site.machine()
            .enroll(stage.read("tokens.json")[kind].as_str().unwrap(), &format!("--id {id}"))
            .outcome(outcome);
    }
    site.machine().enroll(stage.read("tokens.json")["public"].as_str().unwrap(), "--id asking").fails(75);
}

/// One test, since every recorded token names the same port.
#[test]
fn every_release_still_works_on_both_engines_and_from_its_backup() {
    let releases = files::names(&stage::releases());
    assert!(!releases.is_empty());
    for stage in releases.iter().map(|release| Stage::of(release)) {
        // An empty registry has nothing to say, so the block can come only from what the agent stored.
        let mut site = stage.site();
        files::remove(&site.server.state_dir().join("registry.db"));
        site.server.start();
        share_host_key(&mut stage.machine(&site));
        drop(site);

        let mut site = stage.site();
        site.server.start();
        check(&stage, &site);
        drop(site);

        let mut site = stage.site();
        files::remove(&site.server.identity_file());
        std::fs::copy(stage.0.join("backup.db"), site.server.state_dir().join("registry.db")).unwrap();
        site.server.start();
        check(&stage, &site);
        drop(site);

        let mut site = stage.site();
        let Some(database) = Postgres::start(&site.master.sandbox) else { continue };
        site.server.configure(&format!("database = '{}'\n{}", database.url(), stage::SETTINGS));
        site.server.run("migrate").succeeds();
        site.server.start();
        check(&stage, &site);
    }
}

/// The recorded port stays closed: none of this needs a server.
#[test]
fn an_upgraded_agent_takes_the_marks_of_the_machine_that_it_finds_itself_on() {
    if !is_root() {
        return skip("namespaces need root");
    }
    let site = Site::offline("");
    for release in ["0.1.0", "0.2.0"] {
        let machine = Stage::of(release).machine(&site).booted_as("web1", 1);
        let key = machine.minion.key();
        files::write(&machine.minion.id_file(), "image");
        machine.run("--json enroll --if-needed").outcome("unchanged");
        assert_eq!(files::read(&machine.minion.id_file()), "web1");
        // An earlier agent opens only this version, and skips the fields that it does not know.
        assert_eq!(files::count(&machine.state_dir().join("state.json"), r#""version": 1,"#), 1);

        let copy = site.machine().copied_from(&machine).booted_as("web2", 2);
        for machine in [&machine, &copy] {
            files::remove(&machine.minion.pem_file());
            machine.run("enroll --if-needed").succeeds();
        }
        assert_eq!(machine.minion.key(), key);
        assert!(!files::snapshot(&copy.root).values().any(|text| text.contains("PRIVATE KEY")));
    }
}

#[test]
fn datagrams_are_made_and_read_as_in_every_release_that_has_them() {
    let stages = files::names(&stage::releases()).into_iter().map(|release| Stage::of(&release));
    let recorded: Vec<_> =
        stages.filter(|it| it.0.join("datagram.json").exists()).map(|it| it.read("datagram.json")).collect();
    assert!(!recorded.is_empty());
    for then in recorded {
        let lease: Lease = serde_json::from_value(then["lease"].clone()).unwrap();
        assert_eq!(then["beat"], hex::encode(lease.beat(Head { nonce: 1, turn: 2 })));
        let answer = hex::decode(then["answer"].as_str().unwrap()).unwrap();
        assert_eq!(lease.read_answer(&answer, 1).unwrap().0, Verdict::Again);
    }
}
