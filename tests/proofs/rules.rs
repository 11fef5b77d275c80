//! Join rules, with an issuer whose keys are in a file.

use saltward_tests::{Folder, Issuer, Page, Sandbox, Site, files, page_settings, wait_until};
use serde_json::json;

use crate::{command_flag, last_logged};

fn site_with(settings: &str) -> (Site, Issuer, String) {
    let issuer = Issuer::new(&Sandbox::default());
    let site = Site::offline(&format!("{settings}\n{}", issuer.minion_rule()));
    let public = site.server.token("--public");
    (site, issuer, public)
}

#[test]
fn a_machine_that_an_operator_removed_stays_out_with_any_key_and_one_that_left_does_not() {
    let (site, issuer, public) = site_with("");
    let enrol = |id: &str, machine: &str| {
        let new = site.machine().with_key();
        (new.enroll(&public, &format!("--id {id} {}", issuer.flag(id, machine))), new)
    };
    let [_, _, _, leaver] =
        ["deleted", "retired", "stays", "leaver"].map(|id| enrol(id, id)).map(|(said, machine)| {
            said.outcome("accepted");
            machine
        });
    files::remove(&site.master.folder(Folder::Accepted).join("deleted"));
    site.server.wait_for_state("deleted", "retired");
    site.server.run("retire retired").succeeds();
    leaver.run("leave").succeeds();

    enrol("deleted", "deleted").0.fails(75).says("deleted or rejected");
    enrol("renamed", "retired").0.fails(75).says("was retired");
    let pool_token = site.server.token("--match * --pool web");
    site.machine()
        .with_key()
        .enroll(&pool_token, &format!("--id retired {}", issuer.flag("retired", "retired")))
        .fails(75);
    assert_eq!(site.master.ids(Folder::Accepted), ["stays"]);

    enrol("leaver", "leaver").0.outcome("accepted");
    enrol("retired", "another").0.outcome("accepted");
    site.server.run("approve deleted").succeeds();
    let row = site.server.row("deleted");
    assert_eq!(
        (&row["joined"], &row["pool"]),
        (&json!({ "by": "approval", "rule": "web", "machine": "deleted" }), &json!("web"))
    );
}

#[test]
fn how_each_machine_got_in_is_shown_and_outlasts_a_rotation() {
    let (site, issuer, public) = site_with(&page_settings());
    site.enrolled("granted", "web");
    site.machine().with_key().enroll(&site.server.token("--match *"), "--id pooled").outcome("accepted");
    site.agentless("found");
    let adopted = site.agentless("adopted");
    adopted.enroll(&public, &issuer.flag("adopted", "i-1")).outcome("adopted");
    let proven = site.machine().with_key();
    proven.enroll(&public, &format!("--id proven {}", issuer.flag("proven", "<b>i-2"))).outcome("accepted");
    proven.run("rotate --json").outcome("rotated");
    site.server.report("lab", &[("granted", "stopped")]).succeeds();

    let ways = ["granted", "pooled", "found", "adopted", "proven"]
        .map(|id| site.server.row(id)["joined"]["by"].clone());
    assert_eq!(ways, ["grant", "pool-token", "salt", "salt", "proof"]);
    assert_eq!(
        (&site.server.row("adopted")["pool"], &site.server.row("adopted")["joined"]["machine"]),
        (&json!("web"), &json!("i-1"))
    );
    site.server.run("list --wide").says("pool-token").says("lab:stopped");
    site.server.run("show granted").says("with a grant").says("as i-granted in the inventory lab");
    let page = Page::signed_in(&site.server, &site.server.operator("alice", "viewer"));
    assert!(page.get("/machine?id=granted").text.contains("as i-granted in the inventory lab"));
    let text = page.get("/machine?id=proven").text;
    assert!(text.contains("i-2 by the join rule web") && !text.contains("<b>i-2"), "{text}");
}

#[test]
fn a_key_that_is_taken_out_of_the_file_stops_counting_with_no_reload() {
    let (site, issuer, public) = site_with("");
    let old = Issuer::with_key(&site.master.sandbox, &site.key());
    let (machine, claims) = (site.machine().with_key(), json!({ "name": "web1", "machine": "i-1" }));
    std::fs::copy(old.keys_file(), issuer.keys_file()).unwrap();
    let is_taken = |issuer: &Issuer| {
        !machine
            .enroll(&public, &format!("--id web1 {}", issuer.flag_for(claims.clone())))
            .mentions("proof is refused")
    };
    wait_until("the old key to count", || is_taken(&old));
    issuer.rotate_to(&site.key());
    wait_until("the old key to go", || !is_taken(&old));
    assert!(is_taken(&issuer));
}

#[test]
fn a_proof_command_that_fails_is_named_and_keeps_out_no_machine_that_has_a_token() {
    let (site, issuer, public) = site_with("");
    for (command, code, said) in [
        ("no-such-program", 78, "not found"),
        ("echo 'no route' >&2; exit 7", 69, "no route"),
        ("true", 78, "is empty"),
        ("yes", 78, "12 KiB"),
        ("echo '{\"value\": \"a.b.c\"}'", 78, "not a JWT"),
    ] {
        site.machine()
            .with_key()
            .enroll(&public, &format!("--id web1 --wait 0s {}", command_flag(command)))
            .fails(code)
            .says(said);
    }
    assert_eq!(site.server.ids(""), [""; 0]);
    site.machine()
        .with_key()
        .enroll(&site.server.grant("web1"), "--proof-command false")
        .outcome("accepted")
        .says("going on without");

    // Its first try fails, as early in a boot.
    let (machine, marker) = (site.machine().with_key(), site.master.sandbox.path("tried"));
    let command = format!(
        "! mkdir {} && {}",
        marker.display(),
        issuer.command(json!({ "name": "web2", "machine": "i-2" }))
    );
    files::append(&machine.config_file(), &format!("proof-command = {}\n", toml::Value::from(command)));
    machine.enroll(&public, "--id web2").outcome("accepted");
    let logs = files::read(&site.server.log_file()) + &site.server.run("log").stdout;
    assert!(!logs.contains("eyJ"), "a proof is in a log");
}

#[test]
fn the_running_agent_goes_on_asking_with_the_proof_that_a_flag_named() {
    let (site, issuer, public) = site_with("[pools.web]\nreplace-after = 'never'");
    site.enrolled("web1", "web");
    let mut machine = site.machine().with_key();
    machine.enroll(&public, &format!("--id web1 {}", issuer.flag("web1", "i-1"))).fails(75);
    site.server
        .run(&format!("retire web1 --fingerprint {}", site.master.accepted("web1").unwrap()))
        .succeeds();
    machine.start_agent();
    wait_until("its key to be in", || site.master.accepted("web1") == Some(machine.fingerprint()));
    assert!(last_logged(&site.server, "--event accepted").contains("by the join rule web"));
}

#[test]
fn join_test_says_what_each_rule_makes_of_a_proof_and_needs_no_server() {
    let (mut site, issuer, _) = site_with("");
    site.server.stop();
    site.server.configure(
        &(issuer.minion_rule()
            + &issuer.rule("ci", "role = 'provisioner'\nmatch = 'ci-*'\naudience = 'saltward'")),
    );
    let test = |claims, arguments: &str| {
        site.server
            .run(&format!("join test {} {arguments}", issuer.save(&issuer.command(claims), "any").display()))
    };
    let tried = test(json!({ "name": "web1", "machine": 7 }), "--json").succeeds().json();
    assert_eq!((&tried["rules"][1]["id"], &tried["rules"][1]["machine"]), (&json!("web1"), &json!("7")));
    assert_eq!(tried["rules"][0]["fault"], "the claim /aud is not saltward");
    test(json!({ "name": "web1", "machine": 7 }), "--id web2").exits(77).says("give the id web1");
    test(json!({ "name": "web1" }), "").exits(77).says("/machine is missing");
    test(json!({ "aud": "saltward" }), "--id ci-1").succeeds().says("ci: accepted as a provisioner");
    test(json!({ "project": "\u{1b}[2J" }), "")
        .exits(77)
        .says("/project is \\u{1b}[2J, and the rule wants shop");
    test(json!({ "iss": "elsewhere" }), "").exits(77).says("/iss is elsewhere");
}
