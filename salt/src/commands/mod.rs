//! What only Salt's own commands can do or tell.

mod key_events;
mod ping;
mod targets;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

pub use key_events::KeyEventStyle;
pub use ping::Silence;
use saltward_base::{Errands, Failure, IoContext, Kind, Result};
use saltward_proto::MinionId;
use tokio::process::Command;
use tokio::time::timeout;

use crate::{MasterConfig, Release, RunningMaster};

/// How long one of Salt's commands may take. They need a few seconds on an idle master.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);

/// Where the commands' own config is checked.
static CONFIG: LazyLock<Errands> = LazyLock::new(|| Errands::new("Salt's config", COMMAND_TIMEOUT));

#[derive(Clone, Debug)]
pub struct Commands<'a> {
    master: &'a MasterConfig,
    running_release: Option<Release>,
    bin_dir: PathBuf,
    keys: usize,
    rest: u32,
}

impl<'a> Commands<'a> {
    /// With no `bin_dir`, the commands are looked up on `PATH`.
    pub fn new(master: &'a MasterConfig, running: &RunningMaster, bin_dir: Option<&Path>) -> Self {
        let bin_dir = bin_dir.map(Path::to_owned).unwrap_or_default();
        Self { master, running_release: running.release, bin_dir, keys: 0, rest: 0 }
    }

    /// Sizes pings for a store of `keys` keys. Between two publications, the master is left alone for
    /// `rest` times as long as the first took.
    #[must_use]
    pub fn paced(self, keys: usize, rest: u32) -> Self {
        Self { keys, rest, ..self }
    }

    /// The running master's, or else the installed one, which takes a second to ask.
    pub async fn release(&self) -> Result<Release> {
        if let Some(release) = self.running_release {
            return Ok(release);
        }
        let output = self.run("salt", &["--version"]).await?;
        Release::printed_in(&output).ok_or_else(|| cannot_ask("salt --version printed no version"))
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
