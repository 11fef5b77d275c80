//! Acceptance tests: what a user sees of both programs, beside real Salt. Run them with `make test`.

/// Makes a test of `fn name(salt: Salt)` for each series named.
macro_rules! on_salt {
    ($name:ident: $($series:ident),+) => {
        #[allow(non_snake_case)]
        mod $name {
            $(#[test]
            fn $series() {
                super::$name(saltward_tests::Salt::$series);
            })+
        }
    };
}

mod agentless;
mod backup;
mod bans;
mod clones;
mod config;
mod decisions;
mod disks;
mod doctor;
mod events;
mod failures;
mod holds;
mod ids;
mod key_files;
mod lifecycle;
mod limits;
mod lockouts;
mod monitoring;
mod operator;
mod outages;
mod outside_writes;
mod ownership;
mod protocol;
mod races;
mod retirement;
mod salt_config;
mod samples;
mod sessions;
mod tokens;
