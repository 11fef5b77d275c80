//! Joining the other masters, leaving them, and what each says of itself.

use saltward_base::Result;
use saltward_salt::Folder;

use super::replicate::replicate;
use crate::model::{Event, Master, Presence, Work};
use crate::policy::work::{self, Joining};
use crate::registry::{Change, Mark, SCHEMA, Transaction};

/// Joins as `host` unless this master is a member, and says whether it has joined others.
pub(super) fn join(tx: &mut Transaction, host: &str) -> Result<bool> {
    let cluster = tx.salt.cluster_id.clone();
    match tx.own_master().cloned() {
        Some(own) if own.cluster == cluster || tx.masters().len() == 1 => return Ok(false),
        // A master that enters or leaves a Salt cluster has another store from then on.
        Some(own) => drop_master(tx, &own)?,
        None => {}
    }
    // The same id is no proof of the same folder, which may not be mounted, or may be each master's own.
    let (label, others) = (tx.key_store.label()?, tx.masters());
    let shared = label.filter(|&store| {
        cluster.is_some() && others.iter().any(|it| it.cluster == cluster && it.store == store)
    });
    let mut names = [host.to_owned()].into_iter().chain((2..).map(|number| format!("{host}-{number}")));
    let name = names.find(|name| others.iter().all(|master| master.name != *name)).unwrap_or_default();
    let (number, store, is_alone) =
        (tx.master, shared.unwrap_or_else(|| rand::random::<u64>() >> 1), others.is_empty());
    let (listening_since, (gained_key, presence)) = (tx.now.listened, Default::default());
    let master =
        Master { number, name, store, cluster, listening_since, gained_key, presence, server_schema: SCHEMA };
    tx.save_own_master(&master)?;
    if !is_alone {
        tx.log(Event::MasterJoined, None, None, format!("the master {} has joined", master.name))?;
        // Where no master has ever had a key, this one's are simply noticed, and so reach the others.
        if shared.is_none() && tx.has_incarnations()? {
            compare_new_store(tx)?;
        }
    }
    Ok(!is_alone)
}

fn compare_new_store(tx: &Transaction) -> Result<()> {
    let mut ids = tx.key_store.ids_in(&[Folder::Accepted])?;
    let is_empty = ids.is_empty();
    ids.extend(tx.roster.ids());
    for id in &ids {
        let files = tx.key_store.read(id).unwrap_or_default();
        let (key, holder) =
            (files.key(Folder::Accepted), tx.stored_holder(id)?.map(|holder| holder.key.id()));
        let is_banned = key.map_or(Ok(false), |key| tx.is_banned(id, key))?;
        match work::for_joining_store(&files, holder, is_banned, is_empty) {
            Joining::Judge => continue,
            Joining::Fill => tx.owe(id, Work::ACCEPT)?,
            Joining::Diverge => replicate(tx, &Change::Diverged(id.clone(), key.cloned()))?,
        }
        tx.save_seen(id, &files)?;
    }
    for id in tx.ids_with_ban_file()? {
        tx.owe(&id, Work { ban_file: Some(true), ..Work::NOTHING })?;
    }
    let rejected = tx.seen_unaccepted()?.into_iter().filter(|file| file.folder == Folder::Rejected);
    rejected.filter(|it| !ids.contains(&it.minion)).try_for_each(|it| tx.owe(&it.minion, Work::reject(true)))
}

pub fn begin_to_listen(tx: &mut Transaction) -> Result<()> {
    let (now, cluster) = (tx.now.listened, tx.salt.cluster_id.clone());
    tx.set_mark(Mark::ListenTime)?;
    if cluster.is_some() && tx.is_shared() {
        tx.key_store.set_label(tx.store)?;
    }
    change_own_master(tx, |own| (own.listening_since, own.cluster) = (now, cluster))
}

pub fn set_presence(tx: &mut Transaction, presence: Presence) -> Result<()> {
    let moment = (tx.now.listened, tx.last_seq()?);
    change_own_master(tx, |own| {
        if presence.pins.iter().any(|pin| !own.presence.pins.contains(pin)) {
            own.gained_key = moment;
        }
        own.presence = presence;
    })
}

fn change_own_master(tx: &mut Transaction, change: impl FnOnce(&mut Master)) -> Result<()> {
    let Some(mut own) = tx.own_master().cloned() else { return Ok(()) };
    change(&mut own);
    own.server_schema = SCHEMA;
    tx.save_own_master(&own)
}

pub fn drop_master(tx: &mut Transaction, master: &Master) -> Result<()> {
    tx.forget_master(master.number)?;
    if tx.all_stores().contains(&master.store) { Ok(()) } else { tx.forget_store(master.store) }
}
