//! Acceptance tests: both programs beside real Consul and Kubernetes. Run them with `make test`.

mod access;
mod binding;
mod faults;
mod plugins;
mod schedule;
mod sweep;

use saltward_tests::consul::Token;
use serde_json::Value;

/// What a sweep's report says of `token`.
#[track_caller]
fn finding<'a>(report: &'a Value, token: &Token) -> &'a Value {
    let mut findings = report["tokens"].as_array().unwrap().iter();
    findings.find(|finding| finding["accessor"] == token.accessor).expect("a finding for each token")
}

#[track_caller]
fn assert_no_secret<'a>(text: &str, tokens: impl IntoIterator<Item = &'a Token>) {
    let secrets: std::collections::HashSet<_> =
        tokens.into_iter().map(|token| token.secret.as_bytes()).collect();
    let length = secrets.iter().next().expect("a token to look for").len();
    assert!(!text.as_bytes().windows(length).any(|window| secrets.contains(window)), "a SecretID has leaked");
}
