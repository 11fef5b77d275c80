//! Agent binaries for machines that have no package repository. They are no secret.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use axum::body::Bytes;
use axum::extract::{self, State};
use axum::response::{IntoResponse, Response};
use saltward_base::{IoContext, Kind, Result};

use super::http::refusal;
use super::server::Server;
use crate::lock;

/// A binary's file name is this and then what `uname -m` prints.
const PREFIX: &str = "saltward-agent-";

/// One copy of each binary in memory, however many machines are fetching it.
#[derive(Default)]
pub struct Downloads(Mutex<BTreeMap<PathBuf, (Option<SystemTime>, Bytes)>>);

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

fn binaries(server: &Server) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(&server.settings().agent_dir).into_iter().flatten().flatten();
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
    server.clone().folders.agents.run(move || Ok(binaries(&server).into_keys().collect())).await
}

pub async fn serve(
    State(server): State<Arc<Server>>,
    extract::Path(architecture): extract::Path<String>,
) -> Response {
    let missing = || {
        Kind::Failed
            .because("not-found", "this server has no agent for that architecture")
            .next("Put one in its agent-dir.")
    };
    let shared = server.clone();
    let read = move || shared.downloads.read(&binaries(&shared).remove(&architecture).ok_or_else(missing)?);
    server.folders.agents.run(read).await.map_err(refusal).into_response()
}
