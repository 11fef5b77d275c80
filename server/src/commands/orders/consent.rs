//! What a person should know before an order is carried out, and holding the order to what they were shown.

use std::collections::BTreeMap;

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};
use saltward_proto::{KeyId, MinionId};
use saltward_salt::KeyText;

use super::target::{applicants, names};
use crate::api::{Changes, Order};
use crate::commands::silence::LastPing;
use crate::model::File;
use crate::registry::{Context, Transaction};
use crate::roster::Member;
use crate::views::evidence::last_heartbeat;

/// What came of asking the machine that an order would displace whether it is there.
#[derive(Clone, Debug, Default)]
pub enum HolderPing {
    #[default]
    NotNeeded,
    Sent(LastPing),
    /// With the cause.
    Impossible(String),
}

impl HolderPing {
    pub fn sent(&self) -> Option<&LastPing> {
        if let Self::Sent(ping) = self { Some(ping) } else { None }
    }
}

/// What an order comes with, for the case that it costs a live or protected machine its key.
#[derive(Debug, Default)]
pub struct Consent {
    /// The operator has said yes, or has confirmed a preview.
    pub is_given: bool,
    pub ping: HolderPing,
}

/// The id whose holder would lose it, and has no agent that heartbeats. Only a ping can tell whether that machine is alive.
pub fn holder_to_ping(cx: &Context, order: &Order) -> Result<Option<MinionId>> {
    let (Order::Approve(target) | Order::Restore { target, replace: true }) = order else { return Ok(None) };
    let id = &target.id;
    let Some(holder) = cx.holder(id)? else { return Ok(None) };
    let has_successor = match order {
        Order::Approve(_) => {
            let would_replace = |key: &KeyText| key.is_plain() && !key.reads_the_same(&holder.key);
            applicants(cx, id)?.iter().any(|key| would_replace(key) && names(cx, target, key))
        }
        _ => target.fingerprint.is_none() || !names(cx, target, &holder.key),
    };
    let is_known = holder.life.is_beating(cx.now.listened) || holder.life.has_shut_down();
    let needs_ping = has_successor && !is_known && cx.findings().file(id) != File::Vanished;
    Ok(needs_ping.then(|| id.clone()))
}

/// What each id of a preview was like.
#[derive(Debug, Default)]
pub struct Preview {
    ids: BTreeMap<MinionId, Picture>,
    /// A confirmation judges liveness by the same ping.
    pub ping: HolderPing,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Picture {
    /// A hash of the text of each key that had the id, or wanted it.
    keys: Vec<KeyId>,
    is_alive: bool,
    is_protected: bool,
}

impl Picture {
    fn of(tx: &Transaction, id: &MinionId, ping: &HolderPing) -> Result<Self> {
        let holder = tx.stored_holder(id)?.map(|holder| holder.key);
        let applicants = applicants(tx, id)?;
        let keys = holder.iter().chain(&applicants).map(|key| KeyId::of(key.as_str().as_bytes())).collect();
        let is_alive = match tx.roster.get(id) {
            Some(member) => sign_of_life(tx, id, &member, ping)?.is_some(),
            None => false,
        };
        Ok(Self { keys, is_alive, is_protected: tx.is_protected(id)? })
    }

    /// Completes "… since you were asked".
    fn change_to(&self, now: &Self) -> Option<&'static str> {
        if self.keys != now.keys {
            Some("its keys have changed")
        } else if self.is_alive != now.is_alive {
            Some(if now.is_alive { "it has come alive" } else { "it has fallen silent" })
        } else if self.is_protected != now.is_protected {
            Some(if now.is_protected { "it has been protected" } else { "its protection has been lifted" })
        } else {
            None
        }
    }
}

impl Preview {
    pub fn after(ping: HolderPing) -> Self {
        Self { ids: BTreeMap::new(), ping }
    }

    /// For `prune`, which looks at each key afresh anyway.
    pub fn of_ids<'a>(ids: impl IntoIterator<Item = &'a MinionId>) -> Self {
        let ids = ids.into_iter().map(|id| (id.clone(), Picture::default())).collect();
        Self { ids, ping: HolderPing::NotNeeded }
    }

    pub fn has(&self, id: &MinionId) -> bool {
        self.ids.contains_key(id)
    }

    pub fn add(&mut self, tx: &Transaction, id: &MinionId) -> Result<()> {
        self.ids.insert(id.clone(), Picture::of(tx, id, &self.ping)?);
        Ok(())
    }

    /// A stranger can make a key pending while a person reads the preview. Nothing may hold up a ban.
    pub fn allows(&self, tx: &Transaction, order: &Order, id: &MinionId, out: &mut Changes) -> Result<bool> {
        if matches!(order, Order::Ban(_)) {
            return Ok(true);
        }
        let change = match self.ids.get(id) {
            Some(shown) => shown.change_to(&Picture::of(tx, id, &self.ping)?),
            None => Some("its keys have changed"),
        };
        let Some(change) = change else { return Ok(true) };
        if order.named().is_some() {
            let cause = format!("{id} is left alone: {change} since you were asked");
            return Err(Kind::Failed.because("overtaken", cause).next("Run the command again."));
        }
        out.left(Some(id), format!("{change} since you were asked"));
        Ok(false)
    }
}

/// An id's holder before an order is decided, if it is alive or protected.
pub struct Stakes {
    member: Member,
    key: KeyText,
    sign_of_life: Option<String>,
}

impl Stakes {
    pub fn of(tx: &Transaction, id: &MinionId, ping: &HolderPing) -> Result<Option<Self>> {
        let Some(member) = tx.roster.get(id) else { return Ok(None) };
        let sign_of_life = sign_of_life(tx, id, &member, ping)?;
        if tx.findings().file(id) == File::Vanished || (sign_of_life.is_none() && !member.record.protected) {
            return Ok(None);
        }
        Ok(tx.stored_holder(id)?.map(|holder| Self { member, key: holder.key, sign_of_life }))
    }

    /// For after the decision. It warns if the holder has lost its key, and fails if that needed a yes.
    pub fn check(
        self,
        tx: &Transaction,
        order: &Order,
        id: &MinionId,
        consent: &Consent,
        out: &mut Changes,
    ) -> Result<()> {
        if !self.is_cut_off(tx, id, &consent.ping)? {
            return Ok(());
        }
        let is_protected = self.member.record.protected;
        let mut grounds = Vec::from_iter(self.sign_of_life);
        if is_protected {
            grounds.push("protected".into());
        }
        let warning = format!("{id} is {}, and this takes its key away", grounds.join(" and "));
        let needs_yes = match order {
            Order::Approve(_) | Order::Restore { .. } => true,
            Order::Retire(_) => is_protected,
            _ => false,
        };
        if needs_yes && !consent.is_given && !tx.is_rehearsal {
            let next = "If that is meant, add --yes, or set yes in the API or the runner.";
            return Err(Kind::Refused
                .because("needs-yes", format_args!("{warning}, so it needs a yes"))
                .next(next));
        }
        out.warn(id, warning);
        Ok(())
    }

    fn is_cut_off(&self, tx: &Transaction, id: &MinionId, ping: &HolderPing) -> Result<bool> {
        let Some(holder) = tx.stored_holder(id)?.filter(|holder| holder.id == self.member.incarnation) else {
            return Ok(true);
        };
        // Anyone can send a key in another form. Salt then denies the old one, unless that is locked out already.
        let is_locked_out = ping.sent().is_some_and(|ping| !ping.answered.contains(id));
        Ok(!holder.key.reads_the_same(&self.key) && !is_locked_out)
    }
}

/// Completes "web1 is …", if its machine is alive or may be.
fn sign_of_life(
    tx: &Transaction,
    id: &MinionId,
    member: &Member,
    ping: &HolderPing,
) -> Result<Option<String>> {
    let life = &member.record.life;
    let now = tx.now.listened;
    if life.is_beating(now) {
        return Ok(last_heartbeat(tx.now, life).map(|beat| format!("alive ({beat})")));
    }
    Ok(match ping {
        HolderPing::Sent(ping) if ping.answered.contains(id) => Some("alive (it answers Salt's ping)".into()),
        HolderPing::Sent(ping) if ping.failed(tx, id)?.is_some() => None,
        _ if life.is_alive(now) => {
            Some(format!("alive (Salt heard from it {} ago)", roughly(life.silence(now))))
        }
        // With no word from Salt, the silence of an agent is the best evidence.
        _ if member.record.managed => None,
        HolderPing::Sent(_) => {
            Some("perhaps alive (it has no agent, and could not have answered a ping)".into())
        }
        HolderPing::Impossible(cause) => Some(format!("perhaps alive (it has no agent, and {cause})")),
        HolderPing::NotNeeded => None,
    })
}
