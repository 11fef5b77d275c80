//! Incarnations, and the archive of other keys.

use std::net::IpAddr;

use jiff::Timestamp;
use saltward_base::Result;
use saltward_proto::{KeyId, MinionId, PoolName};
use saltward_salt::KeyText;

use super::engine::containing;
use super::value::{FromValue, Record, ToValue, values};
use super::{Context, Registry, Transaction};
use crate::model::{Incarnation, MachineRecord, Seq};
use crate::roster::not_enrolled;

const JOINED: &str = "incarnations JOIN liveness ON incarnation = id";
/// How many of an id's past keys a search returns. That is enough to tell an operator that a choice is needed.
const MAX_FOUND: usize = 10;

const IS_LATEST: &str =
    "began = (SELECT max(began) FROM incarnations AS other WHERE other.minion = incarnations.minion)";

impl Registry {
    fn incarnations(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Incarnation>> {
        self.select(&format!("{JOINED} WHERE {condition}"), parameters)
    }

    /// The incarnation that has `id` now, with only those signs of life that its row has.
    pub fn stored_holder(&self, id: &MinionId) -> Result<Option<Incarnation>> {
        Ok(self.incarnations("minion = ?1 AND ending IS NULL", &[id])?.pop())
    }

    /// Hands over every current incarnation, without holding them all in memory.
    pub fn each_holder(&self, mut each: impl FnMut(Incarnation)) -> Result<()> {
        let sql = format!("SELECT {} FROM {JOINED} WHERE ending IS NULL", Incarnation::columns());
        self.engine.query(&sql, &[], &mut |mut row| Incarnation::take(&mut row).map(&mut each))
    }

    pub fn has_incarnations(&self) -> Result<bool> {
        Ok(self.value::<String>("SELECT id FROM incarnations LIMIT 1", &[])?.is_some())
    }

    /// The latest incarnation of each id that is free, if it ended at `since` or later.
    pub fn departed_since(&self, since: Timestamp) -> Result<Vec<Incarnation>> {
        self.incarnations(&format!("ended_at >= ?1 AND {IS_LATEST} ORDER BY minion"), &[&since])
    }

    /// Only the ids, of all time, and perhaps of one pool. Each has `part` in it, or nearly.
    pub fn departed_ids(&self, part: &str, pool: Option<&PoolName>) -> Result<Vec<MinionId>> {
        let condition = "ended_at >= 0 AND lower(minion) LIKE ?1 AND pool = COALESCE(?2, pool)";
        let sql = format!("SELECT minion FROM incarnations WHERE {condition} AND {IS_LATEST}");
        self.values(&sql, &[&containing(part), &pool.cloned()])
    }

    /// The ended incarnations whose machine had `address`.
    pub fn departed_from(&self, address: IpAddr) -> Result<Vec<Incarnation>> {
        let condition = "ended_at >= 0 AND ending <> 'rotated' AND (address = ?1 OR grains LIKE ?2)";
        self.incarnations(condition, &[&address, &format!("%\"{address}\"%")])
    }

    /// The ids that lost any key at `since` or later.
    pub fn ids_ended_since(&self, since: Timestamp) -> Result<Vec<MinionId>> {
        self.values("SELECT minion FROM incarnations WHERE ended_at >= ?1", &[&since])
    }

    /// The other ids that have this key.
    pub fn sharing_ids(&self, id: &MinionId, key: KeyId) -> Result<Vec<MinionId>> {
        let sql = "SELECT minion FROM incarnations WHERE minion <> ?1 AND key_id = ?2 AND ending IS NULL ORDER BY minion";
        self.values(sql, &[id, &key])
    }

    /// Whether another id has this key, without listing them: a whole fleet may come from one image.
    pub fn is_shared_key(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        let sql = "SELECT id FROM incarnations WHERE minion <> ?1 AND key_id = ?2 AND ending IS NULL LIMIT 1";
        Ok(self.value::<String>(sql, &[id, &key])?.is_some())
    }

    /// Whether another id has this key, or ever had it.
    pub fn is_key_of_another_id(&self, id: &MinionId, key: KeyId) -> Result<bool> {
        let sql = "SELECT id FROM incarnations WHERE minion <> ?1 AND key_id = ?2 LIMIT 1";
        Ok(self.value::<String>(sql, &[id, &key])?.is_some())
    }

    /// The accepted ids that differ from `id` only in letter case.
    pub fn case_twins(&self, id: &MinionId) -> Result<Vec<MinionId>> {
        let sql =
            "SELECT minion FROM incarnations WHERE lower(minion) = ?2 AND minion <> ?1 AND ending IS NULL";
        self.values(sql, &[id, &id.as_str().to_ascii_lowercase()])
    }

    /// The keys in the archive that never had `id`, and are `wanted`.
    pub fn archived(&self, id: &MinionId, wanted: impl Fn(&KeyText) -> bool) -> Result<Vec<KeyText>> {
        self.first_few("SELECT key_id, key_text FROM archive WHERE minion = ?1", &[id], wanted)
    }

    /// The text of a key that has had `id`, or has been archived under it.
    pub fn kept_key(&self, id: &MinionId, key: KeyId) -> Result<Option<KeyText>> {
        let sql = "SELECT key_id, key_text FROM archive WHERE minion = ?1 AND key_id = ?2 \
                   UNION ALL SELECT key_id, key_text FROM incarnations WHERE minion = ?1 AND key_id = ?2";
        self.value(sql, &[id, &key])
    }

    /// Where in the log the first key of `id` began.
    pub fn first_began(&self, id: &MinionId) -> Result<Option<Seq>> {
        self.value("SELECT began FROM incarnations WHERE minion = ?1 ORDER BY began LIMIT 1", &[id])
    }

    /// The first rows that are `wanted`. The others pass by, so an id's history is never in memory at once.
    fn first_few<T: FromValue>(
        &self,
        sql: &str,
        parameters: &[&dyn ToValue],
        wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.engine.query(sql, &values(parameters), &mut |mut row| {
            if found.len() < MAX_FOUND {
                found.extend(Some(T::take(&mut row)?).filter(&wanted));
            }
            Ok(())
        })?;
        Ok(found)
    }
}

/// A current incarnation's signs of life come from the roster, since its row may be old.
impl Context {
    fn with_lives(&self, condition: &str, parameters: &[&dyn ToValue]) -> Result<Vec<Incarnation>> {
        let stored = self.incarnations(condition, parameters)?.into_iter();
        Ok(stored.map(|it| self.roster.with_latest_life(it)).collect())
    }

    /// The incarnation that has `id` now.
    pub fn holder(&self, id: &MinionId) -> Result<Option<Incarnation>> {
        Ok(self.stored_holder(id)?.map(|holder| self.roster.with_latest_life(holder)))
    }

    /// The same, if an agent with `key` has enrolled as it.
    pub fn proven_holder(&self, id: &MinionId, key: KeyId) -> Result<Incarnation> {
        self.holder(id)?
            .filter(|holder| holder.managed && holder.key.id() == key)
            .ok_or_else(|| not_enrolled(id))
    }

    pub fn incarnation(&self, id: &MinionId, key: KeyId) -> Result<Option<Incarnation>> {
        Ok(self.with_lives("minion = ?1 AND key_id = ?2", &[id, &key])?.pop())
    }

    pub fn latest_incarnation(&self, id: &MinionId) -> Result<Option<Incarnation>> {
        Ok(self.with_lives("minion = ?1 ORDER BY began DESC LIMIT 1", &[id])?.pop())
    }

    /// The incarnation that a pending, denied or rejected file stands for. Text that is not plain is known there by
    /// its bytes, and stands only for the latest incarnation, if that was accepted in those bytes.
    pub fn incarnation_shown_as(&self, id: &MinionId, shown: &KeyText) -> Result<Option<Incarnation>> {
        if shown.is_plain() {
            return self.incarnation(id, shown.id());
        }
        Ok(self.latest_incarnation(id)?.filter(|latest| latest.key.id_when_shown() == shown.id()))
    }

    /// The latest key of `id` that `grant` let in, or that follows from one by rotation.
    pub fn granted(&self, id: &MinionId, grant: &str) -> Result<Option<Incarnation>> {
        Ok(self
            .with_lives("minion = ?1 AND granted_by = ?2 ORDER BY began DESC LIMIT 1", &[id, &grant])?
            .pop())
    }

    /// The latest key, under any id, of the machine that a platform calls `machine`.
    pub fn latest_of_machine(&self, machine: &str) -> Result<Option<Incarnation>> {
        Ok(self.with_lives("machine_id = ?1 ORDER BY began DESC LIMIT 1", &[&machine])?.pop())
    }

    /// The last `most` incarnations of `id`, the latest first.
    pub fn history(&self, id: &MinionId, most: u64) -> Result<Vec<Incarnation>> {
        self.with_lives("minion = ?1 ORDER BY began DESC LIMIT ?2", &[id, &most])
    }

    /// The last few incarnations of `id` that are `wanted`, the latest first.
    pub fn search_history(
        &self,
        id: &MinionId,
        wanted: impl Fn(&Incarnation) -> bool,
    ) -> Result<Vec<Incarnation>> {
        let sql =
            format!("SELECT {} FROM {JOINED} WHERE minion = ?1 ORDER BY began DESC", Incarnation::columns());
        let found = self.first_few(&sql, &[id], wanted)?;
        Ok(found.into_iter().map(|it| self.roster.with_latest_life(it)).collect())
    }
}

impl Transaction<'_> {
    pub fn save_incarnation(&self, incarnation: &Incarnation) -> Result<()> {
        let Incarnation {
            id,
            minion,
            key,
            pool,
            token,
            grant,
            managed,
            unexplained,
            began,
            since,
            life,
            machine,
            origin,
            end,
        } = incarnation;
        self.run(
            "INSERT INTO incarnations (id, minion, key_id, key_text, pool, token, managed, unexplained, began, \
             since, ending, ended, ended_at, accepted_at, was_found, traced_at, grains_written, grains, granted_by, \
             way, join_rule, machine_id, sightings) \
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, \
             ?20, ?21, ?22, ?23) \
             ON CONFLICT (id) DO UPDATE SET key_text = ?4, pool = ?5, token = ?6, managed = ?7, unexplained = ?8, \
             began = ?9, since = ?10, ending = ?11, ended = ?12, ended_at = ?13, was_found = ?15, granted_by = ?19, \
             way = ?20, join_rule = ?21, machine_id = ?22, sightings = ?23",
            &[id, minion, key, pool, token, managed, unexplained, began, since, end, machine, grant, origin],
        )?;
        self.touch(minion);
        self.run("UPDATE ssh_keys SET ended_at = ?2 WHERE incarnation = ?1", &[id, &end.map(|end| end.at)])?;
        self.save_liveness([(id.as_str(), life)])
    }

    /// No other part cares, so this touches nothing, and the caller tells the roster.
    pub fn save_machine(&self, id: &MinionId, incarnation: &str, machine: &MachineRecord) -> Result<()> {
        let sql = once!(format!(
            "UPDATE incarnations SET ({}) = (?2, ?3, ?4, ?5, ?6) WHERE id = ?1",
            MachineRecord::columns()
        ));
        self.run(sql, &[&incarnation, machine]).and_then(|()| self.note_change(id))
    }

    /// Keeps a key that is about to leave the store. Says whether it was not kept already.
    pub fn archive(&self, id: &MinionId, key: &KeyText) -> Result<bool> {
        let sql = "INSERT INTO archive (minion, key_id, key_text) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        Ok(self.incarnation(id, key.id())?.is_none() && self.changes(sql, &[id, key])?)
    }
}
