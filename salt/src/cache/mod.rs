//! What a master keeps of each id in its cache: grains, pillar and mine data, and which ids are syndics.

mod grains;
mod traces;

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

pub use grains::Grains;
use saltward_base::{IoContext, Result};
use saltward_proto::MinionId;
pub use traces::{Traces, last_job_returns};

use crate::MasterConfig;

/// The program with which Salt itself forgets what a driver holds.
pub(crate) const FORGET: &str = include_str!("forget.py");

/// The syndics that have passed on the return of a job.
pub fn known_syndics(master: &MasterConfig) -> Vec<MinionId> {
    let entries = fs::read_dir(master.cache_dir.join("syndics")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether the cached grains of `id` are a proxy minion's. `None` if there are none.
pub fn is_proxy(master: &MasterConfig, id: &MinionId) -> Option<bool> {
    Some(Traces::of(master, id).read_grains()?.is_proxy)
}

/// Removes what was cached for an id's last machine, so that the next is not targeted by its grains.
pub fn forget_cached_data(master: &MasterConfig, id: &MinionId) -> Result<()> {
    forget_cached_files(master, std::slice::from_ref(id)).into_iter().collect()
}

/// The same for each of `ids`. What [a driver](crate::Commands::forget_cached_data) holds is not touched.
pub fn forget_cached_files(master: &MasterConfig, ids: &[MinionId]) -> Vec<Result<()>> {
    let by_environment = pillar_by_environment(master);
    let forget = |id: &MinionId| {
        let (name, mut paths) = (id.as_str(), Vec::new());
        if !master.preserve_minion_cache {
            paths.extend([format!("minions/{name}"), format!("syndics/{name}")]);
            paths.extend(["grains", "mine"].map(|bank| format!("{bank}/{name}.p")));
        }
        // `preserve_minion_cache` keeps data for operators to read. Pillar must still go if another machine
        // would get it.
        if !master.preserve_minion_cache || master.cache.serves_pillar {
            paths.extend([format!("pillar/{name}.p"), format!("pillar_cache/{name}")]);
        }
        let environments = by_environment.iter().filter_map(|files| files.get(name)).flatten();
        paths.extend(environments.map(|file| format!("pillar/{file}")));
        // One file that stays is no reason to leave the others.
        let results: Vec<_> = paths.iter().map(|path| remove(&master.cache_dir.join(path))).collect();
        results.into_iter().chain(by_environment.as_ref().err().cloned().map(Err)).collect()
    };
    ids.iter().map(forget).collect()
}

/// The files `ID:ENV.p` of Salt 3008, by id. Only `pillar_cache` reads them, so they are listed only if it is
/// on.
fn pillar_by_environment(master: &MasterConfig) -> Result<HashMap<String, Vec<String>>> {
    let (folder, mut files) = (master.cache_dir.join("pillar"), HashMap::<_, Vec<_>>::new());
    if master.cache.serves_pillar {
        for entry in fs::read_dir(&folder).if_present("list", &folder)?.into_iter().flatten() {
            let name = entry.or_cannot("list", &folder)?.file_name().to_string_lossy().into_owned();
            if let Some((id, _)) = name.rsplit_once(':') {
                files.entry(id.to_owned()).or_default().push(name);
            }
        }
    }
    Ok(files)
}

fn remove(path: &Path) -> Result<()> {
    let removed = match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        // The longest ids leave no room for an ending, so Salt cannot have cached them.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidFilename | ErrorKind::NotADirectory) => Ok(()),
        Err(error) => Err(error),
    };
    removed.if_present("remove", path).map(drop)
}
