//! What inventories' reports do to keys. The provisioners' scenarios have them from real LXC.

use saltward_tests::{Folder, Issuer, Machine, Salt, Sandbox, Site, Wire, files, public_key, wait_until};
use serde_json::{Value, json};

const SETTINGS: &str = "confirm-gone-after = '2s'\nping-timeout = '8s'\n[pools.web]\nretire-when-gone = true";

/// Sends the report again and again, until `condition` holds.
#[track_caller]
fn report_until(site: &Site, machines: &[(&str, &str)], what: &str, condition: impl Fn() -> bool) {
    wait_until(what, || site.server.report("lab", machines).code == Some(0) && condition());
}

fn state(site: &Site, id: &str) -> Value {
    site.server.row(id)["platform"]["state"].take()
}

#[test]
fn a_gone_machine_loses_its_key_at_once_unless_it_shows_life_and_is_reinstated_if_it_returns() {
    let site = Site::live(Salt::V3008, SETTINGS);
    let (_heartbeats, mut answers) = (site.heartbeating("heartbeats", "web"), site.working("answers", "web"));
    answers.kill_agent();
    let mut returns = site.enrolled("returns", "web");
    let _others =
        [site.enrolled("protected", "web"), site.enrolled("other-pool", "db"), site.agentless("agentless")];
    site.server.wait_for_state("agentless", "unmanaged");
    site.server.run("pool set web agentless").succeeds();
    site.server.run("protect protected").succeeds();

    let ids = ["heartbeats", "answers", "returns", "protected", "other-pool", "agentless"];
    site.server.report("lab", &ids.map(|id| (id, "gone"))).succeeds();
    wait_until("the dead to go", || {
        ["returns", "agentless"].iter().all(|id| site.master.accepted(id).is_none())
    });
    site.server.wait_for_problem("agent-silent");
    assert_eq!(site.master.ids(Folder::Accepted), ["answers", "heartbeats", "other-pool", "protected"]);
    site.server.run("show returns").says("because its machine was gone").says("gone since");

    // The platform goes on saying so, and is not believed again.
    returns.start_agent();
    site.server.wait_for_state("returns", "alive");
    returns.kill_agent();
    site.server.run("restore --since 1h --only gone").succeeds();
    site.enrolled("control", "web");
    let all = Vec::from_iter(ids.into_iter().chain(["control"]).map(|id| (id, "gone")));
    report_until(&site, &all, "the control to go", || site.master.accepted("control").is_none());
    assert_eq!(site.master.ids(Folder::Accepted).len(), ids.len());
    assert_eq!(site.server.logged("retired").len(), 3);
}

#[test]
fn a_stopped_machine_outlasts_retire_after_and_prune_for_as_long_as_reports_come() {
    let site = Site::live(Salt::V3006, "");
    let [_stopped, _running] = ["stopped", "running"].map(|id| site.enrolled(id, "web"));
    let machines = [("stopped", "stopped"), ("running", "running")];
    site.server.report("lab", &machines).succeeds();
    site.server.configure("[pools.web]\nretire-after = '2s'");
    site.server.reload();
    wait_until("the other to go", || site.master.accepted("running").is_none());
    site.server.run("prune --unseen-for 1s --yes").succeeds().says("only stopped");
    assert!(site.master.accepted("stopped").is_some() && site.server.has_flag("stopped", "stopped"));

    site.server.configure("inventory-stale-after = '2s'\n[pools.web]\nretire-after = '2s'");
    site.server.reload();
    site.server.wait_for_problem("inventory-stale");
    wait_until("its key to go too", || site.master.accepted("stopped").is_none());
    site.server.run("inventory forget lab").succeeds();
    assert_eq!(
        (site.server.problem("inventory-stale"), site.server.json("inventory list")),
        (None, json!([]))
    );
}

#[test]
fn the_successor_of_a_gone_machine_waits_for_no_timer_and_is_not_taken_for_it() {
    let issuer = Issuer::new(&Sandbox::default());
    let site =
        Site::live(Salt::V3008, &format!("{SETTINGS}\nreplace-after = '1h'\n{}", issuer.minion_rule()));
    let (public, pool_token) = (site.server.token("--public"), site.server.token("--match * --pool web"));
    let start = |machine: &Machine, id: &str, number: u8| match id {
        "proven" => machine
            .start_enrolling(&public, &format!("--id proven {}", issuer.flag(id, &format!("i-{number}")))),
        _ => machine.start_enrolling(&pool_token, "--id named"),
    };
    let ids = ["proven", "named"];
    let report = |machines: &[(&str, &str, &str)]| {
        let listed =
            machines.iter().map(|(id, name, state)| json!({ "id": id, "name": name, "state": state }));
        site.server
            .report_text("lab", &json!({ "scope": "lab", "machines": Value::from_iter(listed) }).to_string())
            .succeeds();
    };
    ids.iter().for_each(|id| drop(start(&site.machine().with_key(), id, 1).finish().outcome("accepted")));
    report(&[("i-1", "another name", "running"), ("n-1", "named", "running")]);
    let successors = ids.map(|_| site.machine().with_key());
    let asking = [0, 1].map(|place| start(&successors[place], ids[place], 2));
    wait_until("both to wait", || site.server.ids("--state held").len() == 2);

    // As EC2 lists them: the old for an hour yet, and one of the new not yet.
    let listed = [("i-1", "proven", "gone"), ("i-2", "proven", "running"), ("n-1", "named", "gone")];
    report(&listed);
    asking.into_iter().for_each(|it| drop(it.finish().succeeds()));
    report(&listed);
    ids.iter().zip(&successors).for_each(|(id, machine)| site.assert_accepts(id, machine));
    assert_eq!(ids.map(|id| state(&site, id)), [json!("running"), Value::Null]);
}

#[test]
fn only_two_good_reports_far_enough_apart_make_an_absent_machine_gone() {
    let site = Site::offline("confirm-gone-after = '1h'");
    let _machines = ["web1", "web2"].map(|id| site.enrolled(id, "web"));
    let (both, one) = ([("web1", "stopped"), ("web2", "running")], [("web2", "running")]);
    site.server.report("lab", &both).succeeds();
    (0..2).for_each(|_| assert_eq!(site.server.report("lab", &one).json()["missing"], 1));
    assert_eq!(site.server.report("lab", &both).json()["missing"], 0);

    site.server.configure("confirm-gone-after = '1s'");
    site.server.reload();
    let machines = json!([{ "id": "i-web2", "name": "web2", "state": "running" }]);
    let bad = [
        (json!({ "scope": "lab", "machines": [] }).to_string(), "lists no machine"),
        (json!({ "scope": "other", "machines": machines }).to_string(), "its scope is other"),
        (
            json!({ "scope": "lab", "machines": machines, "time": "2020-01-01T00:00:00Z" }).to_string(),
            "its time",
        ),
        (
            json!({ "scope": "lab", "machines": [{ "id": "i-web1", "state": "TERMINATED" }] }).to_string(),
            "TERMINATED",
        ),
        (json!({ "scope": "lab", "machines": machines }).to_string()[..40].to_owned(), "EOF"),
        (json!({ "scope": "lab" }).to_string(), "machines"),
        (json!({ "scope": "lab", "machines": machines, "Partial": true }).to_string(), "Partial"),
        (String::new(), "no text"),
    ];
    let began = site.server.json("inventory list")[0]["reported"].clone();
    let partial = json!({ "scope": "lab", "machines": machines, "partial": true }).to_string();
    let mut times = std::collections::BTreeSet::from([began.to_string()]);
    wait_until("several seconds of reports that prove nothing", || {
        for (text, cause) in &bad {
            site.server.report_text("lab", text).fails(77).says(cause);
            assert!(
                site.server.problem("bad-inventory").unwrap()["message"].as_str().unwrap().contains(cause)
            );
        }
        site.server.report_text("lab", &partial).succeeds();
        times.insert(site.server.json("inventory list")[0]["reported"].to_string());
        times.len() > 3
    });
    assert_eq!(
        (state(&site, "web1"), &site.server.row("web1")["platform"]["missing"]),
        (json!("stopped"), &json!(false))
    );
    assert_eq!(site.server.problem("bad-inventory"), None);

    report_until(&site, &one, "web1 to be gone", || state(&site, "web1") == "gone");
    assert_eq!(site.server.logged("reported"), ["web1", "web1"]);
}

#[test]
fn a_provisioner_reports_only_within_its_glob_its_pool_and_its_own_inventory() {
    let site = Site::offline("");
    let _machines =
        [("lab-1", "lab"), ("lab-2", "web"), ("web1", "lab")].map(|(id, pool)| site.enrolled(id, pool));
    let (host, file) = (site.machine(), site.master.sandbox.path("report.json"));
    let listed = ["lab-1", "lab-2", "web1"].map(|id| json!({ "id": id, "name": id, "state": "gone" }));
    files::write(&file, &json!({ "scope": "lab", "machines": listed }).to_string());
    let send = |token: &str, name: &str| {
        host.run(&format!("inventory {name} {} {}", file.display(), site.server.flag_for(token)))
    };
    let own = site.server.token("--match lab-* --provisioner --pool lab");
    send(&own, "host1").succeeds().says("1 gone");
    assert_eq!(
        ["lab-1", "lab-2", "web1"].map(|id| state(&site, id)),
        [json!("gone"), Value::Null, Value::Null]
    );

    send(&site.server.token("--match web* --provisioner --pool lab"), "host1").fails(77).says("another glob");
    send(&site.server.token("--match lab-* --provisioner --pool web"), "host1").fails(77);
    let pool_token =
        site.server.token("--match * --pool lab").parse::<saltward_proto::Token>().unwrap().secret.unwrap();
    let (report, wire) =
        (json!({ "name": "host2", "report": files::read(&file) }), || Wire::to(&site.server, None));
    assert_eq!(
        [
            wire().post("/v1/inventory", &report).0,
            wire().bearing(pool_token.expose()).post("/v1/inventory", &report).0
        ],
        [400, 403]
    );
    assert_eq!(site.server.json("inventory list").as_array().unwrap().len(), 1);

    // A guest that has moved is gone from one host alone.
    site.server.report("host2", &[("lab-1", "running")]).succeeds();
    assert!(state(&site, "lab-1") == "running" && !site.server.has_flag("lab-1", "gone"));
    site.server.run("pool set web lab-1").succeeds();
    send(&own, "host1").succeeds().says("0 gone");
}

#[test]
fn a_report_may_have_thousands_of_machines_and_up_to_4_mib() {
    let site = Site::offline("");
    let ids = Vec::from_iter((0..450).map(|number| format!("web{number}")));
    ids.iter()
        .enumerate()
        .for_each(|(number, id)| site.master.place(Folder::Accepted, id, &public_key(number)));
    wait_until("all to be noticed", || site.server.ids("").len() == ids.len());
    let listed = (0..20_000).map(
        |number| json!({ "id": format!("i-{number}"), "name": format!("web{number}"), "state": "stopped" }),
    );
    let text = format!("{:#}", json!({ "scope": "lab", "machines": Value::from_iter(listed) }));
    let (host, file) = (site.machine(), site.master.sandbox.path("report.json"));
    let line = format!(
        "inventory lab {} {}",
        file.display(),
        site.server.flag_for(&site.server.token("--match * --provisioner"))
    );
    files::write(&file, &(text.clone() + &"\n".repeat((4 << 20) - text.len())));
    host.run(&line).succeeds().says("20000 machines listed").says("450 stopped");
    files::append(&file, "\n");
    host.run(&line).fails(1).says("4 MiB");
    assert_eq!(site.server.report_text("lab", &text).succeeds().json()["stopped"], 450);
}
