//! What only Salt's own commands can do or tell.

use std::collections::HashSet;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use saltward_base::{Failure, IoContext, Kind, Result};
use saltward_proto::MinionId;
use tokio::process::Command;
use tokio::time::{Instant, sleep_until, timeout};

use crate::MasterConfig;
use crate::bus::{Event, Subscriber};

/// How long one of Salt's commands may take. They need a few seconds on an idle master.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// The longest target in one command, in bytes. Linux allows an argument 128 KiB.
const LONGEST_TARGET: usize = 100_000;

#[derive(Clone, Debug)]
pub struct Commands<'a> {
    master: &'a MasterConfig,
    bin_dir: PathBuf,
}

impl<'a> Commands<'a> {
    /// With no `bin_dir`, the commands are looked up on `PATH`.
    pub fn new(master: &'a MasterConfig, bin_dir: Option<&Path>) -> Self {
        Self { master, bin_dir: bin_dir.map(Path::to_owned).unwrap_or_default() }
    }

    /// Such as 3008.
    pub async fn major_version(&self) -> Result<u32> {
        let output = self.run("salt", &["--version"]).await?;
        let number = output.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
        number.ok_or_else(|| cannot_ask("salt --version printed no version"))
    }

    /// The id that the master knows itself by, which a request for an AES rotation must name.
    pub async fn master_id(&self) -> Result<String> {
        if let Some(id) = &self.master.id {
            return Ok(id.clone());
        }
        let output = self.run("salt-run", &["--out", "json", "config.get", "id"]).await?;
        let id = output.lines().rev().find_map(|line| serde_json::from_str::<String>(line).ok());
        id.filter(|id| !id.is_empty()).ok_or_else(|| cannot_ask("salt-run config.get id printed no id"))
    }

    /// Pings `ids` and returns those that answered within `patience` of the last publication.
    ///
    /// Silence means something only if the question was really put, so anything else is an error.
    pub async fn ping(&self, ids: &[MinionId], patience: Duration) -> Result<HashSet<MinionId>> {
        let source = &self.master.event_source;
        let lost = |error| cannot_ask(format_args!("its event bus at {source} cannot be read: {error}"));
        let mut bus = Subscriber::connect(source).await.map_err(lost)?;
        let mut tally = Tally { unanswered: ids.iter().map(MinionId::as_str).collect(), ..Tally::default() };

        let mut publishing = std::pin::pin!(self.publish_pings(ids));
        let jobs = loop {
            tokio::select! {
                jobs = &mut publishing => break jobs?,
                event = bus.next() => tally.note(&event.map_err(lost)?),
            }
        };
        let deadline = Instant::now() + patience;
        while !tally.unanswered.is_empty() {
            tokio::select! {
                // What has arrived is read first: a stalled reader must not count answers as silence.
                biased;
                event = bus.next(), if Instant::now() < deadline + patience => tally.note(&event.map_err(lost)?),
                () = sleep_until(deadline) => break,
            }
        }
        if !tally.unanswered.is_empty() && !jobs.iter().all(|job| tally.announced.contains(job)) {
            return Err(cannot_ask("it never announced the ping on its event bus"));
        }
        Ok(ids.iter().filter(|id| !tally.unanswered.contains(id.as_str())).cloned().collect())
    }

    /// Pings every minion, those below syndics too, and waits for no answer.
    pub async fn ping_all(&self) -> Result<()> {
        self.run("salt", &["--async", "*", "test.ping"]).await.map(drop)
    }

    async fn publish_pings(&self, ids: &[MinionId]) -> Result<Vec<String>> {
        let mut jobs = Vec::new();
        for (flag, target) in targets(ids) {
            let output = self.run("salt", &["--async", flag, &target, "test.ping"]).await?;
            // With no id matched, Salt exits 0 and names the job 0.
            let job = output
                .split_whitespace()
                .rev()
                .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.len() >= 20);
            jobs.push(
                job.ok_or_else(|| cannot_ask("it did not publish the ping: no accepted minion matched"))?
                    .to_owned(),
            );
        }
        Ok(jobs)
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        // Salt's commands skip a main file that they cannot read, in silence.
        let config = self.master.config_dir.join("master");
        std::fs::File::open(&config).if_present("read", &config)?;
        let path = self.bin_dir.join(program);
        let mut command = Command::new(&path);
        command
            .arg("--config-dir")
            .arg(&self.master.config_dir)
            // Unless it is quiet, a command that runs as root gives its log file to the master's user.
            .args(["--log-file", "/dev/null", "--log-file-level", "quiet"])
            .args(arguments);
        // Salt would take systemd's socket for its own.
        command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).kill_on_drop(true);
        let output = timeout(COMMAND_TIMEOUT, command.output())
            .await
            .map_err(|_| cannot_ask(format_args!("{program} did not finish in {COMMAND_TIMEOUT:?}")))?
            .map_err(|error| {
                cannot_ask(format_args!("cannot run {}: {error}", path.display()))
                    .next("Set salt-bin-dir in server.toml to the folder that holds Salt's commands.")
            })?;
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if !output.status.success() {
            let said = stdout
                .lines()
                .chain(stderr.lines())
                .rfind(|line| !line.trim().is_empty())
                .unwrap_or_default();
            return Err(cannot_ask(format_args!("{program} failed ({}): {said}", output.status)));
        }
        Ok(stdout.into_owned())
    }
}

fn cannot_ask(cause: impl Display) -> Failure {
    Kind::Unreachable
        .because("master-down", format_args!("the Salt master cannot be asked: {cause}"))
        .next("Check that salt-master is running.")
}

#[derive(Default)]
struct Tally<'a> {
    unanswered: HashSet<&'a str>,
    announced: HashSet<String>,
}

impl Tally<'_> {
    /// The return of any job will do as an answer, since only a minion that is signed in can send one.
    fn note(&mut self, event: &Event) {
        let Some((job, what)) = event.tag.strip_prefix("salt/job/").and_then(|rest| rest.split_once('/'))
        else {
            return;
        };
        if what == "new" {
            self.announced.insert(job.to_owned());
        } else if let Some(id) = event.field("id").filter(|_| what.starts_with("ret/")) {
            self.unanswered.remove(id);
        }
    }
}

/// The flags and targets that reach exactly `ids`.
fn targets(ids: &[MinionId]) -> Vec<(&'static str, String)> {
    // Salt splits a list at commas and spaces, so ids with anything unusual go by regular expression.
    let is_plain = |id: &&MinionId| {
        !id.as_str().starts_with('-')
            && id.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    };
    let (plain, odd): (Vec<_>, Vec<_>) = ids.iter().partition(is_plain);
    let escaped = |id: &MinionId| {
        let mut pattern = String::new();
        for c in id.as_str().chars() {
            write!(pattern, r"\U{:08x}", u32::from(c)).ok();
        }
        pattern
    };
    let lists = joined(plain.into_iter().map(|id| id.as_str().to_owned()), ',')
        .into_iter()
        .map(|list| ("--list", list));
    let patterns =
        joined(odd.into_iter().map(escaped), '|').into_iter().map(|any| ("--pcre", format!(r"(?:{any})\Z")));
    lists.chain(patterns).collect()
}

fn joined(words: impl Iterator<Item = String>, separator: char) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < LONGEST_TARGET => {
                line.push(separator);
                line.push_str(&word);
            }
            _ => lines.push(word),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_a_list_would_split_is_targeted_by_pattern() {
        let ids = ["a", "b c", "007", "-"].map(|id| id.parse().unwrap());
        let pattern = r"(?:\U00000062\U00000020\U00000063|\U0000002d)\Z";
        assert_eq!(targets(&ids), [("--list", "a,007".into()), ("--pcre", pattern.into())]);
    }

    #[test]
    fn a_large_batch_is_split_without_loss() {
        let ids: Vec<MinionId> = (0..30_000).map(|n| format!("minion-{n}").parse().unwrap()).collect();
        let targets = targets(&ids);
        assert!(targets.iter().all(|(_, list)| list.len() <= LONGEST_TARGET));
        assert!(targets.iter().flat_map(|(_, list)| list.split(',')).eq(ids.iter().map(MinionId::as_str)));
    }
}
