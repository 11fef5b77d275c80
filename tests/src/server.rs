//! A saltward server, and what an operator asks of it.

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use crate::master::become_user;
use crate::wait::{PATIENCE, wait_within};
use crate::{Master, Output, Process, Sandbox, files, free_port, program, run, strings};
use crate::{wait_for, wait_until, words};

/// Timers cut to seconds. A test's own settings take their place.
const QUICK: &str = "heartbeat = '1s'\nmaster-grace = '3s'\nping-timeout = '3s'";

/// For a test in which a heartbeat that is late on a busy machine would change the verdict for good.
pub const UNHURRIED: &str = "heartbeat = '4s'";

pub struct Server {
    daemon: Option<Process>,
    pub root: PathBuf,
    pub port: u16,
    /// Who runs it: the master's user, unless a test says otherwise.
    pub user: User,
    pub program: PathBuf,
    /// How long a start may take.
    pub patience: Duration,
    salt_config_dir: PathBuf,
    salt_bin_dir: PathBuf,
    master_pki_dir: PathBuf,
    master_cache_dir: PathBuf,
    sandbox: Sandbox,
}

impl Server {
    /// A server for `master` that has not been started. `settings` is TOML.
    pub fn new(master: &Master, settings: &str) -> Self {
        let mut server = Self {
            daemon: None,
            root: master.sandbox.new_dir("server"),
            port: free_port(),
            user: master.user.clone(),
            program: program("saltward"),
            patience: PATIENCE,
            salt_config_dir: master.config_dir(),
            salt_bin_dir: master.venv.join("bin"),
            master_pki_dir: master.pki_dir(),
            master_cache_dir: master.cache_dir(),
            sandbox: master.sandbox.clone(),
        };
        server.configure(settings);
        if server.user.uid != geteuid() {
            // That user may not be let into the checkout.
            let copy = server.root.join("saltward");
            run(server.sandbox.command("cp").arg(&server.program).arg(&copy)).succeeds();
            server.program = copy;
            master.give_to_user(&server.root);
        }
        server
    }

    /// Rewrites server.toml.
    pub fn configure(&self, settings: &str) {
        let mut table: toml::Table = QUICK.parse().unwrap();
        table.insert("salt-bin-dir".into(), self.salt_bin_dir.to_str().unwrap().into());
        table.extend(settings.parse::<toml::Table>().unwrap());
        files::write(&self.config_file(), &table.to_string());
    }

    pub fn config_file(&self) -> PathBuf {
        self.root.join("server.toml")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join("state")
    }

    pub fn identity_file(&self) -> PathBuf {
        self.state_dir().join("identity.pem")
    }

    pub fn log_file(&self) -> PathBuf {
        self.sandbox.log(&self.root, "saltward")
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.sandbox.command(&self.program);
        become_user(&mut command, &self.user);
        command.env("HOME", &self.root).env("SALTWARD_FAILPOINT", self.root.join("failpoint"));
        command.arg("--state-dir").arg(self.state_dir()).arg("--config").arg(self.config_file());
        command.arg("--salt-config-dir").arg(&self.salt_config_dir).args(words(line));
        command
    }

    pub fn serve_command(&self) -> Command {
        self.command(&format!("serve --listen 127.0.0.1:{0} --advertise 127.0.0.1:{0}", self.port))
    }

    #[track_caller]
    pub fn start(&mut self) {
        self.start_as(&mut self.serve_command());
    }

    /// Starts a [`Server::serve_command`] that the test has added to.
    #[track_caller]
    pub fn start_as(&mut self, serve: &mut Command) {
        self.vouch_for_offline_master();
        let mut daemon = Process::daemon(serve, &self.log_file());
        wait_within(self.patience, "the server to answer", || {
            assert!(daemon.is_running(), "saltward serve exited");
            matches!(run(&mut self.command("status --json")).code, Some(0 | 1)).then_some(())
        });
        self.daemon = Some(daemon);
    }

    /// A master that is only folders cannot be asked anything. This leaves what the server would remember of
    /// one that had run with its `master.pub`.
    fn vouch_for_offline_master(&self) {
        let has_run = self.master_cache_dir.join(format!(".{}_key", self.user.name)).exists();
        let file = self.master_pki_dir.join("master.pub");
        if has_run || !file.is_file() {
            return;
        }
        let installed = files::names(self.salt_bin_dir.parent().unwrap());
        let release = installed.iter().find_map(|name| name.strip_prefix(".installed-")?.split_once('.'));
        let release = release.map(|(series, patch)| json!({ "series": series.parse::<u32>().ok(), "patch": patch.parse::<u32>().ok() }));
        let answers = json!({ "config_dir": self.salt_config_dir, "key": files::read(&file), "release": release, "python": self.salt_bin_dir.join("python") });
        let folder = self.state_dir();
        if std::fs::DirBuilder::new().mode(0o700).create(&folder).is_ok() {
            std::os::unix::fs::chown(&folder, Some(self.user.uid.as_raw()), None).unwrap();
        }
        // Some tests have made that folder unusable.
        std::fs::write(folder.join("last-master.json"), answers.to_string()).ok();
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.daemon.take().expect("a running server").terminate().succeeds();
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Has the running server killed at the `step`th failpoint from now.
    pub fn die_at_step(&self, step: usize) {
        files::write(&self.root.join("failpoint"), &step.to_string());
    }

    /// Has the writer hang in its next commit, which `cause` may bring about, for as long as `meanwhile` takes.
    pub fn while_the_writer_hangs(&self, cause: impl FnOnce() + Send, meanwhile: impl FnOnce()) {
        let path = self.root.join("failpoint");
        run(self.sandbox.command("mkfifo").arg(&path)).succeeds();
        std::thread::scope(|scope| {
            scope.spawn(cause);
            // Opening waits until the server reads, and the server then waits until the pipe is closed.
            let _pipe = std::fs::File::options().write(true).open(&path).unwrap();
            files::remove(&path);
            meanwhile();
        });
    }

    /// Undoes [`Server::die_at_step`], and says whether the server has died.
    pub fn disarm(&mut self) -> bool {
        files::remove(&self.root.join("failpoint"));
        let has_died = run(&mut self.command("status")).code == Some(69);
        // Even a survivor has counted its steps.
        self.kill();
        if !has_died {
            self.start();
        }
        has_died
    }

    pub fn reload(&self) {
        self.signal(Signal::SIGHUP);
    }

    /// Rewrites server.toml, and returns once the running server uses it.
    #[track_caller]
    pub fn reconfigure(&self, settings: &str) {
        let reloads = || files::count(&self.log_file(), "reloaded the settings");
        let before = reloads();
        self.configure(settings);
        self.reload();
        wait_until("the reload", || reloads() > before);
    }

    pub fn signal(&self, signal: Signal) {
        self.daemon.as_ref().expect("a running server").signal(signal);
    }

    pub fn pid(&self) -> u32 {
        self.daemon.as_ref().expect("a running server").pid()
    }

    /// Runs `saltward` with these arguments.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        run(&mut self.command(line)).noted()
    }

    /// The same on a terminal of 80 columns by 24 rows. `answer` is a shell command whose output is typed into it.
    pub fn start_on_terminal(&self, line: &str, answer: &str) -> Process {
        let command = self.command(line);
        let parts = std::iter::once(command.get_program()).chain(command.get_args());
        let line = shlex::try_join(parts.map(|part| part.to_str().unwrap())).unwrap();
        let script = format!(
            r#"{{ {answer}; }} | script --quiet --return --command "stty cols 80 rows 24; $0" /dev/null"#
        );
        Process::start(self.sandbox.command("sh").args(["-c", &script, &line]).env("NO_COLOR", "1"))
    }

    #[track_caller]
    pub fn on_terminal(&self, line: &str, answer: &str) -> Output {
        self.start_on_terminal(line, &format!("echo {answer}")).finish().noted()
    }

    /// Runs a command that must succeed, with `--json`. Fit for polling: it adds nothing to the test's output.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        run(&mut self.command(&format!("--json {line}"))).succeeds().json()
    }

    /// Runs `token create` with these arguments.
    #[track_caller]
    pub fn token(&self, arguments: &str) -> String {
        run(&mut self.command(&format!("token create {arguments}"))).succeeds().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn grant(&self, id: &str) -> String {
        self.token(&format!("--id={}", shlex::try_quote(id).unwrap()))
    }

    /// Runs `token create --operator`, with a role and any further arguments.
    #[track_caller]
    pub fn operator(&self, name: &str, role: &str) -> String {
        self.token(&format!("--operator {name} --role {role}"))
    }

    /// Saves a credential, and returns the flag that names its file.
    pub fn flag_for(&self, credential: &str) -> String {
        let file = self.sandbox.new_dir("credential").join("credential");
        files::write(&file, credential);
        format!("--credential-file {}", file.display())
    }

    /// Runs `saltward` as on another host, which has nothing but `credential`.
    #[track_caller]
    pub fn run_with(&self, credential: &str, line: &str) -> Output {
        run(self.sandbox.command(&self.program).args(words(&format!("{} {line}", self.flag_for(credential)))))
            .noted()
    }

    /// Sends an inventory's report, of the scope `lab`, with a name and a state for each machine.
    #[track_caller]
    pub fn report(&self, inventory: &str, machines: &[(&str, &str)]) -> Output {
        let machines = machines
            .iter()
            .map(|(name, state)| json!({ "id": format!("i-{name}"), "name": name, "state": state }));
        self.report_text(
            inventory,
            &json!({ "scope": "lab", "machines": Value::from_iter(machines) }).to_string(),
        )
    }

    #[track_caller]
    pub fn report_text(&self, inventory: &str, text: &str) -> Output {
        let file = self.sandbox.new_dir("report").join("report.json");
        files::write(&file, text);
        self.run(&format!("--json inventory report {inventory} {}", file.display()))
    }

    /// The ids that `list` shows with these arguments, sorted.
    #[track_caller]
    pub fn ids(&self, arguments: &str) -> Vec<String> {
        let mut ids = strings(&self.json(&format!("list {arguments}")), "id");
        ids.sort();
        ids
    }

    /// The row of `list` for the key that the master accepts as `id`, or null.
    #[track_caller]
    pub fn row(&self, id: &str) -> Value {
        let accepted = |row: &&Value| matches!(row["state"].as_str(), Some("alive" | "silent" | "unmanaged"));
        let rows = self.json("list");
        rows.as_array()
            .unwrap()
            .iter()
            .filter(accepted)
            .find(|row| row["id"] == id)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn has_flag(&self, id: &str, flag: &str) -> bool {
        self.row(id)["flags"].as_array().is_some_and(|flags| flags.contains(&flag.into()))
    }

    #[track_caller]
    pub fn wait_for_state(&self, id: &str, state: &str) {
        let listed = || self.ids(&format!("--state {state}")).iter().any(|listed| listed == id);
        wait_until(&format!("{id} to be {state}"), listed);
    }

    /// Shows that time has passed for the server: it hears from `id` in `count` different seconds.
    #[track_caller]
    pub fn wait_for_heartbeats(&self, id: &str, count: usize) {
        let mut seconds = BTreeSet::new();
        wait_until(&format!("{count} heartbeats from {id}"), || {
            seconds.extend(self.last_seen(id));
            seconds.len() > count
        });
    }

    /// To the second, in a form that sorts.
    #[track_caller]
    pub fn last_seen(&self, id: &str) -> Option<String> {
        Some(self.row(id)["last_seen"].as_str()?[.."2000-01-01T00:00:00".len()].to_owned())
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        run(&mut self.command("status --json")).json()
    }

    #[track_caller]
    pub fn wait_for_master_up(&self) {
        wait_until("the master to count as up", || self.status()["salt_master"] == "up");
    }

    #[track_caller]
    pub fn wait_for_no_rotation_owed(&self) {
        wait_until("no AES rotation to be owed", || self.status()["aes_rotation_owed"] == false);
    }

    #[track_caller]
    pub fn problem(&self, code: &str) -> Option<Value> {
        self.status()["problems"].as_array().unwrap().iter().find(|problem| problem["code"] == code).cloned()
    }

    #[track_caller]
    pub fn wait_for_problem(&self, code: &str) -> Value {
        wait_for(&format!("status to report {code}"), || self.problem(code))
    }

    /// The ids in the log's entries of this kind, oldest first.
    #[track_caller]
    pub fn logged(&self, event: &str) -> Vec<String> {
        let mut entries = self.json("log");
        entries.as_array_mut().unwrap().retain(|entry| entry["event"] == event);
        strings(&entries, "id")
    }

    #[track_caller]
    pub fn wait_for_event(&self, id: &str, event: &str) {
        wait_until(&format!("{id} to be logged as {event}"), || self.logged(event).iter().any(|it| it == id));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() && self.daemon.is_some() {
            for line in ["status", "list", "log"] {
                // Not `run`: if that timed out, a second panic would abort every test.
                let asked = self.command(line);
                let mut bounded = self.sandbox.command("timeout");
                if let Ok(output) = bounded.arg("10").arg(asked.get_program()).args(asked.get_args()).output()
                {
                    println!("\n==> saltward {line} <==\n{}", String::from_utf8_lossy(&output.stdout));
                }
            }
        }
    }
}
