//! Agent binaries for machines that have no package repository. They are no secret.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract;
use axum::routing::{MethodRouter, get};
use saltward_base::{Errands, IoContext, Kind, Result, lock};

use crate::daemon::net::http::refusal;
use crate::daemon::parts::master::FILE_PATIENCE;
use crate::daemon::server::Server;

/// A binary's file name is this and then what `uname -m` prints.
const PREFIX: &str = "saltward-agent-";

static AGENT_DIR: LazyLock<Errands> = LazyLock::new(|| Errands::new("agent-dir", FILE_PATIENCE));

/// One copy of each binary in memory, however many machines are fetching it.
#[derive(Default)]
struct Downloads(Mutex<BTreeMap<PathBuf, (Option<SystemTime>, Bytes)>>);

impl Downloads {
    fn read(&self, path: &Path) -> Result<Bytes> {
        let modified = fs::metadata(path).or_cannot("read", path)?.modified().ok();
        let mut loaded = lock(&self.0);
        if let Some((_, bytes)) = loaded.get(path).filter(|(known, _)| *known == modified) {
            return Ok(bytes.clone());
        }
        let bytes = Bytes::from(fs::read(path).or_cannot("read", path)?);
        loaded.insert(path.to_owned(), (modified, bytes.clone()));
        Ok(bytes)
    }
}

fn binaries(folder: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_architecture = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let named = |entry: fs::DirEntry| {
        Some((
            entry.file_name().to_str()?.strip_prefix(PREFIX).filter(is_architecture)?.to_owned(),
            entry.path(),
        ))
    };
    entries.filter_map(named).collect()
}

pub async fn architectures(server: Arc<Server>) -> Result<Vec<String>> {
    AGENT_DIR.run(move || Ok(binaries(&server.settings().agent_dir).into_keys().collect())).await
}

pub fn route(server: &Arc<Server>) -> MethodRouter {
    let (server, downloads) = (server.clone(), Arc::new(Downloads::default()));
    get(async move |extract::Path(architecture): extract::Path<String>| {
        let missing = Kind::Failed.because("not-found", "this server has no agent for that architecture");
        let read = move || {
            let path = binaries(&server.settings().agent_dir).remove(&architecture);
            downloads.read(&path.ok_or(missing.next("Put one in its agent-dir."))?)
        };
        AGENT_DIR.run(read).await.map_err(refusal)
    })
}
