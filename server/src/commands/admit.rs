//! Accepting a public key for a machine that runs no agent. It makes a grant, and spends it at once.

use saltward_base::{Kind, Result};
use saltward_proto::messages::Outcome;
use saltward_proto::{MinionId, PoolName};
use saltward_salt::PlainKey;

use super::silence::PingState;
use super::{enrol, read_back, tokens};
use crate::api::{Changes, Scope, TokenOrder};
use crate::keys::lifecycle::{self, Newcomer};
use crate::model::{Event, Incarnation, Seq, Way, Work};
use crate::policy::admission::{self, Admission};
use crate::policy::adoption;
use crate::policy::enrolment::Claim;
use crate::policy::tokens::Authority;
use crate::registry::{Change, Transaction};
use crate::views::wording;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: &'a MinionId,
    pub key: &'a PlainKey,
    pub pool: &'a PoolName,
    /// The id of the provisioner that asks, if one does.
    pub provisioner: Option<&'a str>,
}

/// Also returns the grant by which the key can be retired.
pub fn decide(
    tx: &Transaction,
    pings: &PingState,
    request: Request,
    out: &mut Changes,
) -> Result<(Outcome, String)> {
    let Request { id, key, pool, provisioner } = request;
    let authority =
        Authority::Grant { pool: pool.clone(), by_provisioner: provisioner.is_some(), made: Seq::MAX };
    let claim = Claim {
        key: key.id(),
        authority,
        endorsed_by: None,
        first_asked: tx.now.listened,
        run: None,
        is_repeat: false,
    };
    let (facts, _) = enrol::facts(tx, pings, id, key.id(), None)?;
    let holder = facts.holder.as_ref().map(|it| &it.incarnation);
    let (outcome, event) = match (admission::decide(&claim, &facts), holder) {
        (Admission::Unchanged, Some(holder)) => return keep(tx, request, holder.clone(), out),
        (Admission::Replace, _) => (Outcome::Replaced, Event::Replaced),
        (Admission::Accept | Admission::Unchanged, _) => (Outcome::Accepted, Event::Accepted),
        (Admission::Refuse(refusal), _) => return Err(wording::refusal(tx, refusal, id, key)?),
        (Admission::KeyOfAnotherId, _) => {
            return Err(
                wording::new_key_needed(id).next("Make a key pair of its own for it, and admit that.")
            );
        }
        (Admission::NeedsOperator(why), _) => {
            let next = format!("An operator can run: {}", id.command("admit", "--public-key FILE"));
            return Err(Kind::Refused
                .because("needs-operator", wording::hold(tx, why, id, key, None).0)
                .next(next));
        }
    };
    tx.check_may_write()?;
    read_back::check_would_sign_in(tx, id, key)?;
    let replaces = holder.map(|old| format!(", which replaces {}", tx.short(&old.key))).unwrap_or_default();
    out.did(Some(id), format!("admitted {}{replaces}", tx.short(key)));
    let grant = spent_grant(tx, request, out)?;
    let mut newcomer = Newcomer::new(id, key, pool.clone(), Some(Way::Admit));
    newcomer.token = Some(grant.clone());
    lifecycle::admit(
        tx,
        newcomer,
        event,
        &format!("admitted with grant {grant}, for a machine with no agent"),
    )?;
    Ok((outcome, grant))
}

/// The key has the id already. Its files are still made fit for a sign-in.
fn keep(
    tx: &Transaction,
    request: Request,
    mut holder: Incarnation,
    out: &mut Changes,
) -> Result<(Outcome, String)> {
    let Request { id, key, .. } = request;
    read_back::check_would_sign_in(tx, id, key)?;
    if key.reads_the_same(&holder.key) {
        read_back::check_signs_in(tx, id)?;
        out.left(Some(id), format!("{} is accepted already, in pool {}", tx.short(&holder.key), holder.pool));
    } else if holder.managed {
        // Salt compares text, so writing this form would lock out the minion that the agent speaks for.
        let cause = format!("{id} has this key already, in the other form of text that its agent gave");
        let next = "Salt would deny this form. Give the machine's minion.pub as it is.";
        return Err(Kind::Refused.because("bad-key", cause).next(next));
    } else {
        tx.check_may_write()?;
        holder.key = key.clone().into();
        out.did(Some(id), format!("admitted {}, another form of its key", tx.short(key)));
        tx.log_for(&holder, Event::Repaired, "this form of its key was admitted")?;
        tx.note(Change::FilesChanged(id.clone(), Work::ACCEPT));
    }
    if holder.grant.is_none() && request.provisioner.is_some() {
        holder.grant = Some(spent_grant(tx, request, out)?);
    }
    tx.save_incarnation(&holder)?;
    adoption::work(true, &holder.key, &tx.seen(id)?).map_or(Ok(()), |work| tx.owe(id, work))?;
    Ok((Outcome::Unchanged, holder.grant.unwrap_or_default()))
}

fn spent_grant(tx: &Transaction, request: Request, out: &mut Changes) -> Result<String> {
    let order =
        TokenOrder { scope: Scope::Grant(request.id.clone()), pool: Some(request.pool.clone()), ttl: None };
    let made = tokens::store(tx, order, request.provisioner.map(str::to_owned))?;
    made.warnings.into_iter().for_each(|warning| out.left(None, warning));
    let grant = made.record.map(|record| record.id).unwrap_or_default();
    tx.spend_token(&grant).map(|()| grant)
}
