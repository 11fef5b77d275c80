//! Moments in listen time that are worth remembering.

use saltward_base::Result;
use saltward_proto::PoolName;

use super::engine::upsert;
use super::{Registry, Transaction};
use crate::model::{ListenTime, Seq};

#[derive(Clone, Copy, Debug)]
pub enum Mark<'a> {
    /// The clock's own last reading.
    ListenTime,
    Paused,
    /// An operator lifted the brakes of all pools, or of one.
    Resumed(Option<&'a PoolName>),
    /// The last routine ping by this server's master.
    Pinged,
    /// When this server last saved its signs of life.
    Saved,
    /// Many keys vanished from this server's store, and that is not settled yet.
    Vanished,
    /// This registry is a backup, and this server has yet to find it in step with its store.
    Restored,
    /// Not a moment, but a place in the log: where a backup ends that no operator has resumed yet.
    EndOfBackup,
    /// A minion last gave cause for an urgent AES rotation.
    MinionCausedAesRotation,
    /// An operator last asked machines for new keys.
    KeyRotationAsked,
    /// A machine showed a Consul token that could not be looked up.
    FailedClaim,
    /// This file's contents were copied to PostgreSQL.
    Migrated,
    /// Not a moment, but a count: see [`super::changes`].
    Revision,
}

impl Mark<'_> {
    fn name(self, master: u64) -> String {
        match self {
            Self::ListenTime => "watch".into(),
            Self::Paused => "paused".into(),
            Self::Resumed(None) => "resumed".into(),
            Self::Resumed(Some(pool)) => format!("resumed in {pool}"),
            Self::KeyRotationAsked => "key rotation asked".into(),
            Self::Pinged => format!("pinged by {master}"),
            Self::Saved => format!("saved by {master}"),
            Self::Vanished => format!("vanished from {master}"),
            Self::Restored => format!("restored by {master}"),
            Self::EndOfBackup => "end of backup".into(),
            Self::MinionCausedAesRotation => "rotation for a minion".into(),
            Self::FailedClaim => "failed claim".into(),
            Self::Migrated => "migrated".into(),
            Self::Revision => "revision".into(),
        }
    }
}

impl Registry {
    pub fn mark(&self, mark: Mark) -> Result<Option<ListenTime>> {
        self.value("SELECT watch FROM marks WHERE name = ?1", &[&mark.name(self.master)])
    }

    /// The last entry of the log that a backup brought, until an operator resumes.
    pub fn end_of_backup(&self) -> Result<Option<Seq>> {
        Ok(self.mark(Mark::EndOfBackup)?.map(|place| place.0))
    }

    /// Whether what happened at that place in the log is known only from such a backup.
    pub fn is_from_backup(&self, place: Seq) -> Result<bool> {
        Ok(self.end_of_backup()?.is_some_and(|end| place <= end))
    }

    pub(super) fn write_mark(&self, mark: Mark, time: Option<ListenTime>) -> Result<()> {
        let name = mark.name(self.master);
        match time {
            Some(time) => self.run(once!(upsert("marks", "name", "name, watch")), &[&name, &time]),
            None => self.run("DELETE FROM marks WHERE name = ?1", &[&name]),
        }
    }

    pub fn set_migrated(&self, is_migrated: bool) -> Result<()> {
        self.atomically(|file| file.write_mark(Mark::Migrated, is_migrated.then_some(ListenTime(0))))
    }
}

impl Transaction<'_> {
    pub fn set_mark(&self, mark: Mark) -> Result<()> {
        self.write_mark(mark, Some(self.now.listened))
    }

    pub fn clear_mark(&self, mark: Mark) -> Result<()> {
        self.write_mark(mark, None)
    }
}
