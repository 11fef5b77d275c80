//! Measures saltward beside what people use now. Run it with `make bench`; `docs/performance.md` has the method.

mod agent;
mod bulk;
mod churn;
mod commands;
mod consul;
mod echo;
mod facts;
mod fleet;
mod floods;
mod heartbeat;
mod keys;
mod load;
mod master;
mod measure;
mod minion;
mod page;
mod probe;
mod seed;
mod ssh;

use nix::sys::resource::{Resource, setrlimit};

/// For the server, and for the load generator too.
const DESCRIPTORS: u64 = 20_000;

const BENCHMARKS: [(&str, fn()); 20] = [
    ("replace", commands::replace),
    ("prune", commands::prune),
    ("facts", facts::on_both_layouts),
    ("idle", commands::idle_agent),
    ("heartbeat", heartbeat::beside_consul),
    ("burst", floods::burst),
    ("flood", floods::flood),
    ("fleet", fleet::at_two_sizes),
    ("crash", fleet::through_a_crash),
    ("postgres", fleet::on_postgres),
    ("million", fleet::of_a_million),
    ("bulk", bulk::at_a_hundred_thousand),
    ("page", page::at_a_hundred_thousand),
    ("nagging", bulk::nagging),
    ("churn", churn::cycles),
    ("ping-3006", master::on_3006),
    ("ping-3008", master::on_3008),
    ("ping-100000", master::on_3006_at_a_hundred_thousand),
    ("ssh", ssh::new_key_in_a_pool),
    ("sweep", consul::sweep),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the benchmarks are: {}",
        names.join(" ")
    );
    setrlimit(Resource::RLIMIT_NOFILE, DESCRIPTORS, DESCRIPTORS).expect("20,000 file descriptors");
    for (name, benchmark) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n# {name}");
            benchmark();
        }
    }
}
