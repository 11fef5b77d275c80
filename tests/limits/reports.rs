//! Inventories' reports, the only large bodies.

use saltward_tests::{Folder, Site, public_key};
use serde_json::json;

use crate::{MIB, capped_site, code, memory_taken, padded, post_claiming, post_text, provisioner_secret};

const WEB1: &str = r#""id":"i-1","name":"web1","state":"stopped""#;

/// The route and the bearer token of a provisioner, and of an admin.
fn doors(site: &Site) -> [(&'static str, String); 2] {
    [
        ("/v1/inventory", provisioner_secret(site)),
        ("/v1/operator/inventories/report", site.server.operator("ann", "admin")),
    ]
}

fn site_with_web1() -> Site {
    let site = capped_site("");
    site.master.place(Folder::Accepted, "web1", &public_key(0));
    site.server.wait_for_state("web1", "unmanaged");
    site
}

#[test]
fn six_hundred_thousand_objects_in_an_unread_field_cost_little_memory() {
    let site = site_with_web1();
    let objects = vec![r#"{"":0}"#; 600_000].join(",");
    let in_a_machine =
        format!(r#"{{"name":"lab","report":{{"scope":"lab","machines":[{{{WEB1},"tags":[{objects}]}}]}}}}"#);
    let beside_machines =
        format!(r#"{{"name":"lab","report":{{"scope":"lab","tags":[{objects}],"machines":[]}}}}"#);
    let beside_report =
        format!(r#"{{"name":"lab","tags":[{objects}],"report":{{"scope":"lab","machines":[{{{WEB1}}}]}}}}"#);
    assert!(in_a_machine.len() > 4 * MIB);

    for ((path, bearer), for_an_unknown_field) in doors(&site).into_iter().zip(["ok", "bad-request"]) {
        let taken = memory_taken(&site, || {
            assert_eq!(post_text(&site, path, &bearer, &in_a_machine).1["stopped"], 1);
            assert_eq!(code(post_text(&site, path, &bearer, &beside_machines)), "bad-report");
            assert_eq!(code(post_text(&site, path, &bearer, &beside_report)), for_an_unknown_field);
        });
        assert!(taken < 64 * MIB);
    }
    assert!(site.server.has_flag("web1", "stopped"));
}

#[test]
fn a_report_may_have_8_mib() {
    let site = site_with_web1();
    let report = format!(r#"{{"name":"lab","report":{{"scope":"lab","machines":[{{{WEB1}}}]}}}}"#);
    for (path, bearer) in doors(&site) {
        assert_eq!(code(post_text(&site, path, &bearer, &padded(&report, 8 * MIB))), "ok");
        assert_eq!(code(post_claiming(&site, path, &bearer, 8 * MIB + 1, "")), "too-large");
    }
}

#[test]
fn a_report_is_refused_before_its_body_has_come_unless_its_sender_has_a_credential() {
    let site = capped_site("");
    let codes = doors(&site).map(|(path, _)| code(post_claiming(&site, path, "guess", 8 * MIB, "")));
    assert_eq!(codes, ["token-unknown", "bad-credential"]);
}

#[test]
fn a_viewers_report_is_not_parsed() {
    let site = capped_site("");
    let viewer = site.server.operator("vic", "viewer");
    let reply = post_text(&site, "/v1/operator/inventories/report", &viewer, &padded("no JSON", 8 * MIB));
    assert_eq!(code(reply), "needs-role");
}

#[test]
fn eight_reports_with_the_most_machines_wait_for_each_other() {
    const MACHINES: usize = 170_000;
    let site = site_with_web1();
    let secret = provisioner_secret(&site);
    let machines = (0..MACHINES).map(|n| format!(r#"{{"id":"{n}","name":"web{n}","state":"gone"}}"#));
    let machines = machines.collect::<Vec<_>>().join(",");
    let report =
        padded(&format!(r#"{{"name":"lab","report":{{"scope":"lab","machines":[{machines}]}}}}"#), 8 * MIB);
    let send = || {
        // On a slow machine some wait for too long, and are told to try again.
        let mut replies = std::iter::repeat_with(|| post_text(&site, "/v1/inventory", &secret, &report));
        let (_, reply) = replies.find(|(status, _)| *status != 503).unwrap();
        assert_eq!([&reply["listed"], &reply["gone"]], [&json!(MACHINES), &json!(1)], "{reply}");
    };

    let taken = memory_taken(&site, || {
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(send);
            }
        })
    });
    assert!(taken < 320 * MIB);
}

#[test]
fn a_scope_and_a_machines_id_may_have_255_bytes() {
    let site = capped_site("");
    for (length, exit_code) in [(255, 0), (256, 77)] {
        let text = "x".repeat(length);
        let long_scope = json!({ "scope": text, "machines": [] });
        let long_id = json!({ "scope": "lab", "machines": [{ "id": text, "state": "running" }] });
        site.server.report_text(&format!("scope{length}"), &long_scope.to_string()).exits(exit_code);
        site.server.report_text(&format!("id{length}"), &long_id.to_string()).exits(exit_code);
    }
}
