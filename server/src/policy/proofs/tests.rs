use serde_json::json;

use super::*;
use crate::model::tests::id;

fn rule(lines: &str) -> Result<JoinRule, String> {
    let mut table: toml::Table =
        "issuer = 'https://issuer.invalid'\nclaims = { '/project' = 'shop' }".parse().unwrap();
    table.extend(lines.parse::<toml::Table>().unwrap());
    table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())
}

const MINION: &str = "id = 'web-{/vm/name}'\nmachine = '{/vm/arn|last}'\nmatch = 'web-[a-m]*'\n";

#[test]
fn a_proof_fits_only_with_every_claim_its_own_id_and_its_own_audience() {
    let (own, audiences) = (id("web-a"), ["old pin".to_owned(), "new pin".to_owned()]);
    let ask = Ask { id: Some(&own), audiences: Some(&audiences) };
    let good = json!({ "project": "shop", "aud": "new pin", "vm": { "name": "a", "arn": "x/y/i-1" } });
    let fits = Ok(Some(Named { id: own.clone(), machine: "i-1".into() }));
    let project = |found: Option<&str>| {
        Err(Mismatch::Claim { pointer: "/project".into(), found: found.map(Into::into) })
    };
    for (pointer, value, expected) in [
        ("/aud", json!(["other", "old pin"]), fits.clone()),
        ("/aud", json!("other"), Err(Mismatch::Audience)),
        ("/aud", json!(null), Err(Mismatch::Audience)),
        ("/project", json!("shop2"), project(Some("shop2"))),
        ("/project", json!(["shop"]), project(None)),
        ("/project", json!(null), project(None)),
        ("/vm/name", json!("b"), Err(Mismatch::OtherId(id("web-b")))),
        ("/vm/name", json!({}), Err(Mismatch::Lacks("/vm/name".into()))),
        ("/vm/arn", json!("x/"), Err(Mismatch::UnfitMachine)),
        ("/vm/arn", json!("i\u{0}"), Err(Mismatch::UnfitMachine)),
        ("/vm/arn", json!("i".repeat(256)), Err(Mismatch::UnfitMachine)),
        ("/vm/arn", json!("i".repeat(255)), Ok(Some(Named { id: own.clone(), machine: "i".repeat(255) }))),
    ] {
        let mut claims = good.clone();
        *claims.pointer_mut(pointer).unwrap() = value;
        assert_eq!(check(&rule(MINION).unwrap(), &claims, ask), expected, "{claims}");
    }
    let named = |name: &str| {
        check(
            &rule(MINION).unwrap(),
            &json!({ "project": "shop", "vm": { "name": name, "arn": 1 } }),
            Ask::default(),
        )
    };
    assert_eq!(named("z"), Err(Mismatch::OutsideGlob(id("web-z"))));
    assert!(matches!(named("../a"), Err(Mismatch::UnfitId(_))));
    assert_eq!(
        check(&rule(MINION).unwrap(), &good, Ask { audiences: Some(&[]), ..ask }),
        Err(Mismatch::Audience)
    );
}

#[test]
fn a_provisioner_is_kept_to_its_glob_and_a_fixed_audience_takes_the_place_of_the_keys() {
    let rule = rule(
        "role = 'provisioner'\nmatch = 'ci-*'\naudience = 'saltward'\nclaims = { '/repo' = [7, 'eight'] }",
    )
    .unwrap();
    let audiences = ["bound".to_owned()];
    for (repo, audience, asked, expected) in [
        (json!("7"), "saltward", Some("ci-1"), Ok(None)),
        (json!("eight"), "saltward", None, Ok(None)),
        (json!(7), "bound", Some("ci-1"), Err(Mismatch::Audience)),
        (json!(7), "saltward", Some("db1"), Err(Mismatch::OutsideGlob(id("db1")))),
    ] {
        let asked = asked.map(id);
        let ask = Ask { id: asked.as_ref(), audiences: Some(&audiences) };
        assert_eq!(check(&rule, &json!({ "repo": repo, "aud": audience }), ask), expected);
    }
}

#[test]
fn a_parent_fits_only_what_is_directly_under_it() {
    let rule = rule("role = 'provisioner'\nmatch = '*'\nclaims = { '/path|parent' = 'shop' }").unwrap();
    let fits = |path: &str| check(&rule, &json!({ "path": path }), Ask::default()).is_ok();
    assert!(fits("shop/web"));
    for path in ["shop", "shop2/web", "shop/test/web", "other/shop/web", "Shop/web"] {
        assert!(!fits(path), "{path}");
    }
}

#[test]
fn a_rule_that_would_let_anyone_in_or_nobody_is_refused_by_its_fault() {
    for (lines, fault) in [
        (format!("{MINION}claims = {{}}"), "must name your account"),
        (format!("{MINION}claims = {{ '/iss' = 'x', '/aud' = 'y' }}"), "must name your account"),
        (format!("{MINION}claims = {{ project = 'shop' }}"), "not a JSON pointer"),
        (format!("{MINION}claims = {{ '/project' = [] }}"), "needs a text"),
        (format!("{MINION}issuer = 'http://issuer.invalid'"), "https"),
        (format!("{MINION}claims = {{ '/iss|parent' = 'x' }}"), "must name your account"),
        (format!("{MINION}keys-url = 'http://issuer.invalid/keys'"), "keys-url must be an https"),
        (format!("{MINION}keys-url = 'keys.json'"), "keys-url must be an https"),
        (format!("{MINION}keys-url = 'https://issuer.invalid/keys'\nkeys-file = '/keys'"), "not both"),
        (format!("{MINION}role = 'provisioner'"), "has no id"),
        ("role = 'provisioner'".into(), "needs match"),
        ("id = '{/name}'".into(), "needs id, and machine"),
        ("id = '{/name}'\nmachine = 'always'".into(), "needs id, and machine"),
        ("id = '{/name'".into(), "with no }"),
        ("id = '{name}'".into(), "not a JSON pointer"),
    ] {
        let message = rule(&lines).unwrap_err();
        assert!(message.contains(fault), "{message}");
    }
}
