//! For each key store: what it last held, what it is owed, and where it disagrees with the registry.
//!
//! Each master has a store of its own, except that the masters of a Salt cluster share one.

use std::collections::BTreeSet;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId};
use saltward_salt::{BanFile, Folder, KeyFiles, KeyStore, KeyText};

use super::engine::{insert, upsert};
use super::value::{Record, ToValue};
use super::{Registry, Transaction};
use crate::model::{Master, SeenFile, Store, Work};

const IS_DECLINED: &str = "folder <> 'rejected' AND EXISTS \
    (SELECT 1 FROM rules WHERE rules.minion = seen.minion AND kind = 'decline' AND rules.key_id = seen.key_id)";

/// The condition for a row of `seen` to be the file of a ban that is in force.
fn is_ban_file() -> &'static str {
    once!({
        let [of_id, of_key] = BanFile::ALL.map(|file| file.text().id());
        format!(
            "folder = 'rejected' AND coalesce(key_id, '') IN ('{of_id}', '{of_key}') \
             AND EXISTS (SELECT 1 FROM rules WHERE rules.minion = seen.minion AND kind = 'ban')"
        )
    })
}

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

    /// The holders from `first` to `last` whose accepted file had their key, to the letter, when it was last judged.
    pub fn holders_as_seen(&self, first: &MinionId, last: &MinionId) -> Result<Vec<(MinionId, KeyText)>> {
        let sql = "SELECT seen.minion, seen.key_id, seen.key_text FROM seen JOIN incarnations AS holder \
            ON holder.minion = seen.minion AND ending IS NULL AND holder.key_text = seen.key_text \
            WHERE store = ?1 AND folder = 'accepted' AND seen.minion BETWEEN ?2 AND ?3 \
            AND holder.minion BETWEEN ?2 AND ?3";
        self.values(sql, &[&self.store, first, last])
    }

    pub fn seen_ids(&self) -> Result<Vec<MinionId>> {
        self.values("SELECT DISTINCT minion FROM seen WHERE store = ?1", &[&self.store])
    }

    /// The same file in several stores counts once. A ban's own file is left out, since the ban stands for it.
    fn unaccepted(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<SeenFile>> {
        let sql = format!(
            "SELECT minion, folder, key_id, min(key_text), max(written_at), max(seen_at), max(last_seen) FROM seen \
             WHERE folder <> 'accepted' AND NOT ({}) {condition} GROUP BY minion, folder, key_id",
            is_ban_file()
        );
        self.values(&sql, parameters)
    }

    /// Every file, in any store, that is not an accepted key.
    pub fn seen_unaccepted(&self) -> Result<Vec<SeenFile>> {
        self.unaccepted("", &[])
    }

    /// Every file that is not an accepted key, and not a declined one either.
    pub fn seen_undeclined(&self) -> Result<Vec<SeenFile>> {
        self.unaccepted(&format!("AND NOT ({IS_DECLINED})"), &[])
    }

    /// The files of one id, in any store, that are not accepted keys.
    pub fn unaccepted_files(&self, id: &MinionId) -> Result<Vec<SeenFile>> {
        self.unaccepted("AND minion = ?1", &[id])
    }

    pub fn ids_with_ban_file(&self) -> Result<Vec<MinionId>> {
        self.values(
            &format!("SELECT DISTINCT minion FROM seen WHERE folder <> 'accepted' AND {}", is_ban_file()),
            &[],
        )
    }

    /// Whether a file of `id` that is not accepted has been written since it was saved, if only with the same key.
    pub fn has_newer_files(&self, id: &MinionId, store: &KeyStore) -> Result<bool> {
        let second = |time: Option<Timestamp>| time.map(Timestamp::as_second);
        let is_newer = |file: &SeenFile| second(store.written(file.folder, id)) != second(file.written_at);
        Ok(self.own_unaccepted_files(id)?.iter().any(is_newer))
    }

    fn own_unaccepted_files(&self, id: &MinionId) -> Result<Vec<SeenFile>> {
        self.select("seen WHERE store = ?1 AND minion = ?2 AND folder <> 'accepted'", &[&self.store, id])
    }

    /// The ids with a hold, or with a pending or denied file in any store.
    pub fn waiting_ids(&self) -> Result<Vec<MinionId>> {
        let files = "SELECT minion FROM seen WHERE folder <> 'accepted' AND folder <> 'rejected'";
        self.values(&format!("{files} UNION ALL SELECT minion FROM holds"), &[])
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
        let has_others = files.iter().any(|(folder, _)| folder != Folder::Accepted);
        let earlier = if has_others { self.own_unaccepted_files(id)? } else { Vec::new() };
        self.run("DELETE FROM seen WHERE store = ?1 AND minion = ?2", &[&self.store, id])?;
        for (folder, key) in files.iter() {
            let same = earlier.iter().find(|file| file.folder == folder && file.key.as_ref() == key);
            let file = SeenFile {
                minion: id.clone(),
                folder,
                key: key.cloned(),
                written_at: (folder != Folder::Accepted)
                    .then(|| self.key_store.written(folder, id))
                    .flatten(),
                seen_at: same.map_or(self.now.listened, |same| same.seen_at),
                last_seen: same.and_then(|same| same.last_seen),
            };
            self.run(
                once!(insert("seen", &format!("store, {}", SeenFile::columns()))),
                &[&self.store, &file],
            )?;
        }
        Ok(())
    }

    /// A machine has just tried to sign in as `id` with a key that is not accepted.
    pub fn note_sign_in(&self, id: &MinionId, key: KeyId) -> Result<()> {
        let sql = "UPDATE seen SET (last_seen, seen_at) = (?4, ?5) \
            WHERE store = ?1 AND minion = ?2 AND key_id = ?3 AND folder <> 'accepted'";
        self.run(sql, &[&self.store, id, &key, &self.now])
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
