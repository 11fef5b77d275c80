//! Times a sweep beside a loop of `consul acl token delete`, on the same Consul. `docs/consul.md` has figures.

use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use saltward_tests::consul::{Lab, Realm, Token};
use saltward_tests::files;

/// How many orphans the sweep deletes.
const SWEPT: usize = 4564;

/// How many the loop deletes, from a Consul that is as full. All would take minutes.
const LOOPED: usize = 300;

fn main() {
    let Some(lab) = Lab::shared() else { return };
    let realm = lab.realm("benchmark");
    let tokens = orphans(&realm, SWEPT + LOOPED);

    let looped = rate("consul acl token delete", LOOPED, || {
        for token in &tokens[..LOOPED] {
            finish(&mut lab.consul.command(&format!("acl token delete -id {}", token.accessor)));
        }
    });
    assert_eq!(realm.accessors().len(), SWEPT);
    let mut sweep = realm.sweep(&realm.settings(""), "--yes");
    let swept = rate("saltward consul sweep", SWEPT, || finish(&mut sweep));
    assert!(realm.accessors().is_empty());
    println!("the sweep is {:.1} times as fast", swept / looped);
}

fn orphans(realm: &Realm, count: usize) -> Vec<Token> {
    let metadata: Vec<_> =
        (0..count).map(|number| realm.pod_metadata(&format!("web-{number}"), None)).collect();
    realm.log_in_all(&metadata)
}

/// The harness's own way to run a command polls for its end, which would add to the time.
fn finish(command: &mut Command) {
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
}

/// Prints and returns the tokens deleted each second.
fn rate(name: &str, tokens: usize, work: impl FnOnce()) -> f64 {
    let (start, cpu_before) = (Instant::now(), cpu_seconds());
    work();
    let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before);
    let (rate, load) = (tokens as f64 / seconds, files::read("/proc/loadavg".as_ref()));
    let load = load.split(' ').next().unwrap();
    println!("{name}: {tokens} tokens in {seconds:.2} s, {rate:.1} a second; {cpu:.2} s of CPU; load {load}");
    rate
}

/// The CPU time of the commands that have ended, which leaves out the servers. Other load barely changes it.
fn cpu_seconds() -> f64 {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}
