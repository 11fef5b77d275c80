//! A Salt master: its folders, its daemon and its commands.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, User, geteuid, getpgid};

use crate::{Bus, Output, Process, Salt, Sandbox, files, free_port, is_root, run, wait_until, words};

/// A folder of the key store.
#[derive(Clone, Copy, Debug)]
pub enum Folder {
    Accepted,
    Pending,
    Denied,
    Rejected,
}

impl Folder {
    pub const ALL: [Self; 4] = [Self::Accepted, Self::Pending, Self::Denied, Self::Rejected];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "minions",
            Self::Pending => "minions_pre",
            Self::Denied => "minions_denied",
            Self::Rejected => "minions_rejected",
        }
    }
}

pub struct Master {
    daemon: Option<Process>,
    workers: usize,
    pub root: PathBuf,
    pub venv: PathBuf,
    pub user: User,
    pub publish_port: u16,
    pub ret_port: u16,
    pub sandbox: Sandbox,
}

impl Master {
    /// A master that is configured and has never run.
    pub fn new(sandbox: &Sandbox, salt: Salt) -> Self {
        Self::configured(sandbox, salt.venv(), User::from_uid(geteuid()).unwrap().unwrap())
    }

    /// The same, for a user who is not root.
    pub fn unprivileged(sandbox: &Sandbox, salt: Salt) -> Self {
        if !is_root() {
            return Self::new(sandbox, salt);
        }
        // That user may not be let into the checkout.
        Self::configured(sandbox, copy_of(&salt.venv(), sandbox), User::from_name("nobody").unwrap().unwrap())
    }

    /// Gives it a copy of Salt, and returns the folder of the Python package. The files are hard links, so one must be
    /// removed before it is written.
    pub fn with_own_salt(&mut self) -> PathBuf {
        self.venv = copy_of(&self.venv, &self.sandbox);
        let python = files::names(&self.venv.join("lib")).remove(0);
        self.venv.join("lib").join(python).join("site-packages/salt")
    }

    fn configured(sandbox: &Sandbox, venv: PathBuf, user: User) -> Self {
        let (root, publish_port, ret_port) = (sandbox.new_dir("master"), free_port(), free_port());
        let workers = 1;
        let config = format!(
            "root_dir: {}\nuser: {}\ninterface: 127.0.0.1\npublish_port: {publish_port}\nret_port: {ret_port}\n\
             worker_threads: {workers}\nenable_fqdns_grains: False\nloop_interval: 1\ngather_job_timeout: 1\n",
            root.display(),
            user.name,
        );
        let sandbox = sandbox.clone();
        let master = Self { daemon: None, workers, root, venv, user, publish_port, ret_port, sandbox };
        files::write(&master.config_dir().join("master"), &config);
        master.give_to_user(&master.root);
        master
    }

    /// Lays out what a first start would, for tests that need no sign-in.
    pub fn with_folders(self) -> Self {
        for folder in Folder::ALL {
            files::make_dir(&self.folder(folder));
        }
        files::make_dir(&self.cache_dir());
        let key = self.sandbox.key();
        files::write(&self.pki_dir().join("master.pem"), &key.private);
        files::write(&self.pki_dir().join("master.pub"), &key.public);
        self.give_to_user(&self.root);
        self
    }

    /// Most tests do with one, since each takes seconds of CPU to start.
    pub fn with_workers(mut self, workers: usize) -> Self {
        let path = self.config_dir().join("master");
        let setting = |workers| format!("worker_threads: {workers}\n");
        files::write(&path, &files::read(&path).replace(&setting(self.workers), &setting(workers)));
        self.workers = workers;
        self
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    /// Returns once its workers are up, which is long after its sockets appear.
    pub fn start(&mut self) {
        let log = self.sandbox.log(&self.root, "salt-master");
        let workers = || files::count(&log, "Worker binding to socket");
        let before = workers();
        // Its workers log nothing.
        let has_other_transport = files::count(&self.config_dir().join("master"), "\ntransport:") > 0;
        let mut daemon = Process::daemon(self.command("salt-master").args(["-l", "info"]), &log);
        wait_until("the master's workers", || {
            assert!(daemon.is_running(), "salt-master exited");
            if has_other_transport {
                TcpStream::connect(("127.0.0.1", self.ret_port)).is_ok()
            } else {
                workers() >= before + self.workers
            }
        });
        self.daemon = Some(daemon);
    }

    pub fn stop(&mut self) {
        self.daemon = None;
    }

    /// Stops all of its processes while `meanwhile` runs, as if it were too busy to keep up.
    pub fn while_frozen(&self, meanwhile: impl FnOnce()) {
        let daemon = self.daemon.as_ref().expect("a running master");
        daemon.signal_group(Signal::SIGSTOP);
        meanwhile();
        daemon.signal_group(Signal::SIGCONT);
    }

    /// Stops only the process that sends jobs to minions. The master still takes them, and announces them.
    pub fn while_publisher_is_frozen(&self, meanwhile: impl FnOnce()) {
        let mut listeners = self.sandbox.command("ss");
        let listeners =
            run(listeners.arg("-Hltnp").arg(format!("sport = :{}", self.publish_port))).succeeds().stdout;
        let publisher = listeners.split(',').find_map(|part| part.strip_prefix("pid=")?.parse().ok());
        let publisher = Pid::from_raw(publisher.expect("a process on the publish port"));
        let daemon = self.daemon.as_ref().expect("a running master");
        assert_eq!(getpgid(Some(publisher)), Ok(Pid::from_raw(daemon.pid().cast_signed())));
        kill(publisher, Signal::SIGSTOP).unwrap();
        meanwhile();
        kill(publisher, Signal::SIGCONT).unwrap();
    }

    /// What it has logged about a frame on its bus that it could not read.
    pub fn errors_about_events(&self) -> Vec<String> {
        let log = files::read(&self.sandbox.log(&self.root, "salt-master"));
        log.lines().filter(|line| line.contains("while handling stream")).map(str::to_owned).collect()
    }

    /// Adds settings to the main config file.
    pub fn configure(&self, yaml: &str) {
        files::append(&self.config_dir().join("master"), &format!("{yaml}\n"));
    }

    pub fn config_dir(&self) -> PathBuf {
        self.root.join("etc/salt")
    }

    pub fn pki_dir(&self) -> PathBuf {
        self.root.join("etc/salt/pki/master")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.root.join("var/cache/salt/master")
    }

    /// The file that asks for an AES rotation.
    pub fn dfn(&self) -> PathBuf {
        self.cache_dir().join(".dfn")
    }

    pub fn folder(&self, folder: Folder) -> PathBuf {
        self.pki_dir().join(folder.name())
    }

    pub fn ids(&self, folder: Folder) -> Vec<String> {
        files::names(&self.folder(folder))
    }

    /// The fingerprint of the key that `folder` has for `id`.
    pub fn fingerprint(&self, folder: Folder, id: &str) -> Option<String> {
        std::fs::read_to_string(self.folder(folder).join(id)).ok().map(|text| crate::fingerprint(&text))
    }

    pub fn accepted(&self, id: &str) -> Option<String> {
        self.fingerprint(Folder::Accepted, id)
    }

    /// Writes a key file in place, behind saltward's back.
    pub fn place(&self, folder: Folder, id: &str, public: &str) {
        let path = self.folder(folder).join(id);
        files::write(&path, public);
        if self.user.uid != geteuid() {
            self.give_to_user(&path);
        }
    }

    /// The same for a key that was written so many days ago. It is old from the moment that it appears.
    pub fn place_old(&self, folder: Folder, id: &str, public: &str, days: u64) {
        let staged = self.root.join("staged.pub");
        files::write(&staged, public);
        files::backdate(&staged, days);
        std::fs::rename(staged, self.folder(folder).join(id)).unwrap();
    }

    pub fn bus(&self) -> Bus {
        Bus::listen(&self.root.join("var/run/salt/master/master_event_pub.ipc"))
    }

    /// Runs one of Salt's commands, such as `salt-key -y -d web1`.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        let words = words(line);
        run(self.command(&words[0]).args(&words[1..])).noted()
    }

    /// Runs Python code that can import Salt.
    #[track_caller]
    pub fn python(&self, code: &str, arguments: &[&str]) -> Output {
        run(self.as_user(&self.venv.join("bin/python")).args(["-c", code]).args(arguments)).noted()
    }

    pub fn answers_ping(&self, id: &str) -> bool {
        let ping = run(self.command("salt").args(["--out=json", "-t8", id, "test.ping"]));
        serde_json::from_str::<serde_json::Value>(&ping.stdout).is_ok_and(|answers| answers[id] == true)
    }

    #[track_caller]
    pub fn wait_for_ping(&self, id: &str) {
        wait_until(&format!("{id} to answer test.ping"), || self.answers_ping(id));
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = self.as_user(&self.venv.join("bin").join(name));
        command.arg("-c").arg(self.config_dir());
        command
    }

    fn as_user(&self, program: &Path) -> Command {
        let mut command = self.sandbox.command(program);
        become_user(&mut command, &self.user);
        command.env("HOME", &self.root);
        command
    }

    pub fn give_to_user(&self, path: &Path) {
        let owner = format!("{}:{}", self.user.uid, self.user.gid);
        run(self.sandbox.command("chown").args(["-R", &owner]).arg(path)).succeeds();
    }
}

/// Hard links make the copy cheap.
fn copy_of(venv: &Path, sandbox: &Sandbox) -> PathBuf {
    let own = sandbox.path("venv");
    let copy = r#"cp -al "$0" "$1" || { rm -rf "$1"; cp -a "$0" "$1"; }"#;
    run(sandbox.command("sh").args(["-c", copy]).arg(venv).arg(&own)).succeeds();
    own
}

pub(crate) fn become_user(command: &mut Command, user: &User) {
    if user.uid != geteuid() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
}
