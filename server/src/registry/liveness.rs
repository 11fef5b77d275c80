//! Signs of life. They are written all the time, so they have a narrow table of their own.

use saltward_base::Result;
use saltward_proto::MinionId;

use super::Registry;
use super::engine::values;
use super::value::Row;
use crate::model::Liveness;

pub const COLUMNS: &str =
    "beat_at, beat_every, seen_at, last_seen, cloned_at, run_at, run, other_run_at, sound_at";

pub fn read(row: &mut Row) -> Result<Liveness> {
    Ok(Liveness {
        beat_at: row.take()?,
        interval: row.take()?,
        seen_at: row.take()?,
        last_seen: row.take()?,
        cloned_at: row.take()?,
        run: Option::zip(row.take()?, row.take()?),
        other_run_at: row.take()?,
        sound_at: row.take()?,
    })
}

impl Registry {
    /// Takes pairs of an incarnation's id and its liveness.
    pub fn save_liveness<'a>(&self, lives: impl IntoIterator<Item = (&'a str, &'a Liveness)>) -> Result<()> {
        let sql = format!(
            "INSERT INTO liveness (incarnation, revision, {COLUMNS}) \
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) \
             ON CONFLICT (incarnation) DO UPDATE SET (revision, {COLUMNS}) = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)"
        );
        let row = |(incarnation, life): (&str, &Liveness)| {
            let Liveness { beat_at, interval, seen_at, last_seen, cloned_at, run, other_run_at, sound_at } =
                life;
            let (run_at, run) = &run.unzip();
            let life = values(&[
                beat_at,
                interval,
                seen_at,
                last_seen,
                cloned_at,
                run_at,
                run,
                other_run_at,
                sound_at,
            ]);
            Ok([values(&[&incarnation, &self.take_revision()?]), life].concat())
        };
        self.engine.execute(&sql, &lives.into_iter().map(row).collect::<Result<Vec<_>>>()?).map(drop)
    }

    /// What any server has saved after `revision`, each with its id and its incarnation's.
    pub fn liveness_since(&self, revision: u64) -> Result<Vec<(MinionId, String, Liveness)>> {
        let sql = format!(
            "SELECT minion, id, {COLUMNS} FROM liveness JOIN incarnations ON id = incarnation WHERE revision > ?1 AND revision > 0"
        );
        self.rows(&sql, &[&revision], |row| Ok((row.take()?, row.take()?, read(row)?)))
    }
}
