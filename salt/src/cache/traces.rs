//! When Salt last wrote something for an id. Each time is a lower bound: an idle minion leaves no trace.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::{self, DirEntry, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use nix::fcntl::OFlag;
use saltward_proto::MinionId;

use super::Grains;
use crate::MasterConfig;

/// One id's cached grains, pillar and mine data. Only the grains are ever opened.
pub struct Traces {
    grains: Option<(Timestamp, PathBuf, Layout)>,
    latest: Option<Timestamp>,
}

#[derive(Clone, Copy)]
enum Layout {
    Before3008,
    Since3008,
}

impl Traces {
    /// A master that was upgraded may have both layouts.
    pub fn of(master: &MasterConfig, id: &MinionId) -> Self {
        let (name, dated) = (id.as_str(), |path| dated(master.cache_dir.join(path)));
        let grains = [
            (format!("minions/{name}/data.p"), Layout::Before3008),
            (format!("grains/{name}.p"), Layout::Since3008),
        ];
        let grains = grains
            .into_iter()
            .filter_map(|(path, layout)| dated(path).map(|(time, path)| (time, path, layout)))
            .max_by_key(|(time, ..)| *time);
        let others = [format!("minions/{name}/mine.p"), format!("mine/{name}.p"), format!("pillar/{name}.p")];
        let latest = others.into_iter().filter_map(dated).map(|(time, _)| time).max();
        Self { latest: latest.max(grains.as_ref().map(|(time, ..)| *time)), grains }
    }

    pub fn latest(&self) -> Option<Timestamp> {
        self.latest
    }

    pub fn grains_written(&self) -> Option<Timestamp> {
        self.grains.as_ref().map(|(time, ..)| *time)
    }

    /// `None` if there are none that can be read.
    pub fn read_grains(&self) -> Option<Grains> {
        let (_, path, layout) = self.grains.as_ref()?;
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path).ok()?;
        match layout {
            Layout::Before3008 => Grains::read_beside_pillar(file),
            Layout::Since3008 => Grains::read(file),
        }
    }
}

/// When each id last returned a job, as far back as the job cache goes.
pub fn last_job_returns(master: &MasterConfig) -> HashMap<MinionId, Timestamp> {
    let jobs = entries(&master.cache_dir.join("jobs")).flat_map(|group| entries(&group.path()));
    let mut jobs: Vec<_> = jobs.filter_map(|job| dated(job.path())).collect();
    // The newest first, so that most of the other returns need no look.
    jobs.sort_by_key(|(time, _)| Reverse(*time));
    let mut returns = HashMap::new();
    for (last_return, job) in jobs {
        for entry in entries(&job) {
            let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let known = returns.get(&id).copied();
            if known < Some(last_return)
                && let Some((time, _)) = dated(entry.path().join("return.p"))
            {
                returns.insert(id, known.map_or(time, |known| time.max(known)));
            }
        }
    }
    returns
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn dated(path: PathBuf) -> Option<(Timestamp, PathBuf)> {
    Some((crate::store::written(&path)?, path))
}
