//! Running a program for what it prints, within limits of time and size.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use saltward_base::span::Span;
use saltward_base::{Failure, Kind, cli, text};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

/// How much is read of each output. A program that prints more dies of the closed pipe.
pub const MAX_OUTPUT_BYTES: usize = 64 * 1024;

/// How many characters of a program's complaint are quoted.
const MAX_QUOTED: usize = 200;

/// The shell's exit codes for a command that it cannot run.
const CANNOT_RUN: [i32; 2] = [126, 127];

pub struct Finished {
    pub status: ExitStatus,
    pub printed: String,
    complaint: String,
}

pub struct Fault {
    pub kind: Kind,
    /// Follows the program's name in a sentence.
    pub cause: String,
}

pub fn shell(line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", line]);
    shell
}

pub async fn run(command: &mut Command, timeout: Duration) -> Result<Finished, Fault> {
    command.env_remove("SALTWARD_TOKEN").kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    match tokio::time::timeout(timeout, finish(command)).await {
        Ok(Ok(finished)) => Ok(finished),
        Ok(Err(error)) => Err(Fault { kind: Kind::Config, cause: format!("cannot be run: {error}") }),
        Err(_) => {
            Err(Fault { kind: Kind::Unreachable, cause: format!("took longer than {}", Span(timeout)) })
        }
    }
}

/// Waits for `work` that runs programs. It gets a thread and a runtime of its own, since the gate is outside any
/// runtime, and an enrolment inside one.
pub fn block_on<T: Send>(work: impl AsyncFnOnce() -> Result<T, Failure> + Send) -> Result<T, Failure> {
    let on_thread = || cli::block_on(tokio::runtime::Builder::new_current_thread(), work());
    std::thread::scope(|scope| scope.spawn(on_thread).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn finish(command: &mut Command) -> std::io::Result<Finished> {
    let mut child = command.spawn()?;
    let (printed, complaint) = tokio::join!(start_of(child.stdout.take()), start_of(child.stderr.take()));
    Ok(Finished { printed: printed?, status: child.wait().await?, complaint: complaint.unwrap_or_default() })
}

async fn start_of(output: Option<impl AsyncRead + Unpin>) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(output) = output {
        output.take(MAX_OUTPUT_BYTES as u64).read_to_end(&mut bytes).await?;
    }
    text::read_from(&bytes[..])
}

impl Finished {
    /// What the program printed, if it succeeded.
    pub fn output(self) -> Result<String, Fault> {
        if self.status.success() {
            return Ok(self.printed);
        }
        // A platform's service may not be up this early in a boot, so most failures are worth another try.
        let cannot_run = self.status.code().is_some_and(|code| CANNOT_RUN.contains(&code));
        let kind = if cannot_run { Kind::Config } else { Kind::Unreachable };
        let last = self.complaint.lines().rfind(|line| !line.trim().is_empty());
        let last = last.map(|line| format!(": {}", text::excerpt(line, MAX_QUOTED))).unwrap_or_default();
        Err(Fault { kind, cause: format!("ended with {}{last}", self.status) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_program_that_does_not_end_is_given_up() {
        let fault = run(&mut shell("exec sleep 600"), Duration::from_millis(50)).await.err().unwrap();
        assert_eq!(fault.kind, Kind::Unreachable);
        assert!(fault.cause.starts_with("took longer"), "{}", fault.cause);
    }
}
