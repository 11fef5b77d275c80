//! The masters of a deployment: joining it, leaving it, and what each says of itself.

use std::collections::BTreeSet;

use saltward_base::{Kind, Result, text};
use saltward_salt::{Folder, KeyText};

use super::Guardian;
use crate::api::{Changes, MasterRow, Problem};
use crate::model::{Event, Master, MasterState, Presence, Store, Work};
use crate::registry::Mark;

impl Guardian {
    /// As of the last look, so this needs no database.
    pub fn other_masters(&self) -> impl Iterator<Item = &Master> {
        self.masters.iter().filter(|master| master.number != self.registry.master)
    }

    pub(super) fn all_stores(&self) -> BTreeSet<Store> {
        self.masters.iter().map(|master| master.store).collect()
    }

    pub(super) fn other_stores(&self) -> BTreeSet<Store> {
        self.all_stores().into_iter().filter(|&store| store != self.registry.store).collect()
    }

    pub(super) fn name_of_store(&self, store: Store) -> String {
        let masters = self.masters.iter().filter(|master| master.store == store);
        masters.map(|master| master.name.as_str()).collect::<Vec<_>>().join(" and ")
    }

    /// The masters whose servers are not connected. Whatever only they can hear goes unheard.
    pub(super) fn absent_masters(&self) -> Result<Vec<&Master>> {
        let connected = self.other_masters().next().map(|_| self.registry.connected()).transpose()?;
        let is_absent = |master: &&Master| connected.iter().any(|numbers| !numbers.contains(&master.number));
        Ok(self.other_masters().filter(is_absent).collect())
    }

    fn own_master(&self) -> Option<&Master> {
        self.masters.iter().find(|master| master.number == self.registry.master)
    }

    /// Runs at the start of each transaction, since a server can be forgotten while it is cut off.
    pub(super) fn join_if_need_be(&mut self) -> Result<()> {
        if let Some(own) = self.own_master().cloned() {
            // A master that enters or leaves a Salt cluster has another store from then on.
            if own.cluster == self.salt.cluster_id || self.masters.len() == 1 {
                self.registry.store = own.store;
                return Ok(());
            }
            self.drop_master(&own)?;
        }
        let cluster = self.salt.cluster_id.clone();
        // The same id is no proof of the same folder, which may not be mounted, or may be each master's own.
        let label = self.store.label()?;
        let peer = self
            .masters
            .iter()
            .find(|master| cluster.is_some() && master.cluster == cluster && Some(master.store) == label);
        let (is_alone, has_peer) = (self.masters.is_empty(), peer.is_some());
        self.registry.store = peer.map_or_else(|| rand::random::<u64>() >> 1, |peer| peer.store);
        let numbered = (2..).map(|number| format!("{}-{number}", self.host));
        let is_free = |name: &String| self.masters.iter().all(|master| master.name != *name);
        let name = [self.host.clone()].into_iter().chain(numbered).find(is_free).unwrap_or_default();
        let master = Master {
            number: self.registry.master,
            name: name.clone(),
            store: self.registry.store,
            cluster,
            listening_since: self.now.listened,
            gained_key: Default::default(),
            presence: Presence::default(),
        };
        self.save_master(&master)?;
        if is_alone {
            return Ok(());
        }
        self.log(Event::MasterJoined, None, None, format!("the master {name} has joined"))?;
        self.hints.ask_for_rescan();
        // Where no master has ever had a key, this one's are simply noticed, and so reach the others.
        if has_peer || !self.registry.has_incarnations()? { Ok(()) } else { self.compare_new_store() }
    }

    /// An empty store is seeded. In any other, a difference may be someone's decision, and is left as it is.
    fn compare_new_store(&mut self) -> Result<()> {
        let mut ids = self.store.ids_in(&[Folder::Accepted])?;
        let is_empty = ids.is_empty();
        ids.extend(self.roster.members().keys().cloned());
        for id in &ids {
            let (files, holder) = (self.store.read(id).unwrap_or_default(), self.registry.holder(id)?);
            let key = files.key(Folder::Accepted);
            if key.map(KeyText::id) == holder.map(|holder| holder.key.id())
                || key.map(|key| self.is_banned(id, key)).transpose()? == Some(true)
            {
                continue;
            }
            self.registry.save_seen(id, &files)?;
            if is_empty && !files.has(Folder::Rejected) {
                self.registry.owe(id, Work::ACCEPT)?;
            } else {
                self.disagree(id, key)?;
            }
        }
        let rejected = self
            .registry
            .seen_unaccepted()?
            .into_iter()
            .filter(|(_, (folder, _))| *folder == Folder::Rejected);
        rejected
            .filter(|(id, _)| !ids.contains(id))
            .try_for_each(|(id, _)| self.registry.owe(&id, Work::reject(true)))
    }

    fn save_master(&mut self, master: &Master) -> Result<()> {
        self.registry.save_master(master)?;
        self.registry.masters().map(|masters| self.masters = masters)
    }

    fn change_own_master(&mut self, change: impl FnOnce(&mut Master)) -> Result<()> {
        let Some(mut own) = self.own_master().cloned() else { return Ok(()) };
        change(&mut own);
        self.save_master(&own)
    }

    pub(super) fn begin_to_listen(&mut self) -> Result<()> {
        self.transaction(|guardian| {
            let (now, cluster) = (guardian.now.listened, guardian.salt.cluster_id.clone());
            guardian.registry.set_mark(Mark::ListenTime, Some(now))?;
            if cluster.is_some() && guardian.registry.is_shared() {
                guardian.store.set_label(guardian.registry.store)?;
            }
            guardian.change_own_master(|own| (own.listening_since, own.cluster) = (now, cluster))
        })
    }

    pub fn tell_presence(&mut self, presence: Presence) -> Result<()> {
        if self.own_master().is_some_and(|own| own.presence == presence) {
            return Ok(());
        }
        self.transaction(|guardian| {
            let moment = (guardian.now.listened, guardian.registry.last_seq()?);
            guardian.change_own_master(|own| {
                if presence.pins.iter().any(|pin| !own.presence.pins.contains(pin)) {
                    own.gained_key = moment;
                }
                own.presence = presence;
            })
        })
    }

    pub fn list_masters(&mut self) -> Result<Vec<MasterRow>> {
        self.follow()?;
        let (absent, disagreements) = (self.absent_masters()?, self.registry.disagreements()?);
        let row = |master: &Master| {
            let connected = !absent.contains(&master);
            Ok(MasterRow {
                name: master.name.clone(),
                own: master.number == self.registry.master,
                connected,
                salt_master: connected.then_some(master.presence.salt_master),
                addresses: master.presence.addresses.clone(),
                pins: master.presence.pins.clone(),
                owed: self.registry.count_work(master.store)?,
                disagreements: disagreements.iter().filter(|(_, store)| *store == master.store).count(),
            })
        };
        self.masters.iter().map(row).collect()
    }

    pub(super) fn forget_master(&mut self, name: &str, changes: &mut Changes) -> Result<()> {
        let Some(master) = self.masters.iter().find(|master| master.name == name).cloned() else {
            changes.left(None, format!("there is no master called {name}"));
            return Ok(());
        };
        if !self.absent_masters()?.contains(&&master) {
            return Err(Kind::Refused
                .because(
                    "master-connected",
                    format_args!("the server of {name} is running, and would join again"),
                )
                .next("Stop it first, and run this on another master."));
        }
        self.drop_master(&master)?;
        let message = format!("the master {name} is forgotten: it is no longer pinged or kept up to date");
        changes.did(None, &message);
        self.log(Event::MasterForgotten, None, None, message).map(drop)
    }

    fn drop_master(&mut self, master: &Master) -> Result<()> {
        self.registry.forget_master(master.number)?;
        self.masters = self.registry.masters()?;
        if self.masters.iter().any(|other| other.store == master.store) {
            Ok(())
        } else {
            self.registry.forget_store(master.store)
        }
    }

    pub(super) fn master_problems(&self) -> Result<Vec<Problem>> {
        let absent = self.absent_masters()?;
        let problem = |master: &Master| {
            let forget =
                format!("If it is gone for good: saltward master forget {}", text::shell_word(&master.name));
            let (code, what, fix) = match master.presence.salt_master {
                _ if absent.contains(&master) => {
                    ("master-absent", "server", format!("Start saltward there. {forget}"))
                }
                MasterState::Down => ("master-down", "Salt master", "Start salt-master there.".into()),
                _ => return None,
            };
            let message = format!(
                "the {what} of {} cannot be asked, so nothing is retired or replaced for silence",
                master.name
            );
            Some(Problem::new(code, [], message, fix))
        };
        Ok(self.other_masters().filter_map(problem).collect())
    }
}
