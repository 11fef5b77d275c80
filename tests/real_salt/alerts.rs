//! The example alerts, run by `promtool test rules` on the series that a real server exports.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use saltward_tests::{Folder, Metrics, Salt, Site, files, run, skip, wait_until};
use serde_json::{Value, json};

const OWED: &str = "saltward_aes_rotation_owed";
const ROTATIONS: &str = r#"saltward_events_total{event="aes-rotated"}"#;
const REFUSALS: &str = r#"saltward_enrolments_total{outcome="refused"}"#;
const RATE_LIMITED: &str = "saltward_rate_limited_total";
const MASTER_UP: &str = "saltward_salt_master_up";
const MINIONS_DOWN: &str = "saltward_minions_down";

/// Prometheus adds this series itself.
const UP: &str = "up";

/// How long each case runs. There is a sample for each minute.
const MINUTES: usize = 360;

/// A healthy server, on which some series take another course.
struct Case {
    alert: &'static str,
    /// Values are in promtool's notation: `5x9` is ten times 5, and `0+2x9` rises by 2.
    series: Vec<(String, String)>,
    /// With `None`, no alert at all may fire at any time.
    firing: Option<Firing>,
}

struct Firing {
    /// It must not fire a minute earlier, and no other alert may fire at any time.
    minute: usize,
    labels: Value,
    summary: String,
}

fn quiet(alert: &'static str, series: &[(&str, &str)]) -> Case {
    let series = series.iter().map(|&(name, values)| (name.to_owned(), values.to_owned())).collect();
    Case { alert, series, firing: None }
}

fn fires(alert: &'static str, series: &[(&str, &str)], minute: usize, labels: Value, summary: &str) -> Case {
    Case { firing: Some(Firing { minute, labels, summary: summary.into() }), ..quiet(alert, series) }
}

fn problem(code: &str) -> String {
    format!(r#"saltward_problems{{code="{code}"}}"#)
}

fn outage_cases() -> Vec<Case> {
    let warning = json!({ "severity": "warning" });
    let down = "saltward on master:9100 is down. Enrolled minions work on, but no machine can be built.";
    let unseen = "A Salt master cannot be reached, so nothing is retired. Run saltward status.";
    let stopped = "salt-minion has stopped on 3 machines that are up. Run saltward status.";
    let master_down = problem("master-down");
    let minion_down = problem("minion-down");
    let master = "SaltwardCannotSeeTheMaster";
    vec![
        fires("SaltwardDown", &[(UP, "0x30")], 5, json!({ "severity": "critical" }), down),
        quiet("SaltwardDown", &[(UP, "0x4 1x30")]),
        fires(master, &[(MASTER_UP, "0x30"), (&master_down, "1x30")], 5, warning.clone(), unseen),
        fires(master, &[(MASTER_UP, "0x30")], 5, warning.clone(), unseen),
        fires(master, &[(&master_down, "1x30")], 5, warning.clone(), unseen),
        quiet(master, &[(MASTER_UP, "0x4 1x30"), (&master_down, "1x4 stale")]),
        fires("SaltMinionDown", &[(MINIONS_DOWN, "3x30"), (&minion_down, "1x30")], 5, warning, stopped),
        quiet("SaltMinionDown", &[(MINIONS_DOWN, "3x4 0x30"), (&minion_down, "1x4 stale")]),
    ]
}

fn problem_cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for code in ["keys-vanished", "brake", "store-unusable", "database-down", "stuck"] {
        let labels = json!({ "severity": "critical", "code": code });
        let summary = format!("saltward has halted: {code}. Run saltward status.");
        cases.push(fires("SaltwardHalted", &[(&problem(code), "1x30")], 2, labels, &summary));
        cases.push(quiet("SaltwardHalted", &[(&problem(code), "1 1 stale")]));
    }
    for code in ["paused", "aes-rotation-stuck", "issuer-down"] {
        let labels = json!({ "severity": "warning", "code": code });
        let summary = format!("saltward reports {code}. Run saltward status.");
        cases.push(fires("SaltwardNeedsAnOperator", &[(&problem(code), "1x30")], 15, labels, &summary));
        cases.push(quiet("SaltwardNeedsAnOperator", &[(&problem(code), "1x14 stale")]));
    }
    cases
}

fn rotation_cases() -> Vec<Case> {
    let alert = "SaltwardRotationOverdue";
    let warning = json!({ "severity": "warning" });
    let summary = "Removed keys can still read Salt's broadcasts.";
    let always = (OWED, "1x360");
    vec![
        // A fleet that rotates hourly, and owes the next rotation at once.
        quiet(alert, &[always, (ROTATIONS, "0x60 1x60 2x60 3x60 4x60 5x60")]),
        // Its server restarts in the third hour.
        quiet(alert, &[always, (ROTATIONS, "7x60 8x60 9x29 0x60 1x60 2x60 3x60")]),
        quiet(alert, &[(OWED, "1x60 0x300"), (ROTATIONS, "0x60 1x300")]),
        fires(alert, &[always], 120, warning.clone(), summary),
        fires(alert, &[always, (ROTATIONS, "0x59 1x300")], 300, warning, summary),
    ]
}

fn enrolment_cases() -> Vec<Case> {
    let alert = "SaltwardEnrolmentsRefused";
    let summary = "Enrolments keep failing, perhaps with an expired token. Run saltward log.";
    let refused = json!({ "severity": "warning", "outcome": "refused" });
    vec![
        fires(alert, &[(REFUSALS, "0x19 7+7x60")], 38, refused, summary),
        quiet(alert, &[(REFUSALS, "0+5x60")]),
        quiet(alert, &[(REFUSALS, "0x19 500x60")]),
        fires(alert, &[(RATE_LIMITED, "0x19 1+1x60")], 30, json!({ "severity": "warning" }), summary),
        quiet(alert, &[(RATE_LIMITED, "0x19 500x60")]),
    ]
}

fn cases() -> Vec<Case> {
    [outage_cases(), problem_cases(), rotation_cases(), enrolment_cases()].into_iter().flatten().collect()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn rules_file() -> PathBuf {
    in_repository("packaging/prometheus/alerts.yml")
}

/// Each series, with its value.
fn scrape(metrics: &Metrics) -> BTreeMap<String, String> {
    let page = metrics.get("/metrics");
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let split = samples.map(|line| line.rsplit_once(' ').unwrap());
    split.map(|(series, value)| (series.to_owned(), value.to_owned())).collect()
}

/// With the labels that Prometheus adds to what it scrapes.
fn as_scraped(series: &str) -> String {
    let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
    format!(r#"{name}{{job="saltward",instance="master:9100",{labels}"#)
}

impl Case {
    fn for_promtool(&self, healthy: &BTreeMap<String, String>) -> Value {
        let steady = |(series, value): (&String, &String)| (series.clone(), format!("{value}x{MINUTES}"));
        let mut all: BTreeMap<_, _> = healthy.iter().map(steady).collect();
        all.insert(UP.into(), format!("1x{MINUTES}"));
        all.extend(self.series.clone());
        let input =
            |(series, values): (&String, _)| json!({ "series": as_scraped(series), "values": values });

        let mut moments = Vec::new();
        let mut ever_fired = Vec::new();
        if let Some(Firing { minute, labels, summary }) = &self.firing {
            let mut labels = labels.clone();
            labels["job"] = "saltward".into();
            labels["instance"] = "master:9100".into();
            let alert = json!({ "exp_labels": labels, "exp_annotations": { "summary": summary } });
            for (minute, alerts) in [(minute - 1, json!([])), (*minute, json!([alert]))] {
                let time = format!("{minute}m");
                moments.push(json!({ "alertname": self.alert, "eval_time": time, "exp_alerts": alerts }));
            }
            ever_fired.push(json!({ "labels": format!(r#"{{alertname="{}"}}"#, self.alert), "value": 1 }));
        }
        let name = format!("{} with {:?}", self.alert, self.series);
        let fired = r#"count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1d]))"#;
        json!({
            "name": name,
            "interval": "1m",
            "input_series": all.iter().map(input).collect::<Vec<_>>(),
            "alert_rule_test": moments,
            "promql_expr_test": [{
                // When this fails, promtool prints only the expression, so the name is a comment in it.
                "expr": format!("{fired} # {name}"),
                "eval_time": format!("{MINUTES}m"),
                "exp_samples": ever_fired,
            }],
        })
    }
}

#[test]
fn every_alert_has_a_case_that_fires_and_one_that_does_not() {
    let rules = files::read(&rules_file());
    let names = rules.lines().filter_map(|line| line.split_once("alert:"));
    let alerts: BTreeSet<_> = names.map(|(_, name)| name.trim()).collect();
    assert!(!alerts.is_empty());
    for is_firing in [true, false] {
        let tested = cases().into_iter().filter(|case| case.firing.is_some() == is_firing);
        assert_eq!(tested.map(|case| case.alert).collect::<BTreeSet<_>>(), alerts, "firing: {is_firing}");
    }
}

/// Has the server count what the alerts read, and returns every series that it then exports.
fn series_in_trouble(site: &mut Site, metrics: &Metrics) -> BTreeSet<String> {
    let value = |series: &str| scrape(metrics).get(series).cloned().unwrap_or_default();
    let ids = ["stolen", "web1", "web2", "web3"];
    let _machines = ids.map(|id| site.enrolled(id, "web"));
    site.server.run("ban stolen").succeeds();
    wait_until("a rotation to be counted", || value(ROTATIONS) == "1");

    site.machine().with_key().enroll(&site.server.token("--match db*"), "--id web4").fails(77);
    assert_eq!(value(REFUSALS), "1");

    ids[1..].iter().for_each(|id| files::remove(&site.master.folder(Folder::Accepted).join(id)));
    wait_until("the loss to be exported", || value(&problem("keys-vanished")) == "1");
    site.master.stop();
    wait_until("the outage to be exported", || {
        value(MASTER_UP) == "0" && value(&problem("master-down")) == "1"
    });
    scrape(metrics).into_keys().collect()
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    if Command::new("promtool").arg("--version").output().is_err() {
        return skip("promtool is missing");
    }
    let metrics = Metrics::default();
    let mut site = Site::live(Salt::V3008, &metrics.setting());
    site.server.wait_for_master_up();
    wait_until("a server with no problem", || site.server.status()["ok"] == true);
    let healthy = scrape(&metrics);
    assert!(healthy.keys().all(|series| series.starts_with("saltward_")), "{healthy:?}");
    // Prometheus would miss the first increase of a counter that appeared only then.
    for counter in [ROTATIONS, REFUSALS, RATE_LIMITED] {
        assert_eq!(healthy.get(counter).map(String::as_str), Some("0"), "{counter}");
    }

    let exported = series_in_trouble(&mut site, &metrics);
    // Other problems take much longer to cause. They differ from these only in their code.
    let source: String = files::snapshot(&in_repository("server/src")).into_values().collect();
    for (series, _) in cases().iter().flat_map(|case| &case.series) {
        let is_problem = series
            .split('"')
            .nth(1)
            .is_some_and(|code| *series == problem(code) && source.contains(&format!("\"{code}\"")));
        assert!(series == UP || exported.contains(series) || is_problem, "{series} is not in {exported:?}");
    }

    let tests: Vec<_> = cases().iter().map(|case| case.for_promtool(&healthy)).collect();
    let file = site.master.sandbox.path("alerts.test.yml");
    files::write(&file, &json!({ "rule_files": [rules_file()], "tests": tests }).to_string());
    run(Command::new("promtool").args(["test", "rules"]).arg(file)).succeeds().says("SUCCESS");
}
