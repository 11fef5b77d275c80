//! What only Salt's own commands can do or tell.

mod targets;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use saltward_base::{Errands, Failure, IoContext, Kind, Result};
use saltward_proto::MinionId;
use tokio::process::Command;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::MasterConfig;
use crate::bus::{Event, Subscriber};

/// How long one of Salt's commands may take. They need a few seconds on an idle master.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// Where the commands' own config is checked.
static CONFIG: LazyLock<Errands> = LazyLock::new(|| Errands::new("Salt's config", COMMAND_TIMEOUT));

#[derive(Clone, Debug)]
pub struct Commands<'a> {
    master: &'a MasterConfig,
    bin_dir: PathBuf,
    keys: usize,
    rest: u32,
}

impl<'a> Commands<'a> {
    /// With no `bin_dir`, the commands are looked up on `PATH`.
    pub fn new(master: &'a MasterConfig, bin_dir: Option<&Path>) -> Self {
        Self { master, bin_dir: bin_dir.map(Path::to_owned).unwrap_or_default(), keys: 0, rest: 0 }
    }

    /// Sizes pings for a store of `keys` keys. Between two publications, the master is left alone for
    /// `rest` times as long as the first took.
    #[must_use]
    pub fn paced(self, keys: usize, rest: u32) -> Self {
        Self { keys, rest, ..self }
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
        last_text(&output)
            .filter(|id| !id.is_empty())
            .ok_or_else(|| cannot_ask("salt-run config.get id printed no id"))
    }

    /// Pings `ids` and returns those that answered within `wait` of the last publication.
    ///
    /// A missing answer counts only if the master really published the ping. Otherwise this returns an error.
    pub async fn ping(&self, ids: &[MinionId], wait: Duration) -> Result<HashSet<MinionId>> {
        let source = &self.master.event_source;
        let lost = |error| cannot_ask(format_args!("its event bus at {source} cannot be read: {error}"));
        let mut bus = Subscriber::connect(source).await.map_err(lost)?;
        let mut answers =
            PingAnswers { unanswered: ids.iter().map(MinionId::as_str).collect(), ..PingAnswers::default() };

        let mut publishing = std::pin::pin!(self.publish_pings(ids));
        let jobs = loop {
            tokio::select! {
                published = &mut publishing => break published?.0,
                event = bus.next() => answers.note(&event.map_err(lost)?),
            }
        };
        let deadline = Instant::now() + wait;
        while !answers.unanswered.is_empty() {
            tokio::select! {
                // What has arrived is read first: a stalled reader must not count answers as silence.
                biased;
                event = bus.next(), if Instant::now() < deadline + wait => answers.note(&event.map_err(lost)?),
                () = sleep_until(deadline) => break,
            }
        }
        if !answers.unanswered.is_empty() && !jobs.iter().all(|job| answers.announced.contains(job)) {
            return Err(cannot_ask("it never announced the ping on its event bus"));
        }
        Ok(ids.iter().filter(|id| !answers.unanswered.contains(id.as_str())).cloned().collect())
    }

    /// Pings every minion, those below syndics too, and waits for no answer.
    pub async fn ping_all(&self) -> Result<()> {
        self.run("salt", &["--async", "*", "test.ping"]).await.map(drop)
    }

    /// Pings `ids` for a caller that reads the answers from the bus, and then pauses to spare the master.
    pub async fn ping_without_waiting(&self, ids: &[MinionId]) -> Result<()> {
        sleep(self.publish_pings(ids).await?.1).await;
        Ok(())
    }

    /// The Python that Salt runs on. Finding it out takes seconds.
    pub async fn python(&self) -> Result<PathBuf> {
        let output =
            self.run("salt-run", &["--out", "json", "salt.cmd", "grains.get", "pythonexecutable"]).await?;
        let path = last_text(&output).map(PathBuf::from).filter(|path| path.is_absolute());
        path.ok_or_else(|| cannot_ask("salt-run did not name its Python"))
    }

    /// Has the master's cache driver forget the grains, pillar and mine data of `ids`, which none of Salt's
    /// commands does for more than one key of one bank at a time.
    pub async fn forget_cached_data(&self, python: &Path, ids: &[MinionId]) -> Result<()> {
        let mut command = Command::new(python);
        command.args(["-c", crate::cache::FORGET]).arg(self.master.config_dir.join("master"));
        // Python would import from the current folder.
        command.args(ids.iter().map(MinionId::as_str)).current_dir("/");
        let failed = |cause: String| {
            Kind::Failed
                .because("cached-data", format_args!("its cache driver failed: {cause}"))
                .next("Check that the driver works for the master's user: salt-run cache.list grains")
        };
        let output = timeout(COMMAND_TIMEOUT, output_of(&mut command)).await;
        match output
            .map_err(|_| failed("it did not finish".into()))?
            .map_err(|error| failed(error.to_string()))?
        {
            output if output.status.success() => Ok(()),
            output => Err(failed(last_line(&output))),
        }
    }

    /// Returns the jobs, and the pause that is due after the last.
    async fn publish_pings(&self, ids: &[MinionId]) -> Result<(Vec<String>, Duration)> {
        let avoid_lists = targets::are_many(ids.len(), self.keys) && self.major_version().await? < 3008;
        let (mut jobs, mut rest) = (Vec::new(), Duration::ZERO);
        for (flag, target) in targets::targets(ids, avoid_lists) {
            sleep(rest).await;
            let began = Instant::now();
            let output = self.run("salt", &["--async", flag, &target, "test.ping"]).await?;
            rest = self.rest * began.elapsed();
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
        Ok((jobs, rest))
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        // Salt's commands skip a main file that they cannot read, in silence.
        let config = self.master.config_dir.join("master");
        CONFIG.run(move || std::fs::File::open(&config).if_present("read", &config)).await?;
        let path = self.bin_dir.join(program);
        let mut command = Command::new(&path);
        command
            .arg("--config-dir")
            .arg(&self.master.config_dir)
            // Unless it is quiet, a command that runs as root gives its log file to the master's user.
            .args(["--log-file", "/dev/null", "--log-file-level", "quiet"])
            .args(arguments);
        let output = timeout(COMMAND_TIMEOUT, output_of(&mut command))
            .await
            .map_err(|_| cannot_ask(format_args!("{program} did not finish in {COMMAND_TIMEOUT:?}")))?
            .map_err(|error| {
                cannot_ask(format_args!("cannot run {}: {error}", path.display()))
                    .next("Set salt-bin-dir in server.toml to the folder that holds Salt's commands.")
            })?;
        if !output.status.success() {
            return Err(cannot_ask(format_args!(
                "{program} failed ({}): {}",
                output.status,
                last_line(&output)
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// The result of a runner that returns text.
fn last_text(output: &str) -> Option<String> {
    output.lines().rev().find_map(|line| serde_json::from_str(line).ok())
}

async fn output_of(command: &mut Command) -> std::io::Result<Output> {
    // Salt would take systemd's socket for its own.
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).kill_on_drop(true).output().await
}

fn last_line(output: &Output) -> String {
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    stdout.lines().chain(stderr.lines()).rfind(|line| !line.trim().is_empty()).unwrap_or_default().to_owned()
}

fn cannot_ask(cause: impl Display) -> Failure {
    Kind::Unreachable
        .because("master-down", format_args!("the Salt master cannot be asked: {cause}"))
        .next("Check that salt-master is running.")
}

#[derive(Default)]
struct PingAnswers<'a> {
    unanswered: HashSet<&'a str>,
    announced: HashSet<String>,
}

impl PingAnswers<'_> {
    /// The return of any job that was published meanwhile will do as an answer. `salt-call` sends returns too, of jobs
    /// that nobody published, and those do not show that a minion listens.
    fn note(&mut self, event: &Event) {
        let Some((job, what)) = event.tag.strip_prefix("salt/job/").and_then(|rest| rest.split_once('/'))
        else {
            return;
        };
        if what == "new" {
            self.announced.insert(job.to_owned());
        } else if let Some(id) = event.field("id")
            && what.starts_with("ret/")
            && self.announced.contains(job)
        {
            self.unanswered.remove(id);
        }
    }
}
