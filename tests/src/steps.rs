//! Acting between two steps of a server's work.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::{Output, Process, Server, files, wait_for};

impl Server {
    /// Runs a command, and holds the server at its `step`th failpoint while `meanwhile` runs.
    ///
    /// If the command ends in fewer steps, `meanwhile` does not run.
    #[track_caller]
    pub fn run_paused_at(&self, step: usize, line: &str, meanwhile: impl FnOnce()) -> Output {
        // The server reads this file at each failpoint. As a named pipe, it blocks until the test closes it.
        let failpoint = self.root.join("failpoint");
        put_pipe_at(&failpoint);
        let mut command = Process::start(self.command(line).env_remove("SALTWARD_FAILPOINT"));

        let mut held = wait_for_reader(&failpoint, &mut command);
        for _ in 1..step {
            if held.is_none() {
                break;
            }
            // With a new pipe for each step, none is counted twice.
            put_pipe_at(&failpoint);
            drop(held);
            held = wait_for_reader(&failpoint, &mut command);
        }

        // Closing this frees any background work that has reached the pipe since.
        let last_pipe = File::options().read(true).write(true).open(&failpoint).unwrap();
        files::remove(&failpoint);
        if held.is_some() {
            meanwhile();
        }
        drop(last_pipe);
        drop(held);
        command.finish().noted()
    }
}

fn put_pipe_at(path: &Path) {
    let staged = path.with_extension("next");
    mkfifo(&staged, Mode::S_IRWXU).unwrap();
    std::fs::rename(staged, path).unwrap();
}

/// The writing end of the pipe once the server reads it, or `None` if the command ends first.
#[track_caller]
fn wait_for_reader(pipe: &Path, command: &mut Process) -> Option<File> {
    wait_for("the server's next step, or the end of the command", || {
        match File::options().write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(pipe) {
            Ok(file) => Some(Some(file)),
            Err(_) if command.is_running() => None,
            Err(_) => Some(None),
        }
    })
}
