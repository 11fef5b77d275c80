//! A software TPM on a Unix socket.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use crate::{Machine, Output, Process, Sandbox, files, run, skip, wait_until, words};

pub struct Tpm {
    daemon: Option<Process>,
    dir: PathBuf,
    sandbox: Sandbox,
}

impl Tpm {
    /// A new chip. `None` means that the calling test is skipped.
    #[track_caller]
    pub fn start(sandbox: &Sandbox) -> Option<Self> {
        if ["swtpm", "tpm2_createek"]
            .iter()
            .any(|name| sandbox.command(name).arg("--version").output().is_err())
        {
            skip("swtpm or tpm2-tools is missing");
            return None;
        }
        Some(Self::in_folder(sandbox, sandbox.new_dir("tpm")))
    }

    fn in_folder(sandbox: &Sandbox, dir: PathBuf) -> Self {
        let mut tpm = Self { daemon: None, dir, sandbox: sandbox.clone() };
        tpm.power_cycle();
        tpm
    }

    /// As when a virtual machine is copied.
    pub fn cloned(&self) -> Self {
        let dir = self.sandbox.new_dir("tpm");
        std::fs::copy(self.dir.join("tpm2-00.permall"), dir.join("tpm2-00.permall")).unwrap();
        Self::in_folder(&self.sandbox, dir)
    }

    pub fn power_cycle(&mut self) {
        self.daemon = None;
        let (socket, mut command) = (self.socket(), self.sandbox.command("swtpm"));
        command.args(words(&format!(
            "socket --tpm2 --tpmstate dir={} --server type=unixio,path={1} --ctrl type=unixio,path={1}.ctrl \
             --flags not-need-init,startup-clear",
            self.dir.display(),
            socket.display()
        )));
        self.daemon = Some(Process::daemon(&mut command, &self.sandbox.log(&self.dir, "swtpm")));
        wait_until("the TPM to listen", || UnixStream::connect(&socket).is_ok());
    }

    pub fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }

    /// Puts it into `machine`.
    pub fn fit(&self, machine: Machine) -> Machine {
        files::append(&machine.config_file(), &format!("tpm = '{}'\n", self.socket().display()));
        machine
    }

    /// Runs a shell script in which tpm2-tools use this TPM.
    #[track_caller]
    pub fn tools(&self, script: &str) -> Output {
        let tcti = format!("swtpm:path={}", self.socket().display());
        run(self
            .sandbox
            .command("sh")
            .args(["-ec", script])
            .env("TPM2TOOLS_TCTI", tcti)
            .current_dir(&self.dir))
        .succeeds()
    }
}
