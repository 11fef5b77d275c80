//! For each key store: what it last held, what it is owed, and where it disagrees with the registry.
//!
//! Each master has a store of its own, except that the masters of a Salt cluster share one.

use std::collections::BTreeSet;

use saltward_base::Result;
use saltward_proto::MinionId;
use saltward_salt::{Folder, KeyFiles, KeyText};

use super::engine::{insert, upsert};
use super::value::Record;
use super::{Registry, Transaction};
use crate::model::{Master, Store, Work};

/// A file in a store. It is blank if there is no key.
pub type SeenFile = (Folder, Option<KeyText>);

impl Registry {
    pub fn all_stores(&self) -> BTreeSet<Store> {
        self.masters().iter().map(|master| master.store).collect()
    }

    pub fn other_stores(&self) -> BTreeSet<Store> {
        self.masters().iter().map(|master| master.store).filter(|&store| store != self.store).collect()
    }

    pub fn name_of_store(&self, store: Store) -> String {
        let masters = self.masters().iter().filter(|master| master.store == store);
        masters.map(|master| master.name.as_str()).collect::<Vec<_>>().join(" and ")
    }

    /// In this server's own store, as are all that name none.
    pub fn seen(&self, id: &MinionId) -> Result<KeyFiles> {
        self.seen_in(self.store, id)
    }

    pub fn seen_in(&self, store: Store, id: &MinionId) -> Result<KeyFiles> {
        let sql = "SELECT folder, key_id, key_text FROM seen WHERE store = ?1 AND minion = ?2";
        let mut files = KeyFiles::default();
        for (folder, key) in self.values(sql, &[&store, id])? {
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
        self.values(sql, &[])
    }

    /// The ids with a pending or denied file in any store.
    pub fn ids_with_applicants(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM seen WHERE folder <> 'accepted' AND folder <> 'rejected'", &[])
    }

    pub fn work(&self, id: &MinionId) -> Result<Option<Work>> {
        self.work_in(self.store, id)
    }

    pub fn work_in(&self, store: Store, id: &MinionId) -> Result<Option<Work>> {
        Ok(self.select("work WHERE store = ?1 AND minion = ?2", &[&store, id])?.pop())
    }

    pub fn ids_with_work(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM work WHERE store = ?1 ORDER BY minion", &[&self.store])
    }

    pub fn count_work(&self, store: Store) -> Result<u64> {
        Ok(self.value("SELECT count(*) FROM work WHERE store = ?1", &[&store])?.unwrap_or(0))
    }

    /// The other masters whose stores are owed work for `id`.
    pub fn masters_owed(&self, id: &MinionId) -> Result<Vec<&Master>> {
        let owed = |master: &Master| self.work_in(master.store, id).transpose();
        self.other_masters().filter_map(|master| Some(owed(master)?.map(|_| master))).collect()
    }

    /// The stores whose files for `id` are left as they are until an operator chooses.
    pub fn disagreeing(&self, id: &MinionId) -> Result<Vec<Store>> {
        self.values("SELECT store FROM disagreements WHERE minion = ?1", &[id])
    }

    /// The same, each with the key that it accepts.
    pub fn disagreeing_keys(&self, id: &MinionId) -> Result<Vec<(Store, Option<KeyText>)>> {
        let key = |store| Ok((store, self.seen_in(store, id)?.key(Folder::Accepted).cloned()));
        self.disagreeing(id)?.into_iter().map(key).collect()
    }

    pub fn own_store_disagrees(&self, id: &MinionId) -> Result<bool> {
        Ok(self.disagreeing(id)?.contains(&self.store))
    }

    pub fn own_disagreements(&self) -> Result<BTreeSet<MinionId>> {
        self.values("SELECT minion FROM disagreements WHERE store = ?1", &[&self.store])
            .map(BTreeSet::from_iter)
    }

    pub fn disagreements(&self) -> Result<Vec<(MinionId, Store)>> {
        self.values("SELECT minion, store FROM disagreements ORDER BY minion", &[])
    }
}

impl Transaction<'_> {
    pub fn save_seen(&self, id: &MinionId, files: &KeyFiles) -> Result<()> {
        self.run("DELETE FROM seen WHERE store = ?1 AND minion = ?2", &[&self.store, id])?;
        let sql = once!(insert("seen", "store, minion, folder, key_id, key_text"));
        files.iter().try_for_each(|(folder, key)| self.run(sql, &[&self.store, id, &folder, &key.cloned()]))
    }

    pub fn owe(&self, id: &MinionId, work: Work) -> Result<()> {
        self.owe_to(self.store, id, work)
    }

    /// Adds to what `store` is owed for `id`.
    pub fn owe_to(&self, store: Store, id: &MinionId, work: Work) -> Result<()> {
        let sql = once!(upsert("work", "store, minion", &format!("store, minion, {}", Work::columns())));
        self.run(sql, &[&store, id, &work.and(self.work_in(store, id)?.unwrap_or_default())])
    }

    pub fn finish_work(&self, id: &MinionId) -> Result<()> {
        self.run("DELETE FROM work WHERE store = ?1 AND minion = ?2", &[&self.store, id])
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
