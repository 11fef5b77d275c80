//! Time, CPU and memory.

use std::fmt::Display;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use saltward_tests::files;

/// Runs a command that must succeed, and returns its output. The harness's own way polls, which would add time.
pub fn finish(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub fn median(runs: impl IntoIterator<Item = Duration>) -> Duration {
    let mut runs = Vec::from_iter(runs);
    runs.sort();
    runs[runs.len() / 2]
}

/// User and system time, of all its threads, in the kernel's ticks of 10 ms.
pub fn cpu(pid: u32) -> Duration {
    ticks(pid, 2)
}

/// The same with that of its children, running or ended.
pub fn cpu_with_children(pid: u32) -> Duration {
    let children = files::read(format!("/proc/{pid}/task/{pid}/children").as_ref());
    ticks(pid, 4) + children.split_whitespace().map(|child| cpu(child.parse().unwrap())).sum::<Duration>()
}

fn ticks(pid: u32, fields: usize) -> Duration {
    let stat = files::read(format!("/proc/{pid}/stat").as_ref());
    let fields = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(fields);
    Duration::from_millis(10 * fields.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

/// A line of `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn memory(pid: u32, name: &str) -> f64 {
    let status = files::read(format!("/proc/{pid}/status").as_ref());
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

pub fn goal(goal: impl Display, figure: impl Display, is_met: bool) {
    println!("goal {}: {goal}: {figure}", if is_met { "met" } else { "MISSED" });
}

/// `least` is the goal for the ratio, if there is one.
pub fn compare(work: &str, ours: Duration, beside: &str, theirs: Duration, least: Option<f64>) {
    let ratio = theirs.as_secs_f64() / ours.as_secs_f64();
    println!("{work}: {ours:.2?}; {beside}: {theirs:.2?}; {ratio:.2} times as fast");
    if let Some(least) = least {
        goal(format_args!("{least} times as fast"), format_args!("{ratio:.1}"), ratio >= least);
    }
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap().block_on(work)
}
