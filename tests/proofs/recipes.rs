//! The jq recipes, against samples that follow each platform's documentation.
//! No platform is asked.

use std::path::Path;

use saltward_tests::{Site, files, run};
use serde_json::{Value, json};

#[test]
fn each_jq_recipe_makes_a_report_that_the_server_believes() {
    let site = Site::offline("");
    let ec2 = |id: &str, state: &str, tags: Value| json!({ "InstanceId": id, "State": { "Name": state }, "Tags": tags });
    let named = |name: &str| json!([{ "Key": "team", "Value": "shop" }, { "Key": "Name", "Value": name }]);
    let instances = [
        ec2("i-1", "running", named("up")),
        ec2("i-2", "stopping", named("off")),
        ec2("i-3", "terminated", Value::Null),
    ];
    let listed = |up: &str, off: &str| json!([{ "id": "1", "name": "up", "status": up }, { "id": "2", "name": "off", "status": off }]);
    ["up", "off", "i-3"].iter().for_each(|id| drop(site.agentless(id)));
    for (name, flags, output, gone) in [
        ("ec2", "", json!({ "Reservations": [{ "Instances": instances }] }).to_string(), 1),
        ("gce", "", listed("RUNNING", "TERMINATED").to_string(), 0),
        ("incus", "", listed("Running", "Frozen").to_string(), 0),
        (
            "libvirt",
            "nR",
            " Id   Name   State\n-----------------------\n 1    up     running\n -    off    shut off\n\n"
                .into(),
            0,
        ),
    ] {
        let (input, recipes) = (
            site.master.sandbox.path(name),
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../packaging/inventory"),
        );
        files::write(&input, &output);
        let mut jq = site.master.sandbox.command("jq");
        let report = run(jq
            .args(["--arg", "scope", "lab", &format!("-{flags}f")])
            .arg(recipes.join(format!("{name}.jq")))
            .arg(input));
        let reply = site.server.report_text(name, &report.succeeds().stdout).succeeds().json();
        assert_eq!([&reply["running"], &reply["stopped"], &reply["gone"]], [1, 1, gone], "{name}");
    }
}
