//! What a person should know before an order is carried out, and holding the order to what they were shown.

use std::collections::BTreeMap;

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};
use saltward_proto::{KeyId, MinionId};

use super::target::applicants;
use crate::api::{Changes, Order};
use crate::model::File;
use crate::registry::{Context, Transaction};
use crate::views::evidence::last_heartbeat;

/// For each id of a preview, the keys that had it and that wanted it.
#[derive(Debug, Default)]
pub struct Preview(BTreeMap<MinionId, Vec<KeyId>>);

impl Preview {
    /// For `prune`, which looks at each key afresh anyway.
    pub fn of_ids<'a>(ids: impl IntoIterator<Item = &'a MinionId>) -> Self {
        Self(ids.into_iter().map(|id| (id.clone(), Vec::new())).collect())
    }

    pub fn has(&self, id: &MinionId) -> bool {
        self.0.contains_key(id)
    }

    pub fn add(&mut self, cx: &Context, id: &MinionId) -> Result<()> {
        keys_of(cx, id).map(|keys| drop(self.0.insert(id.clone(), keys)))
    }

    /// A stranger can make a key pending while a person reads the preview. Nothing may hold up a ban.
    pub fn allows(&self, cx: &Context, order: &Order, id: &MinionId, out: &mut Changes) -> Result<bool> {
        if matches!(order, Order::Ban(_)) || self.0.get(id) == Some(&keys_of(cx, id)?) {
            return Ok(true);
        }
        if order.named().is_some() {
            let cause = format!("the keys of {id} have changed since you were asked");
            return Err(Kind::Failed.because("overtaken", cause).next("Run the command again."));
        }
        out.left(Some(id), "its keys have changed since you were asked");
        Ok(false)
    }
}

fn keys_of(cx: &Context, id: &MinionId) -> Result<Vec<KeyId>> {
    let holder = cx.stored_holder(id)?.map(|holder| holder.key);
    Ok(holder.iter().chain(&applicants(cx, id)?).map(|key| key.id()).collect())
}

/// For after an order's decision, while the roster is still as it was.
pub fn warn_if_displaced(tx: &Transaction, id: &MinionId, out: &mut Changes) -> Result<()> {
    let Some(member) = tx.roster.get(id).filter(|_| tx.findings().file(id) != File::Vanished) else {
        return Ok(());
    };
    let (life, now) = (&member.record.life, tx.now.listened);
    let alive =
        life.is_alive(now).then(|| match last_heartbeat(tx.now, life).filter(|_| life.is_beating(now)) {
            Some(beat) => format!("alive ({beat})"),
            None => format!("alive (Salt heard from it {} ago)", roughly(life.silence(now))),
        });
    let grounds: Vec<_> =
        alive.into_iter().chain(member.record.protected.then(|| "protected".into())).collect();
    if !grounds.is_empty() && tx.stored_holder(id)?.is_none_or(|holder| holder.id != member.incarnation) {
        out.warn(id, format!("{id} is {}, and this takes its key away", grounds.join(" and ")));
    }
    Ok(())
}
