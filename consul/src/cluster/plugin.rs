//! Running a kubeconfig's credential plugin, which may hang. All that it prints is secret.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Kind, Result};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::endpoint::bad_config;
use crate::errand::reading;

const TIMEOUT: Duration = Duration::from_secs(20);

/// Time to type a code, or to sign in with a browser.
const TIMEOUT_AT_A_TERMINAL: Duration = Duration::from_secs(300);

const MOST_BYTES: u64 = 1 << 20;

/// Whether a plugin can ask a person questions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interaction {
    Never,
    Terminal,
}

impl Interaction {
    pub fn of_this_process() -> Self {
        if io::stdin().is_terminal() { Self::Terminal } else { Self::Never }
    }
}

/// Returns its output. The plugin is killed if it takes too long, or if this future is dropped.
pub(super) async fn run(mut command: Command, interaction: Interaction) -> Result<Vec<u8>> {
    let program = command.as_std().get_program().display().to_string();
    let title = format!("its credential plugin {program}");
    // Starting a program reads its file.
    let started = reading(program, move || Ok(start(&mut command, interaction))).await?;
    let (child, guard) =
        started.map_err(|error| bad_config(format_args!("{title} cannot be run: {error}")))?;
    let timeout = if interaction == Interaction::Terminal { TIMEOUT_AT_A_TERMINAL } else { TIMEOUT };
    let next = "Run it by hand, as saltward's user, to see why.";
    let Ok(result) = tokio::time::timeout(timeout, output(child)).await else {
        let cause = format!("{title} gave no answer within {}, and was killed", Span(timeout));
        return Err(Kind::Unreachable.because("kubernetes-unreachable", cause).next(next));
    };
    let printed = result.map_err(|error| bad_config(format_args!("{title} failed ({error})")).next(next))?;
    // A plugin that works may leave a helper running, such as a cache of its credentials.
    if let Some(mut guard) = guard {
        guard.kill().await.ok();
    }
    Ok(printed)
}

/// Returns the plugin and its guard.
fn start(command: &mut Command, interaction: Interaction) -> io::Result<(Child, Option<Child>)> {
    let mut guard = None;
    // Only the terminal's own process group may read from it.
    if interaction == Interaction::Never {
        command.stdin(Stdio::null()).stderr(Stdio::null());
        guard = start_guard().ok();
        if let Some(leader) = guard.as_ref().and_then(Child::id) {
            command.process_group(leader.cast_signed());
        }
    }
    Ok((command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?, guard))
}

/// Leads a process group, and kills it when its input closes. That reaches the plugin's own children, and
/// happens even if saltward ends without running any destructor.
fn start_guard() -> io::Result<Child> {
    let mut guard = Command::new("/bin/sh");
    guard.args(["-c", "read -r line; kill -s KILL 0"]).env_clear().process_group(0);
    guard.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

async fn output(mut child: Child) -> io::Result<Vec<u8>> {
    let mut printed = Vec::new();
    if let Some(stdout) = child.stdout.take()
        && stdout.take(MOST_BYTES).read_to_end(&mut printed).await? as u64 == MOST_BYTES
    {
        return Err(io::Error::other("it prints without end"));
    }
    let status = child.wait().await?;
    if status.success() { Ok(printed) } else { Err(io::Error::other(status.to_string())) }
}
