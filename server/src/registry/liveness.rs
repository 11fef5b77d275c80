//! Signs of life. They are written all the time, so they have a narrow table of their own.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::engine::upsert;
use super::value::{Record, values};
use super::{Registry, Transaction};
use crate::model::Liveness;

impl Registry {
    /// What any server has saved after `revision`, each with its id and its incarnation's.
    pub fn liveness_since(&self, revision: u64) -> Result<Vec<((MinionId, String), Liveness)>> {
        let source = "liveness JOIN incarnations ON id = incarnation WHERE revision > ?1 AND revision > 0";
        self.values(&format!("SELECT minion, id, {} FROM {source}", Liveness::columns()), &[&revision])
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
}
