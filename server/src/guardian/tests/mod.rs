//! The guardian with a real registry and real files, on a clock that the test turns.

mod contested;
mod growth;
mod histories;
mod inventory_limit;
mod key_rotation;
mod limits;
mod listing;
mod order_histories;
mod outside_writes;
mod platform;
mod roster_lock;
mod saving;
mod steps;
mod wipes;
mod world;

use proptest::test_runner::{Config, RngSeed, TestRunner};

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run.
fn runner(cases: u32) -> TestRunner {
    let mut config = Config { failure_persistence: None, max_shrink_time: 10_000, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    TestRunner::new(config)
}
