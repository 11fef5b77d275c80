//! A host with a minion and an agent.

use std::path::PathBuf;
use std::process::Command;

use crate::{Master, Minion, Output, Process, Sandbox, files, program, run, wait_for, words};

/// Dropping it destroys the machine without a word to anyone.
pub struct Machine {
    agent: Option<Process>,
    pub minion: Minion,
    /// Jobs on its minion see this as `$MACHINE_ROOT`.
    pub root: PathBuf,
    /// The agent's.
    pub program: PathBuf,
    sandbox: Sandbox,
}

impl Machine {
    /// Freshly built, with no id and no key. Nothing is running.
    pub fn new(master: &Master) -> Self {
        let root = master.sandbox.new_dir("host");
        let minion = Minion::new(master, root.clone());
        let restart = toml::Value::from(minion.restart_command());
        let (program, sandbox) = (program("saltward-agent"), master.sandbox.clone());
        let machine = Self { agent: None, minion, root, program, sandbox };
        files::write(&machine.config_file(), &format!("restart-minion = {restart}\n"));
        machine
    }

    /// Gives it a ready-made key pair.
    pub fn with_key(self) -> Self {
        self.minion.install_key(&self.sandbox.key());
        self
    }

    /// Takes on another machine's keys, id and agent state, as a copied disk would.
    pub fn copied_from(self, original: &Self) -> Self {
        let mut copy = self.sandbox.command("cp");
        copy.args(["-a", "--parents", "etc/salt/pki", "etc/salt/minion.d"]);
        let optional = ["etc/salt/minion_id", "agent"];
        copy.args(optional.iter().filter(|path| original.root.join(path).exists())).arg(&self.root);
        run(copy.current_dir(&original.root)).succeeds();
        self
    }

    /// Gives its programs a host name and a machine-id of their own from their next start. It needs root.
    pub fn booted_as(self, host_name: &str, machine_id: u128) -> Self {
        let host = self.root.join("host");
        files::write(&host.join("hostname"), host_name);
        files::write(&host.join("hosts"), &format!("127.0.0.1 localhost\n127.0.1.1 {host_name}\n"));
        files::write(&host.join("machine-id"), &format!("{machine_id:032x}\n"));
        self
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join("agent")
    }

    pub fn config_file(&self) -> PathBuf {
        self.root.join("agent.toml")
    }

    pub fn agent_log(&self) -> PathBuf {
        self.sandbox.log(&self.root, "agent")
    }

    /// The fingerprint of `minion.pub`.
    #[track_caller]
    pub fn fingerprint(&self) -> String {
        crate::fingerprint(&files::read(&self.minion.pub_file()))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.minion.command_on_host(&self.program);
        // As on a real machine, the agent can find the minion's Salt.
        let salts = self.minion.venv.join("bin");
        command.env("PATH", format!("/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{}", salts.display()));
        command.env("SALTWARD_FAILPOINT", self.root.join("failpoint"));
        command.arg("--state-dir").arg(self.state_dir()).arg("--config").arg(self.config_file());
        command.arg("--salt-config-dir").arg(self.minion.config_dir()).args(words(line));
        command
    }

    /// Runs `saltward-agent` with these arguments.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        run(&mut self.command(line)).noted()
    }

    /// Runs the gate, `enroll --if-needed` with further arguments, until it has had the time to finish.
    #[track_caller]
    pub fn pass_gate(&self, arguments: &str) -> Output {
        let line = format!("enroll --if-needed {arguments}");
        let finished = || Some(self.run(&line)).filter(|gate| !gate.ran_out_of_time());
        wait_for("the gate to finish in time", finished).succeeds()
    }

    /// Starts `enroll --json` with further arguments.
    pub fn start_enrolling(&self, token: &str, arguments: &str) -> Process {
        Process::start(self.command(&format!("enroll --json {arguments}")).env("SALTWARD_TOKEN", token))
    }

    #[track_caller]
    pub fn enroll(&self, token: &str, arguments: &str) -> Output {
        self.start_enrolling(token, arguments).finish().noted()
    }

    /// The codes of the problems that the agent's `status` names.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        crate::strings(&self.run("status --json").json()["problems"], "code")
    }

    pub fn start_agent(&mut self) {
        self.agent = Some(Process::daemon(&mut self.command("run"), &self.agent_log()));
    }

    pub fn agent_pid(&self) -> u32 {
        self.agent.as_ref().expect("a running agent").pid()
    }

    pub fn agent_has_died(&mut self) -> bool {
        !self.agent.as_mut().expect("a started agent").is_running()
    }

    /// Has each of the agent's processes killed at its `step`th failpoint from now.
    pub fn die_at_step(&self, step: usize) {
        files::write(&self.root.join("failpoint"), &step.to_string());
    }

    /// Undoes [`Machine::die_at_step`].
    pub fn disarm(&self) {
        files::remove(&self.root.join("failpoint"));
    }

    pub fn kill_agent(&mut self) {
        self.agent = None;
    }

    pub fn switch_off(&mut self) {
        self.kill_agent();
        self.minion.stop();
    }
}
