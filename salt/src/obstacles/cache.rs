//! Obstacles in the master's cache, where it keeps a session key for each minion.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfsMountFlags, statvfs};
use saltward_base::text::shell_path;
use saltward_proto::MinionId;

use super::rights;
use super::{Effect, Inspection, Obstacle, Releases, age, is_absent, shown};
use crate::rights::Right;

const NO_SESSION: &str = "Salt refuses every minion that needs a new session key";

impl Inspection<'_> {
    fn sessions(&self) -> PathBuf {
        self.master.cache_dir.join("sessions")
    }

    pub(super) fn sessions_folder(&self) -> Option<Obstacle> {
        let folder = self.sessions();
        let obstacle = if !is_absent(&folder) {
            rights::check(self.user, &self.master.cache_dir, Right::Enter, NO_SESSION)
                .or_else(|| rights::check(self.user, &folder, Right::Change, NO_SESSION))
                .or_else(|| self.unwritable_disk(&folder, NO_SESSION))?
        } else if self.is_running() {
            let message = format!("{} is missing, so {NO_SESSION}", shown(&folder));
            Obstacle::new("missing-folder", message, self.make(&folder))
        } else {
            return None;
        };
        (!self.rules()?.derives_sessions).then(|| obstacle.on(Releases::WithSessions))
    }

    /// Whether Salt would use the file that it has for `id`, and so write none.
    pub(super) fn has_session(&self, id: &MinionId) -> bool {
        let Ok(file) = fs::metadata(self.sessions().join(id.as_str())) else { return false };
        self.rules().is_some_and(|rules| age(&file) <= rules.session_lifetime)
    }

    pub(super) fn session_file(&self, id: &MinionId) -> Option<Obstacle> {
        let path = self.sessions().join(id.as_str());
        let file = fs::metadata(&path).ok()?;
        let refuses = format!("Salt refuses {id}");
        let damaged = |what: &str| {
            let message = format!("{} is {what}, so {refuses}", shown(&path));
            Obstacle::new("bad-session", message, format!("rm -d {}", shell_path(&path)))
        };
        let obstacle = if file.is_dir() {
            damaged("a folder").on(Releases::WithSessions)
        } else if file.len() == 0 {
            damaged("empty").on(Releases::TrustingSessions)
        } else {
            rights::check(self.user, &path, Right::Read, &refuses)?.on(Releases::WithSessions)
        };
        // Salt replaces an old file without reading it.
        let is_used = file.is_dir() || self.has_session(id);
        (is_used && !self.rules()?.derives_sessions).then_some(obstacle)
    }

    /// Salt stores a minion's grains before it sends the pillar, for which a starting minion waits.
    pub(super) fn minion_cache(&self) -> Vec<Obstacle> {
        if self.master.cache.lacks_history.is_some() {
            return Vec::new();
        }
        let unwritable = |(name, releases)| {
            let folder = self.master.cache_dir.join(name);
            let obstacle = rights::check(self.user, &folder, Right::Change, "a new minion gets no pillar")?;
            Some(obstacle.on(releases).with(Effect::Hinders))
        };
        [("minions", Releases::Before3008), ("grains", Releases::Since3008)]
            .into_iter()
            .filter_map(unwritable)
            .collect()
    }

    pub(super) fn unwritable_disk(&self, folder: &Path, effect: &str) -> Option<Obstacle> {
        let disk = statvfs(folder).ok()?;
        let free_blocks = if self.user.uid == 0 { disk.f_bfree } else { disk.f_bavail };
        // Some file systems count neither blocks nor files.
        let is_full = (disk.f_blocks > 0 && free_blocks == 0) || (disk.f_files > 0 && disk.f_favail == 0);
        if is_full {
            let message = format!("the disk of {} is full, so {effect}", shown(folder));
            return Some(Obstacle::new("disk-full", message, "Make room on it.".into()));
        }
        // saltward's own unit shows it most of the system as read-only, but not the folders that it has to write to.
        let is_read_only = disk.f_flag.contains(StatVfsMountFlags::RDONLY) && !folder.is_symlink();
        let message = format!("the disk of {} is read-only, so {effect}", shown(folder));
        is_read_only.then(|| Obstacle::new("disk-read-only", message, "Mount it for writing.".into()))
    }
}
