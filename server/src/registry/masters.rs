//! For each master: what its store last held, and what it is owed.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::Registry;
use super::value::Row;
use crate::model::{Rotations, Work};

/// A file in the store. It is blank if there is no key.
pub type SeenFile = (Folder, Option<KeyText>);

fn read_file(row: &mut Row) -> Result<SeenFile> {
    let (folder, id, text) = (row.take()?, row.take()?, row.take::<Option<String>>()?);
    Ok((folder, Option::zip(id, text).map(|(id, text)| KeyText::stored(id, &text))))
}

fn read_work(row: &mut Row) -> Result<Work> {
    Ok(Work {
        set_accepted: row.take()?,
        clear_pending: row.take()?,
        clear_denied: row.take()?,
        forget_cache: row.take()?,
        rotation: row.take()?,
    })
}

impl Registry {
    pub fn seen(&self, id: &MinionId) -> Result<KeyFiles> {
        let sql = "SELECT folder, key_id, key_text FROM seen WHERE master = ?1 AND minion = ?2";
        let mut files = KeyFiles::default();
        for (folder, key) in self.rows(sql, &[&self.master, id], read_file)? {
            files.insert(folder, key);
        }
        Ok(files)
    }

    pub fn seen_ids(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT DISTINCT minion FROM seen WHERE master = ?1", &[&self.master])
    }

    /// Every file that is not an accepted key.
    pub fn seen_unaccepted(&self) -> Result<Vec<(MinionId, SeenFile)>> {
        let sql =
            "SELECT minion, folder, key_id, key_text FROM seen WHERE master = ?1 AND folder <> 'accepted'";
        self.rows(sql, &[&self.master], |row| Ok((row.take()?, read_file(row)?)))
    }

    pub fn save_seen(&self, id: &MinionId, files: &KeyFiles) -> Result<()> {
        self.run("DELETE FROM seen WHERE master = ?1 AND minion = ?2", &[&self.master, id])?;
        files.iter().try_for_each(|(folder, key)| {
            let (key_id, text) = key.map(|key| (key.id(), key.as_str())).unzip();
            self.run(
                "INSERT INTO seen VALUES (?1, ?2, ?3, ?4, ?5)",
                &[&self.master, id, &folder, &key_id, &text],
            )
        })
    }

    pub fn work(&self, id: &MinionId) -> Result<Option<Work>> {
        let sql = "SELECT set_accepted, clear_pending, clear_denied, forget_cache, rotation FROM work WHERE master = ?1 AND minion = ?2";
        Ok(self.rows(sql, &[&self.master, id], read_work)?.pop())
    }

    pub fn ids_with_work(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM work WHERE master = ?1 ORDER BY minion", &[&self.master])
    }

    /// Adds to what this server's master is owed for `id`.
    pub fn owe(&self, id: &MinionId, work: Work) -> Result<()> {
        let Work { set_accepted, clear_pending, clear_denied, forget_cache, rotation } =
            work.and(self.work(id)?.unwrap_or_default());
        self.finish_work(id)?;
        self.run(
            "INSERT INTO work VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &[&self.master, id, &set_accepted, &clear_pending, &clear_denied, &forget_cache, &rotation],
        )
    }

    pub fn finish_work(&self, id: &MinionId) -> Result<()> {
        self.run("DELETE FROM work WHERE master = ?1 AND minion = ?2", &[&self.master, id])
    }

    pub fn rotations(&self) -> Result<Rotations> {
        let sql = "SELECT rotations_owed, rotations_urgent, rotations_done, rotated_at FROM masters WHERE name = ?1";
        let read = |row: &mut Row| {
            Ok(Rotations { owed: row.take()?, urgent: row.take()?, done: row.take()?, done_at: row.take()? })
        };
        Ok(self.rows(sql, &[&self.master], read)?.pop().unwrap_or_default())
    }

    pub fn save_rotations(&self, rotations: &Rotations) -> Result<()> {
        let Rotations { owed, urgent, done, done_at } = rotations;
        self.run(
            "UPDATE masters SET rotations_owed = ?2, rotations_urgent = ?3, rotations_done = ?4, rotated_at = ?5 WHERE name = ?1",
            &[&self.master, owed, urgent, done, done_at],
        )
    }
}
