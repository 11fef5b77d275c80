//! A machine with SSH files, and an sshd for each login.

use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use saltward_tests::{Machine, Output, Sandbox, Site, files, is_root, run, skip, wait_for, wait_until};
use tempfile::TempDir;

const SSHD: &str = "/usr/sbin/sshd";

/// Two pools that share, as server.toml.
pub const POOLS: &str = "[pools.web]\nshare-ssh-keys = true\n[pools.db]\nshare-ssh-keys = true";

pub fn has_openssh() -> bool {
    let found = Path::new(SSHD).exists() && Path::new("/usr/bin/ssh-keygen").exists();
    if !found {
        skip("OpenSSH's server and client are not installed");
    }
    found
}

pub struct Host {
    pub machine: Machine,
    pub id: String,
    pub user: User,
    sandbox: Sandbox,
    disk: TempDir,
}

impl Host {
    /// Built, with a host key, for whoever runs the tests. Nothing has enrolled.
    pub fn new(site: &Site, id: &str) -> Self {
        Self::for_user(site, id, User::from_uid(geteuid()).unwrap().unwrap())
    }

    pub fn for_user(site: &Site, id: &str, user: User) -> Self {
        // sshd refuses keys below a folder that everyone can write, as /tmp is.
        let parent = if is_root() { "/run".into() } else { user.dir.clone() };
        let disk = tempfile::Builder::new().prefix("saltward-ssh-").tempdir_in(parent).unwrap();
        let host = Self {
            machine: site.machine().with_key(),
            id: id.into(),
            user,
            sandbox: site.master.sandbox.clone(),
            disk,
        };
        for folder in ["", "etc", "home"].map(|name| host.path(name)) {
            files::make_dir(&folder);
            files::set_mode(&folder, 0o755);
        }
        host.give_to_user(&host.path("home"));
        host.make_key(&host.path("etc/ssh_host_ed25519_key"), "");
        let (root, name) = (host.disk.path().display(), &host.user.name);
        let settings = format!(
            "[ssh]\nhost-keys = '{root}/etc'\nknown-hosts = '{root}/etc/known_hosts'\n[ssh.users.'{name}']\ndir = '{root}/home/.ssh'\n"
        );
        files::append(&host.machine.config_file(), &settings);
        host
    }

    #[track_caller]
    pub fn join(mut self, site: &Site, pool: &str) -> Self {
        self.machine.enroll(&site.server.token(&format!("--id {} --pool {pool}", self.id)), "").succeeds();
        self.machine.start_agent();
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }

    pub fn authorized_keys(&self) -> PathBuf {
        self.path("home/.ssh/authorized_keys")
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.path("etc/known_hosts")
    }

    pub fn give_to_user(&self, path: &Path) {
        std::os::unix::fs::lchown(path, Some(self.user.uid.into()), Some(self.user.gid.into())).unwrap();
    }

    /// Makes or replaces a key pair, and returns its public half.
    pub fn make_key(&self, path: &Path, passphrase: &str) -> String {
        fs::remove_file(path).ok();
        run(self
            .sandbox
            .command("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", passphrase, "-f"])
            .arg(path))
        .succeeds();
        bare(&files::read(&PathBuf::from(format!("{}.pub", path.display()))))
    }

    pub fn user_key(&self) -> String {
        bare(&wait_for("a user key", || fs::read_to_string(self.path("home/.ssh/id_ed25519.pub")).ok()))
    }

    pub fn host_key(&self) -> String {
        bare(&files::read(&self.path("etc/ssh_host_ed25519_key.pub")))
    }

    /// Whether this host's files hold `other`'s user key, and its host key.
    pub fn trust_in(&self, other: &Self) -> [bool; 2] {
        [
            holds(&self.authorized_keys(), &other.user_key()),
            holds(&self.known_hosts(), &format!("{} {}", other.id, other.host_key())),
        ]
    }

    #[track_caller]
    pub fn wait_to_trust(&self, other: &Self) {
        wait_until(&format!("{} to trust {}", self.id, other.id), || self.trust_in(other) == [true; 2]);
    }

    #[track_caller]
    pub fn wait_to_distrust(&self, other: &Self) {
        wait_until(&format!("{} to distrust {}", self.id, other.id), || self.trust_in(other) == [false; 2]);
    }

    pub fn log_in_to(&self, other: &Self) -> Output {
        self.log_in_knowing(other, &self.known_hosts())
    }

    /// sshd serves this one connection over a pipe, so the host name is the id and no port is opened.
    pub fn log_in_knowing(&self, other: &Self, known_hosts: &Path) -> Output {
        let (config, root) = (other.path("etc/sshd_config"), other.disk.path().display());
        let settings = format!(
            "HostKey {root}/etc/ssh_host_ed25519_key\nAuthorizedKeysFile {root}/home/.ssh/authorized_keys\n"
        );
        files::write(
            &config,
            &(settings + "StrictModes yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"),
        );
        if is_root() {
            files::make_dir(Path::new("/run/sshd"));
        }
        let options = [
            "StrictHostKeyChecking=yes".into(),
            "BatchMode=yes".into(),
            "IdentitiesOnly=yes".into(),
            "UserKnownHostsFile=/dev/null".into(),
            format!("GlobalKnownHostsFile={}", known_hosts.display()),
            format!("IdentityFile={}", self.path("home/.ssh/id_ed25519").display()),
            format!(
                "ProxyCommand={SSHD} -i -f {} -E {}",
                config.display(),
                self.sandbox.log(&other.machine.root, "sshd").display()
            ),
        ];
        let mut ssh = self.sandbox.command("ssh");
        ssh.args(["-F", "/dev/null"]).args(options.iter().flat_map(|option| ["-o", option]));
        run(ssh.arg(format!("{}@{}", other.user.name, other.id)).arg("echo in"))
    }
}

/// A public key without its comment.
fn bare(line: &str) -> String {
    line.split_whitespace().take(2).collect::<Vec<_>>().join(" ")
}

pub fn holds(file: &Path, text: &str) -> bool {
    fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

/// Members of `web` that have all come to trust each other.
#[track_caller]
pub fn pool<const N: usize>(site: &Site, ids: [&str; N]) -> [Host; N] {
    let hosts = ids.map(|id| Host::new(site, id).join(site, "web"));
    hosts.iter().for_each(|host| hosts.iter().for_each(|other| host.wait_to_trust(other)));
    hosts
}
