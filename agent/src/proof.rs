//! Getting a platform's signed statement of which machine or job this is. The agent knows no platform itself.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{Secret, proof};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(30);

/// How much is read of each output. It leaves room for white space around a proof.
const MOST_OUTPUT: u64 = 64 * 1024;

/// How many characters of a command's complaint are quoted.
const MOST_QUOTED: usize = 200;

/// The shell's exit codes for a command that it cannot run.
const CANNOT_RUN: [i32; 2] = [126, 127];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProofSource {
    Command(String),
    File(PathBuf),
}

impl ProofSource {
    pub fn of(command: Option<String>, file: Option<PathBuf>) -> Option<Self> {
        // The running agent may read the file again, from another folder.
        command.map(Self::Command).or(file.map(|file| Self::File(std::path::absolute(&file).unwrap_or(file))))
    }

    pub async fn fetch(&self, audience: &str) -> Result<Secret> {
        match self {
            Self::Command(line) => {
                let too_slow =
                    || failed(Kind::Unreachable, format_args!("took longer than {}", Span(TIMEOUT)));
                let printed = tokio::time::timeout(TIMEOUT, run(line, audience)).await;
                proof::parse(&printed.map_err(|_| too_slow())??, "the proof command")
            }
            Self::File(path) => {
                let text = text::read(path).map_err(|it| it.of_kind(Kind::Config))?;
                let missing = || text::no_such_file(Kind::Config, "bad-proof", path);
                proof::parse(&text.ok_or_else(missing)?, &path.to_string_lossy())
            }
        }
    }
}

async fn run(line: &str, audience: &str) -> Result<String> {
    let cannot_run = |error| failed(Kind::Config, format_args!("cannot be run: {error}"));
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", line])
        .env("SALTWARD_AUDIENCE", audience)
        .env_remove("SALTWARD_TOKEN")
        .kill_on_drop(true);
    let mut child = shell
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    let (printed, complaint) = tokio::join!(start_of(child.stdout.take()), start_of(child.stderr.take()));
    let (printed, status) = (printed.map_err(cannot_run)?, child.wait().await.map_err(cannot_run)?);
    // One that prints too much dies of the closed pipe, and what it printed says why.
    if status.success() || printed.len() > proof::MOST_PROOF_BYTES {
        return Ok(printed);
    }
    // A platform's service may not be up this early in a boot, so most failures are worth another try.
    let kind = if status.code().is_some_and(|code| CANNOT_RUN.contains(&code)) {
        Kind::Config
    } else {
        Kind::Unreachable
    };
    let complaint = complaint.unwrap_or_default();
    let last = complaint
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .map(|line| format!(": {}", text::excerpt(line, MOST_QUOTED)));
    Err(failed(kind, format_args!("ended with {status}{}", last.unwrap_or_default())))
}

async fn start_of(output: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(output) = output {
        output.take(MOST_OUTPUT).read_to_end(&mut bytes).await?;
    }
    text::read_from(&bytes[..])
}

fn failed(kind: Kind, cause: impl std::fmt::Display) -> Failure {
    kind.because("proof-failed", format_args!("the proof command {cause}"))
        .next("Try it by hand, with SALTWARD_AUDIENCE=test in its environment.")
}
