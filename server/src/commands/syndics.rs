//! Syndics answer no ping, so their silence proves nothing. Each is protected as soon as it is known.

use saltward_base::Result;
use saltward_proto::MinionId;

use crate::keys::Hints;
use crate::model::{Event, Rule};
use crate::registry::{Context, Transaction};

pub fn unprotected(cx: &Context, hints: &Hints) -> Result<Vec<MinionId>> {
    let known = match cx.in_cache_folder(saltward_salt::known_syndics) {
        Err(_) if !cx.salt.order_masters => Vec::new(),
        known => known?,
    };
    let ids = known.into_iter().chain(hints.take_syndics());
    Ok(ids.filter(|id| cx.roster.get(id).is_some_and(|member| !member.record.protected)).collect())
}

/// The protection is in the registry, since Salt's own note of a syndic goes with its cache.
pub fn protect(tx: &Transaction, id: &MinionId) -> Result<()> {
    if tx.set_rule(id, Rule::Protect, true)? {
        tx.log(Event::Protected, Some(id), None, "it is a syndic, which answers no ping")?;
    }
    Ok(())
}
