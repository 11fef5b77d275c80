//! Finding Salt's running daemons in /proc.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use saltward_base::Errands;
use saltward_salt::{Build, BuildPaths, MinionConfig};

use crate::installation::{config_dir_in, option_in};

/// A running process of Salt's.
pub struct Daemon {
    process: PathBuf,
    pub program: String,
    pub build: BuildPaths,
    pub config_dir: PathBuf,
    pub proxy_id: Option<String>,
    pub cgroups: String,
}

impl Daemon {
    /// `process` is its folder in /proc. It leaves out the daemons of containers, whose paths mean other files.
    fn at(process: PathBuf) -> Option<Self> {
        // Salt rewrites its command line with spaces between the words.
        let line = fs::read_to_string(process.join("cmdline")).ok()?;
        let words: Vec<_> = line.split(['\0', ' ']).collect();
        let is_python = words.first()?.contains("python");
        let path = words.iter().skip(is_python.into()).find(|word| !word.starts_with('-'))?;
        let program = path.rsplit('/').next()?.trim_start_matches("venv-");
        let build = if path.contains(Build::Bundle.minion()) { Build::Bundle } else { Build::Usual };
        let depth = |process: &Path| status_of(process, "NSpid:").map(|pids| pids.split_whitespace().count());
        let is_salts = ["salt-minion", "salt-proxy", "salt-syndic"].contains(&program);
        if !is_salts || depth(&process) != depth(Path::new("/proc/self")) {
            return None;
        }
        let build = BuildPaths::of_program(build, &process.join("cwd").join(path));
        Some(Daemon {
            program: program.to_owned(),
            config_dir: config_dir_in(&words).unwrap_or_else(|| build.config_dir.clone()),
            build,
            proxy_id: option_in(&words, "--proxyid").map(str::to_owned),
            cgroups: fs::read_to_string(process.join("cgroup")).unwrap_or_default(),
            process,
        })
    }

    /// A syndic counts, since its host needs no minion.
    fn works_for(&self, config_dir: &Path) -> bool {
        let is_stopped = status_of(&self.process, "State:").is_some_and(|state| state.starts_with('T'));
        self.program != "salt-proxy" && is_same(&self.config_dir, config_dir) && !is_stopped
    }
}

fn status_of(process: &Path, field: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field)).map(|value| value.trim().to_owned())
}

pub fn running_daemons() -> impl Iterator<Item = Daemon> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| Daemon::at(entry.path()))
}

/// Remembers the minion's process, so that all others are gone over only while there is none.
pub struct MinionProcess {
    known: Option<PathBuf>,
    /// The command line of a process that hangs in the kernel may never be read.
    others: Errands,
}

impl Default for MinionProcess {
    fn default() -> Self {
        Self { known: None, others: Errands::new("/proc", Duration::from_secs(1)) }
    }
}

impl MinionProcess {
    /// `None` if that cannot be found out.
    pub async fn runs(&mut self, salt: &MinionConfig) -> Option<bool> {
        let config_dir = salt.config_dir.clone();
        if !self.known.clone().and_then(Daemon::at).is_some_and(|daemon| daemon.works_for(&config_dir)) {
            let search = move || Ok(running_daemons().find(|daemon| daemon.works_for(&config_dir)));
            self.known = self.others.run(search).await.ok()?.map(|daemon| daemon.process);
        }
        Some(self.known.is_some())
    }
}

pub fn is_same(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
