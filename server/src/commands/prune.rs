//! Retiring for silence at an operator's word.

use saltward_base::span::roughly;
use saltward_base::{Kind, Result};
use saltward_proto::MinionId;

use super::silence::LastPing;
use crate::api::{Changes, Prune};
use crate::keys::lifecycle;
use crate::model::Ending;
use crate::policy::silence::{self, Spared};
use crate::registry::{Context, Transaction};
use crate::roster::Member;
use crate::views::wording;

/// What `prune` would retire if none of it answered a ping.
pub fn plan(cx: &Context, prune: &Prune) -> Result<Changes> {
    check_nothing_vanished(cx)?;
    let mut plan = Changes { dry_run: true, ..Changes::default() };
    for (id, member) in cx.roster.members().iter().filter(|(id, member)| is_unseen(cx, prune, id, member)) {
        let silence = roughly(member.record.life.silence(cx.now.listened));
        match spared(cx, prune, member) {
            Some(why) => plan.left(Some(id), why),
            None => plan.did(Some(id), format!("unseen for {silence}")),
        }
    }
    Ok(plan)
}

pub fn decide(
    tx: &Transaction,
    prune: &Prune,
    ping: &LastPing,
    id: &MinionId,
    out: &mut Changes,
) -> Result<()> {
    check_nothing_vanished(tx)?;
    let member = ping.failed(tx, id)?.filter(|member| is_unseen(tx, prune, id, member));
    match (member.map(|member| spared(tx, prune, &member)), tx.holder(id)?) {
        (Some(Some(why)), _) => out.left(Some(id), why),
        (Some(None), Some(holder)) if !prune.yes => out.did(Some(id), wording::silence(tx, &holder)),
        (Some(None), Some(holder)) => {
            let why = format!("pruned: {}", wording::silence(tx, &holder));
            tx.check_may_write()?;
            lifecycle::remove(tx, holder, Ending::Pruned, &why)?;
            out.did(Some(id), why);
        }
        _ if ping.answered.contains(id) => out.left(Some(id), "it answered the ping"),
        _ => out.left(Some(id), "it showed life, or changed, during the ping"),
    }
    Ok(())
}

fn is_unseen(cx: &Context, prune: &Prune, id: &MinionId, member: &Member) -> bool {
    prune.covers(id)
        && prune.pool.as_ref().is_none_or(|pool| *pool == member.pool)
        && member.record.life.silence(cx.now.listened) >= prune.unseen_for.0
}

fn spared(cx: &Context, prune: &Prune, member: &Member) -> Option<&'static str> {
    silence::spared_from_prune(&member.record, prune.unseen_for.0, cx.listening()).map(|why| match why {
        Spared::Protected => "it is protected",
        Spared::Heartbeats => "its agent heartbeats",
        Spared::ServerJustStarted => "its agent has not had time to find this server",
    })
}

fn check_nothing_vanished(cx: &Context) -> Result<()> {
    if cx.findings().vanished.is_empty() {
        return Ok(());
    }
    let cause = "many keys have vanished from the master, so nothing is pruned";
    Err(Kind::Failed.because("keys-vanished", cause).next("Deal with that first: saltward status"))
}
