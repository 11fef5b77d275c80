//! The temporary folder of one test.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::reaper::Reaper;
use crate::{Key, files};

/// How much of each log a failing test prints.
const LOG_LINES: usize = 60;

/// A folder that lasts as long as any clone of this. `SALTWARD_KEEP=1` keeps it after that.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    root: PathBuf,
    dirs: AtomicUsize,
    keys: AtomicUsize,
    _reaper: Option<Reaper>,
}

impl Default for Sandbox {
    fn default() -> Self {
        // Not TMPDIR, which may be too long for the path of a Unix socket.
        let root = tempfile::Builder::new().prefix("saltward-").tempdir_in("/tmp").unwrap().keep();
        files::set_mode(&root, 0o755);
        files::make_dir(&root.join("logs"));
        // When a test is killed, its daemons may still be writing during the first try.
        let remove = r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        let _reaper = std::env::var_os("SALTWARD_KEEP").is_none().then(|| Reaper::new(remove, &root));
        Self(Arc::new(Shared { root, dirs: AtomicUsize::new(0), keys: AtomicUsize::new(0), _reaper }))
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.root.join(name)
    }

    /// Makes a new folder, named `kind` and a number.
    pub fn new_dir(&self, kind: &str) -> PathBuf {
        let dir = self.path(&format!("{kind}{}", self.0.dirs.fetch_add(1, Ordering::Relaxed)));
        files::make_dir(&dir);
        files::set_mode(&dir, 0o755);
        dir
    }

    /// Where `daemon` of the host in `dir` should log, so that a failing test prints it.
    pub fn log(&self, dir: &Path, daemon: &str) -> PathBuf {
        self.path("logs").join(format!("{}-{daemon}.log", dir.file_name().unwrap().display()))
    }

    /// A key that nothing in this sandbox has had yet.
    pub fn key(&self) -> Key {
        Key::numbered(self.0.keys.fetch_add(1, Ordering::Relaxed))
    }

    /// A command that the developer's own environment cannot steer.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().current_dir(&self.0.root).env("HOME", &self.0.root).env("LANG", "C.UTF-8");
        command.env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (path, text) in files::snapshot(&self.root.join("logs")) {
            let lines: Vec<_> = text.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES)..];
            println!("\n==> {} <==\n{}", path.display(), tail.join("\n"));
        }
    }
}
