//! For each key store: what it last held, what it is owed, and where it disagrees with the registry.
//!
//! Each master has a store of its own, except that the masters of a Salt cluster share one.

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::Registry;
use super::value::Row;
use crate::model::{Store, Work};

/// A file in a store. It is blank if there is no key.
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
        rejected: row.take()?,
        attempted: row.take()?,
    })
}

impl Registry {
    /// In this server's own store, as are all that name none.
    pub fn seen(&self, id: &MinionId) -> Result<KeyFiles> {
        self.seen_in(self.store, id)
    }

    pub fn seen_in(&self, store: Store, id: &MinionId) -> Result<KeyFiles> {
        let sql = "SELECT folder, key_id, key_text FROM seen WHERE store = ?1 AND minion = ?2";
        let mut files = KeyFiles::default();
        for (folder, key) in self.rows(sql, &[&store, id], read_file)? {
            files.insert(folder, key);
        }
        Ok(files)
    }

    pub fn seen_ids(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT DISTINCT minion FROM seen WHERE store = ?1", &[&self.store])
    }

    /// Every file, in any store, that is not an accepted key.
    pub fn seen_unaccepted(&self) -> Result<Vec<(MinionId, SeenFile)>> {
        let sql = "SELECT minion, folder, key_id, min(key_text) FROM seen WHERE folder <> 'accepted' \
            GROUP BY minion, folder, key_id";
        self.rows(sql, &[], |row| Ok((row.take()?, read_file(row)?)))
    }

    /// The ids with a pending or denied file in any store.
    pub fn ids_with_applicants(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM seen WHERE folder <> 'accepted' AND folder <> 'rejected'", &[])
    }

    pub fn save_seen(&self, id: &MinionId, files: &KeyFiles) -> Result<()> {
        self.run("DELETE FROM seen WHERE store = ?1 AND minion = ?2", &[&self.store, id])?;
        files.iter().try_for_each(|(folder, key)| {
            let (key_id, text) = key.map(|key| (key.id(), key.as_str())).unzip();
            self.run(
                "INSERT INTO seen (store, minion, folder, key_id, key_text) VALUES (?1, ?2, ?3, ?4, ?5)",
                &[&self.store, id, &folder, &key_id, &text],
            )
        })
    }

    pub fn work(&self, id: &MinionId) -> Result<Option<Work>> {
        self.work_in(self.store, id)
    }

    pub fn work_in(&self, store: Store, id: &MinionId) -> Result<Option<Work>> {
        let sql = "SELECT set_accepted, clear_pending, clear_denied, forget_cache, rotation, rejected, attempted \
            FROM work WHERE store = ?1 AND minion = ?2";
        Ok(self.rows(sql, &[&store, id], read_work)?.pop())
    }

    pub fn ids_with_work(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM work WHERE store = ?1 ORDER BY minion", &[&self.store])
    }

    pub fn count_work(&self, store: Store) -> Result<u64> {
        Ok(self.value("SELECT count(*) FROM work WHERE store = ?1", &[&store])?.unwrap_or(0))
    }

    pub fn owe(&self, id: &MinionId, work: Work) -> Result<()> {
        self.owe_to(self.store, id, work)
    }

    /// Adds to what `store` is owed for `id`.
    pub fn owe_to(&self, store: Store, id: &MinionId, work: Work) -> Result<()> {
        let Work { set_accepted, clear_pending, clear_denied, forget_cache, rotation, rejected, attempted } =
            work.and(self.work_in(store, id)?.unwrap_or_default());
        self.run(
            "INSERT INTO work (store, minion, set_accepted, clear_pending, clear_denied, forget_cache, rotation, \
             rejected, attempted) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (store, minion) DO UPDATE \
             SET set_accepted = ?3, clear_pending = ?4, clear_denied = ?5, forget_cache = ?6, rotation = ?7, \
             rejected = ?8, attempted = ?9",
            &[&store, id, &set_accepted, &clear_pending, &clear_denied, &forget_cache, &rotation, &rejected, &attempted],
        )
    }

    pub fn finish_work(&self, id: &MinionId) -> Result<()> {
        self.run("DELETE FROM work WHERE store = ?1 AND minion = ?2", &[&self.store, id])
    }

    /// The stores whose files for `id` are left as they are until an operator chooses.
    pub fn disagreeing(&self, id: &MinionId) -> Result<Vec<Store>> {
        self.values("SELECT store FROM disagreements WHERE minion = ?1", &[id])
    }

    pub fn disagreements(&self) -> Result<Vec<(MinionId, Store)>> {
        let sql = "SELECT minion, store FROM disagreements ORDER BY minion";
        self.rows(sql, &[], |row| Ok((row.take()?, row.take()?)))
    }

    pub fn set_disagreeing(&self, store: Store, id: &MinionId, disagrees: bool) -> Result<()> {
        let sql = if disagrees {
            "INSERT INTO disagreements (minion, store) VALUES (?1, ?2) ON CONFLICT DO NOTHING"
        } else {
            "DELETE FROM disagreements WHERE minion = ?1 AND store = ?2"
        };
        self.run(sql, &[id, &store])
    }

    pub fn forget_store(&self, store: Store) -> Result<()> {
        ["seen", "work", "disagreements", "stale_caches"]
            .iter()
            .try_for_each(|table| self.run(&format!("DELETE FROM {table} WHERE store = ?1"), &[&store]))
    }
}
