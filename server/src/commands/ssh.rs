//! An agent's request to publish its machine's SSH keys.

use std::net::IpAddr;

use saltward_base::{Kind, Result, text};
use saltward_proto::KeyId;
use saltward_proto::ssh::{MOST_KEYS, Publish};

use crate::model::{Event, Publication};
use crate::registry::Transaction;

/// Before the writer's turn: refuses too many keys, and drops the addresses that are of no use.
pub fn check_and_trim(request: &mut Publish, source: Option<IpAddr>) -> Result<()> {
    let Publish { id, keys, addresses } = request;
    if keys.count() > MOST_KEYS {
        let cause = format!("{id} has {} SSH keys, and at most {MOST_KEYS} can be published", keys.count());
        return Err(Kind::Refused.because("too-many-keys", cause).next("List fewer users in agent.toml."));
    }
    *addresses = Vec::from_iter(source.filter(|source| addresses.contains(source)));
    Ok(())
}

/// Says whether anything has changed.
pub fn publish(tx: &Transaction, key: KeyId, source: Option<IpAddr>, request: Publish) -> Result<bool> {
    let Publish { id, keys, addresses } = request;
    let (host, users) = (text::count(keys.host.len(), "host key"), text::count(keys.users.len(), "user key"));
    let new = Publication { keys, source, source_is_own: source.is_some_and(|it| addresses.contains(&it)) };
    let holder = tx.proven_holder(&id, key)?;
    let old = tx.publication(&holder.id)?;
    if old.as_ref() == Some(&new) {
        return Ok(false);
    }
    tx.save_publication(&holder.id, &new)?;
    // Whoever is alone at the address that this machine has left is trusted under it again.
    let neighbours = old.and_then(|old| old.source).map_or(Ok(Vec::new()), |left| tx.publishers_at(left))?;
    neighbours.iter().chain([&id]).for_each(|id| tx.touch(id));
    tx.log_for(&holder, Event::SshPublished, &format!("{host} and {users}"))?;
    Ok(true)
}
