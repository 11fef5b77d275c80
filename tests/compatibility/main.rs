//! What each release stored and sent still opens, and is still answered. See `README.md` beside this.

mod stage;

use saltward_tests::{Postgres, Site, Wire, files};
use serde_json::Value;
use stage::{Stage, share_host_key};

/// Whether `now` has all that `then` had. Times and random values need only keep their type.
fn assert_covers(now: &Value, then: &Value, path: &str) {
    const VARYING: [&str; 8] = ["time", "last_seen", "token", "token_id", "message", "next", "stamp", "seq"];
    let is_a_matter_of_time = |state: &Value| state == "alive" || state == "silent";
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => {
            then.iter().for_each(|(name, then)| assert_covers(&now[name], then, &format!("{path}.{name}")))
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter().zip(then).for_each(|(now, then)| assert_covers(now, then, path));
        }
        _ if is_a_matter_of_time(now) && is_a_matter_of_time(then) => {}
        _ if VARYING.iter().any(|name| path.ends_with(&format!(".{name}"))) => {
            assert_eq!(std::mem::discriminant(now), std::mem::discriminant(then), "{path}");
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn check(stage: &Stage, site: &Site) {
    for (line, then) in stage.read("commands.json").as_object().unwrap() {
        assert_covers(&site.server.json(line), then, line);
    }
    for exchange in stage.read("requests.json").as_array().unwrap() {
        let (path, key) =
            (exchange["path"].as_str().unwrap(), exchange["key"].as_str().map(|name| stage.key(name)));
        let (status, reply) = Wire::to(&site.server, key.as_ref()).post(path, &exchange["request"]);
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
