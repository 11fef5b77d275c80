//! A CI job as a provisioner, with a proof and no credential.

use saltward_tests::{Folder, Issuer, Sandbox, Site, files, public_key};
use serde_json::json;

use crate::last_logged;

#[test]
fn a_job_grants_admits_retires_and_reports_within_its_rule_and_nowhere_else() {
    let issuer = Issuer::new(&Sandbox::default());
    let site = Site::offline(
        &(issuer.minion_rule() + &issuer.rule("ci", "role = 'provisioner'\nmatch = 'ci-*'\npool = 'ci'")),
    );
    let (runner, file) = (site.machine(), |name: &str, text: &str| {
        files::write(&site.master.sandbox.path(name), text);
        site.master.sandbox.path(name).display().to_string()
    });
    let public = file("public.token", &site.server.token("--public"));
    let with = |flag: &str, line: &str| runner.run(&format!("--json {line} --token-file {public} {flag}"));
    let job = |line: &str| with(&issuer.flag_for(json!({})), line);

    let grant = job("grant ci-1").succeeds().json();
    site.machine().with_key().enroll(grant["token"].as_str().unwrap(), "").outcome("accepted");
    job(&format!("admit ci-2 --public-key {}", file("key.pub", &public_key(2)))).succeeds();
    assert_eq!(site.server.ids("--pool ci"), ["ci-1", "ci-2"]);
    assert_eq!(site.server.json("log ci-2 --actor join:ci")[0]["event"], "token-created");

    site.enrolled("ci-3", "other");
    let listed = ["ci-1", "ci-3"].map(|name| json!({ "id": name, "name": name, "state": "stopped" }));
    let report = file("report.json", &json!({ "scope": "ci", "machines": listed }).to_string());
    assert_eq!(job(&format!("inventory ci {report}")).succeeds().json()["stopped"], 1);
    job(&format!("retire ci-3 --fingerprint {}", site.master.accepted("ci-3").unwrap()))
        .fails(77)
        .says("another pool");
    let other_pool = job("grant ci-3").succeeds().json();
    site.machine().with_key().enroll(other_pool["token"].as_str().unwrap(), "").fails(75);

    job("grant web1").fails(77);
    assert!(last_logged(&site.server, "web1").contains("outside the rule's match"));
    with(&issuer.flag_for(json!({ "project": "other" })), "grant ci-4").fails(77);
    assert!(last_logged(&site.server, "ci-4").contains("/project is other"));

    // Whoever sees a job's proof, as in its log, cannot use it again.
    let seen = site.master.sandbox.path("seen");
    with(
        &crate::command_flag(&format!("{} | tee {}", issuer.command(json!({})), seen.display())),
        "grant ci-5",
    )
    .succeeds();
    with(&format!("--proof-file {}", seen.display()), "grant ci-5").fails(77).says("another key");
    // Nor does a provisioner's proof enrol a machine.
    site.machine()
        .with_key()
        .enroll(&site.server.token("--public"), &format!("--id ci-6 {}", issuer.flag_for(json!({}))))
        .fails(77);

    job(&format!("retire ci-1 --grant {}", grant["token_id"])).succeeds();
    assert_eq!(site.master.ids(Folder::Accepted), ["ci-2", "ci-3"]);
}

#[test]
fn a_minions_proof_makes_no_grant() {
    let issuer = Issuer::new(&Sandbox::default());
    let (site, public) =
        (Site::offline(&issuer.minion_rule()), issuer.keys_file().with_file_name("public.token"));
    files::write(&public, &site.server.token("--public"));
    site.machine()
        .run(&format!("grant web1 --token-file {} {}", public.display(), issuer.flag("web1", "i-1")))
        .fails(77);
    assert_eq!(site.server.json("token list"), json!([]));
}
