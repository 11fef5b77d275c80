//! How both programs talk to a terminal: results on stdout, logs and errors on stderr.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;

use anstream::AutoStream;
use anstyle::AnsiColor;
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::{Failure, Result, text};

/// Writes one result to stdout, with colour only where the terminal and `NO_COLOR` allow it.
pub fn print(text: impl Display) {
    if let Err(error) = writeln!(anstream::stdout().lock(), "{text}") {
        end_on_closed_output(&error);
    }
}

pub fn print_json(value: &impl Serialize) {
    print_line(|stdout| Ok(serde_json::to_writer(stdout, value)?));
}

/// For JSON that is written already.
pub fn print_raw(json: &[u8]) {
    print_line(|stdout| stdout.write_all(json));
}

/// For the start of it, which [`print_raw`] ends.
pub fn print_piece(json: &[u8]) {
    if let Err(error) = io::stdout().write_all(json) {
        end_on_closed_output(&error);
    }
}

fn print_line(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) {
    let mut stdout = BufWriter::new(io::stdout().lock());
    if let Err(error) = write(&mut stdout).and_then(|()| writeln!(stdout)).and_then(|()| stdout.flush()) {
        end_on_closed_output(&error);
    }
}

/// A reader such as `head` may close the pipe early. Any other loss of output must be a failure.
fn end_on_closed_output(error: &io::Error) {
    if error.kind() != io::ErrorKind::BrokenPipe {
        note(format_args!("error[io]: cannot write the result: {error}"));
        std::process::exit(1);
    }
}

/// Writes progress or a warning to stderr, in one piece: stderr has no buffer, and a provisioner that relays
/// it puts its own lines between the pieces.
pub fn note(text: impl Display) {
    let mut line = AutoStream::new(Vec::new(), AutoStream::choice(&io::stderr()));
    writeln!(line, "{text}").and_then(|()| io::stderr().write_all(line.as_inner())).ok();
}

pub fn warn(text: impl Display) {
    let style = AnsiColor::Yellow.on_default().bold();
    note(format_args!("{style}warning{style:#}: {}", text::printable(&text.to_string())));
}

/// Tells a person about `failure`, and returns its exit code.
pub fn report(failure: &Failure) -> ExitCode {
    let style = AnsiColor::Red.on_default().bold();
    let (code, message) = (text::printable(&failure.code), text::printable(&failure.message));
    note(format_args!("{style}error[{code}]{style:#}: {message}"));
    if let Some(next) = &failure.next {
        note(format_args!("  {}", text::printable(next)));
    }
    failure.kind.exit_code().into()
}

pub fn finish(result: Result<ExitCode>, json: bool) -> ExitCode {
    result.unwrap_or_else(|failure| {
        if json {
            print_json(&serde_json::json!({ "error": failure }));
        }
        report(&failure)
    })
}

/// The exit code of a check.
pub fn verdict(healthy: bool) -> ExitCode {
    if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct LogOptions {
    /// How to write the log on stderr
    #[arg(long, value_enum, default_value_t, env = "SALTWARD_LOG_FORMAT")]
    log_format: LogFormat,

    /// The least serious messages to log: error, warn, info or debug
    #[arg(long, default_value = "info", env = "SALTWARD_LOG", value_name = "LEVEL")]
    log_level: LevelFilter,
}

impl LogOptions {
    /// Starts the log of a daemon.
    pub fn start(self) {
        use tracing_subscriber::prelude::*;
        // Libraries log whole requests at their lower levels, secrets included.
        let ours = tracing_subscriber::filter::Targets::new()
            .with_default(LevelFilter::WARN.min(self.log_level))
            .with_target("saltward", self.log_level);
        let layer = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false);
        let log = tracing_subscriber::registry().with(ours);
        match self.log_format {
            LogFormat::Text => log.with(layer).init(),
            LogFormat::Json => log.with(layer.json().flatten_event(true)).init(),
        }
    }
}

/// Starts the log of a command that a person is watching: bare sentences.
pub fn start_plain_log() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .without_time()
        .with_target(false)
        .with_level(false)
        .init();
}

/// Returns when the process is asked to stop. Call it early: it listens from the call, not the first poll.
pub fn stop_requested() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::SignalKind;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub fn signal(kind: tokio::signal::unix::SignalKind) -> Result<tokio::signal::unix::Signal> {
    tokio::signal::unix::signal(kind).map_err(|error| {
        crate::Kind::Failed.because("io", format_args!("cannot listen for signals: {error}"))
    })
}

/// Runs `work` on a runtime from `builder`.
pub fn block_on<T>(mut builder: tokio::runtime::Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = builder.enable_all().build();
    let runtime =
        runtime.map_err(|error| crate::Kind::Failed.because("io", format_args!("cannot start: {error}")))?;
    let result = runtime.block_on(work);
    // A name lookup or a lock that is still waiting must not keep the process alive.
    runtime.shutdown_background();
    result
}
