//! Signs of life: a narrow row for each incarnation, and the [`Beat`]s that have come since.

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{MinionId, random_name};

use super::engine::{insert, upsert};
use super::value::{FromValue, Record, values};
use super::{Registry, Transaction};
use crate::model::{Beat, Liveness};

impl Registry {
    /// The rows that any server has saved after `revision`, each with its id and its incarnation's.
    pub fn liveness_since(&self, revision: u64) -> Result<Vec<((MinionId, String), Liveness)>> {
        let source = "liveness JOIN incarnations ON id = incarnation WHERE revision > ?1 AND revision > 0";
        self.values(&format!("SELECT minion, id, {} FROM {source}", Liveness::columns()), &[&revision])
    }

    /// Hands over the beats of `revision` and later, a batch at a time.
    pub fn beats_from(&self, revision: u64, mut each: impl FnMut(Vec<Beat>)) -> Result<()> {
        let sql = "SELECT beats FROM beats WHERE revision >= ?1";
        self.engine.query(sql, &values(&[&revision]), &mut |mut row| FromValue::take(&mut row).map(&mut each))
    }
}

impl Transaction<'_> {
    /// Takes pairs of an incarnation's id and its liveness.
    pub fn save_liveness<'a>(&self, lives: impl IntoIterator<Item = (&'a str, &'a Liveness)>) -> Result<()> {
        let sql = once!(upsert(
            "liveness",
            "incarnation",
            &format!("incarnation, revision, {}", Liveness::columns())
        ));
        let row = |(incarnation, life): (&str, &Liveness)| {
            Ok(values(&[&incarnation, &self.take_revision()?, life]))
        };
        self.engine.execute(sql, &lives.into_iter().map(row).collect::<Result<Vec<_>>>()?).map(drop)
    }

    pub fn save_beats(&self, beats: Vec<Beat>) -> Result<()> {
        let Some(latest) = beats.iter().map(Beat::wall).max() else { return Ok(()) };
        let sql = once!(insert("beats", "name, revision, latest, beats"));
        self.run(sql, &[&random_name::<16>(), &self.take_revision()?, &latest, &beats])
    }

    pub fn drop_beats_before(&self, time: Timestamp) -> Result<()> {
        self.run("DELETE FROM beats WHERE latest < ?1", &[&time])
    }
}
