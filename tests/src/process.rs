//! Child processes that never outlive their test.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::reaper::Reaper;
use crate::{Output, wait_for};

/// A running program. Dropping it kills it and its children, as a power cut would.
pub struct Process {
    line: String,
    child: Child,
    stdout: File,
    stderr: File,
    reaper: Option<Reaper>,
}

impl Process {
    /// Starts a command whose output [`Process::finish`] will collect.
    pub fn start(command: &mut Command) -> Self {
        Self::spawn(command, tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap())
    }

    /// Starts a daemon, with both outputs added to `log`.
    pub fn daemon(command: &mut Command, log: &Path) -> Self {
        let open = || File::options().create(true).read(true).append(true).open(log).unwrap();
        Self::spawn(command, open(), open())
    }

    fn spawn(command: &mut Command, stdout: File, stderr: File) -> Self {
        let parts = std::iter::once(command.get_program()).chain(command.get_args());
        let line = parts.map(|part| part.to_string_lossy()).collect::<Vec<_>>().join(" ");
        command.process_group(0).stdin(Stdio::null());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        let reaper = Some(Reaper::new(r#"kill -s KILL -- "-$1""#, child.id().to_string()));
        Self { line, child, stdout, stderr, reaper }
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    /// Signals the program and all of its children.
    pub(crate) fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        // A file of its own, since the program shares the position of that one.
        crate::files::read(format!("/proc/self/fd/{}", self.stdout.as_raw_fd()).as_ref())
    }

    /// Waits for the program to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        let status = wait_for(&format!("the end of {}", self.line), || self.child.try_wait().unwrap());
        let (stdout, stderr) = (contents(&self.stdout), contents(&self.stderr));
        Output { line: self.line.clone(), code: status.code(), stdout, stderr }
    }

    /// Stops the program as a service manager would.
    #[track_caller]
    pub fn terminate(self) -> Output {
        self.signal(Signal::SIGTERM);
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.reaper.take());
        let _ = self.child.wait();
    }
}

fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[track_caller]
pub fn run(command: &mut Command) -> Output {
    Process::start(command).finish()
}

/// Splits a command line as a shell would, expanding nothing.
pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("bad quoting in {line}"))
}
