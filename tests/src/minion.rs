//! A Salt minion, under a service manager that the agent can ask for a restart.

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::stat::Mode;
use nix::unistd::{User, geteuid, mkfifo};

use crate::{Key, Master, Output, Process, Sandbox, files, run, wait_until, words};

/// Like Salt's own unit, this starts a minion that has exited only when asked to.
const SERVICE: &str = r#"cd "$MACHINE_ROOT"
while :; do
    rm -f minion.exited
    "$@" &
    echo $! >minion.pid
    wait $!
    rm minion.pid
    touch minion.exited
    read _ <minion.restart
done"#;

/// Like `systemctl try-restart`, this leaves alone a service that nobody has started.
const RESTART: &str = r#"cd "$0"
exec 9>minion.lock && flock 9
if [ -p minion.restart ]; then
    [ ! -e minion.pid ] || kill -s KILL "$(cat minion.pid)"
    echo >minion.restart
fi
echo restart >>minion.restarts"#;

/// Runs a command in new namespaces, with the marks that are in the folder `$0`.
const ON_HOST: &str = r#"cat "$0/hostname" >/proc/sys/kernel/hostname
mount --bind "$0/hosts" /etc/hosts
mount --bind "$0/machine-id" /etc/machine-id
[ ! -d "$0/dmi" ] || mount --bind "$0" /sys/class
[ ! -d "$0/volume" ] || mount --bind "$0/volume" "$0/../etc/salt/pki"
exec "$@""#;

pub struct Minion {
    service: Option<Process>,
    root: PathBuf,
    pub(crate) venv: PathBuf,
    sandbox: Sandbox,
}

impl Minion {
    /// Freshly installed under `root`: it knows its master, and has no id and no key.
    pub(crate) fn new(master: &Master, root: PathBuf) -> Self {
        let config = format!(
            "root_dir: {}\nuser: {}\nmaster: 127.0.0.1\nmaster_port: {}\npublish_port: {}\n\
             enable_fqdns_grains: False\nacceptance_wait_time: 1\nrandom_reauth_delay: 1\n\
             recon_default: 200\nrecon_max: 500\n",
            root.display(),
            User::from_uid(geteuid()).unwrap().unwrap().name,
            master.ret_port,
            master.publish_port,
        );
        let minion = Self { service: None, root, venv: master.venv.clone(), sandbox: master.sandbox.clone() };
        files::write(&minion.config_dir().join("minion"), &config);
        minion
    }

    /// See [`crate::Machine::booted_as`].
    pub(crate) fn command_on_host(&self, program: impl AsRef<Path>) -> Command {
        let host = self.root.join("host");
        if !host.exists() {
            return self.sandbox.command(program);
        }
        let mut command = self.sandbox.command("unshare");
        command.args(["--uts", "--mount", "sh", "-ec", ON_HOST]).arg(host).arg(program.as_ref());
        command
    }

    /// Adds settings to the main config file.
    pub fn configure(&self, yaml: &str) {
        files::append(&self.config_dir().join("minion"), &format!("{yaml}\n"));
    }

    /// Adds a drop-in, whose settings replace the main file's.
    pub fn overrule(&self, yaml: &str) {
        files::write(&self.config_dir().join("minion.d/test.conf"), &format!("{yaml}\n"));
    }

    pub fn config_dir(&self) -> PathBuf {
        self.root.join("etc/salt")
    }

    pub fn id_file(&self) -> PathBuf {
        self.root.join("etc/salt/minion_id")
    }

    pub fn pki_dir(&self) -> PathBuf {
        self.root.join("etc/salt/pki/minion")
    }

    pub fn pem_file(&self) -> PathBuf {
        self.pki_dir().join("minion.pem")
    }

    pub fn pub_file(&self) -> PathBuf {
        self.pki_dir().join("minion.pub")
    }

    pub fn master_key_file(&self) -> PathBuf {
        self.pki_dir().join("minion_master.pub")
    }

    #[track_caller]
    pub fn key(&self) -> Key {
        Key { private: files::read(&self.pem_file()), public: files::read(&self.pub_file()) }
    }

    /// Its public key in another form of text than Salt writes.
    #[track_caller]
    pub fn pkcs1(&self) -> String {
        let mut convert = self.sandbox.command("openssl");
        run(convert.args(["rsa", "-RSAPublicKey_out", "-in"]).arg(self.pem_file())).succeeds().stdout
    }

    pub fn install_key(&self, key: &Key) {
        files::write(&self.pem_file(), &key.private);
        files::set_mode(&self.pem_file(), 0o400);
        files::write(&self.pub_file(), &key.public);
    }

    /// Whether `minion.pub` is the public half of `minion.pem`, by OpenSSL's reading.
    pub fn has_a_matching_pair(&self) -> bool {
        let derived =
            run(self.sandbox.command("openssl").args(["rsa", "-pubout", "-in"]).arg(self.pem_file()));
        derived.code == Some(0) && crate::fingerprint(&derived.stdout) == self.key().fingerprint()
    }

    /// Returns once it has a process, whether or not it will manage to sign in.
    pub fn start(&mut self) {
        self.stop();
        let pid_file = self.root.join("minion.pid");
        for left_over in [&pid_file, &self.root.join("minion.exited")] {
            std::fs::remove_file(left_over).ok();
        }
        mkfifo(&self.root.join("minion.restart"), Mode::S_IRWXU).unwrap();
        let mut service = self.command_on_host("sh");
        service.args(["-c", SERVICE, "service"]).arg(self.venv.join("bin/salt-minion"));
        service.args(["--disable-keepalive", "-l", "info", "-c"]).arg(self.config_dir());
        self.service = Some(Process::daemon(service.env("MACHINE_ROOT", &self.root), &self.log()));
        // A restart that came sooner would find nothing to kill, and wait for ever for the minion's end.
        wait_until("the minion's process", || files::count(&pid_file, "\n") > 0 || self.has_exited());
    }

    /// Starts another of Salt's daemons with this host's config, such as `salt-proxy --proxyid rtr1`.
    pub fn daemon(&self, line: &str) -> Process {
        let words = words(line);
        let mut command = self.sandbox.command(self.venv.join("bin").join(&words[0]));
        command.arg("-c").arg(self.config_dir()).args(&words[1..]);
        Process::daemon(&mut command, &self.sandbox.log(&self.root, &words[0]))
    }

    /// Starts it, and returns once it has signed in.
    #[track_caller]
    pub fn sign_in(&mut self) {
        let ready = |minion: &Self| files::count(&minion.log(), "Minion is ready to receive requests");
        let before = ready(self);
        self.start();
        wait_until("the minion to sign in", || ready(self) > before);
    }

    pub fn stop(&mut self) {
        if self.service.take().is_some() {
            files::remove(&self.root.join("minion.restart"));
            // Until init reaps the killed minion, Salt would take it for one that is still running.
            std::fs::remove_file(self.root.join("var/run/process_responsibility_salt-minion.pid")).ok();
        }
    }

    pub fn has_exited(&self) -> bool {
        self.root.join("minion.exited").exists()
    }

    /// How often the agent has asked for a restart.
    pub fn restarts(&self) -> usize {
        files::count(&self.root.join("minion.restarts"), "restart")
    }

    pub(crate) fn restart_command(&self) -> Vec<String> {
        ["sh", "-c", RESTART, self.root.to_str().unwrap()].map(str::to_owned).into()
    }

    /// Runs `salt-call`, and gives what the function returned.
    #[track_caller]
    pub fn call(&self, line: &str) -> serde_json::Value {
        let called: Output = run(self.salt_call().arg("--out=json").args(words(line))).noted();
        called.succeeds().json()["local"].take()
    }

    /// Signs in once with `salt-call`, and gives its pillar. `None` means that the master kept it out.
    #[track_caller]
    pub fn pillar(&self) -> Option<serde_json::Value> {
        // Without this, a refused minion sleeps for up to 20 s before it exits.
        files::write(&self.config_dir().join("minion.d/retry.conf"), "rejected_retry: True\n");
        let called = run(self.salt_call().args(["--out=json", "pillar.raw"])).noted();
        if called.mentions("has the minion key been accepted?") {
            return None;
        }
        Some(called.succeeds().json()["local"].take())
    }

    fn salt_call(&self) -> Command {
        let mut command = self.command_on_host(self.venv.join("bin/salt-call"));
        command.arg("-c").arg(self.config_dir());
        command
    }

    fn log(&self) -> PathBuf {
        self.sandbox.log(&self.root, "salt-minion")
    }
}
