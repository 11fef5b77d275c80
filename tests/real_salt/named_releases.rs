//! The scenario of `scenario.rs` on each release that `SALTWARD_SALT` names. `make test-salt-releases` runs it.

mod scenario;

use saltward_tests::Salt;

#[test]
fn a_machine_lives_its_life_on_each_named_release() {
    let names = std::env::var("SALTWARD_SALT").expect("SALTWARD_SALT, such as \"3006.9 3008.7\"").leak();
    let releases: Vec<_> = names.split_whitespace().map(Salt).collect();
    assert!(!releases.is_empty(), "SALTWARD_SALT names no release");

    let mut failed = Vec::new();
    for salt in releases {
        let has_passed = std::thread::spawn(move || scenario::run(salt)).join().is_ok();
        println!("Salt {}: {}", salt.0, if has_passed { "passed" } else { "FAILED" });
        if !has_passed {
            failed.push(salt.0);
        }
    }
    assert!(failed.is_empty(), "it failed on {failed:?}");
}
