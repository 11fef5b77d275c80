//! Keeping the claims to Consul tokens in step with incarnations. Only accessors are ever seen here.

use saltward_base::Result;

use crate::model::{ListenTime, OwedToken};
use crate::policy::consul;
use crate::registry::{Change, Context, Mark, Touched, Transaction};

pub fn react(tx: &Transaction, touched: &Touched) -> Result<()> {
    touched.changes.iter().try_for_each(|change| match change {
        Change::Began { new, rotated_from, is_in_doubt } => {
            rotated_from.iter().try_for_each(|old| tx.hand_over_consul_claims(old, &new.id))?;
            // With the id taken, even a predecessor that was only silent cannot come back by itself.
            if !is_in_doubt {
                tx.release_consul_claims(&new.minion)?;
            }
            tx.renew_consul_claims(&new.id)
        }
        Change::Confirmed(id) => tx.release_consul_claims(id),
        Change::Ended(old, how)
            if consul::releases_tokens(*how, old.unexplained, &tx.settings.pool(&old.pool)) =>
        {
            tx.release_consul_claims(&old.minion)
        }
        _ => Ok(()),
    })
}

/// The tokens that have to go, sooner or later. One whose method is no longer listed never does.
pub fn owed_tokens(cx: &Context) -> Result<Vec<OwedToken>> {
    let Some(settings) = &cx.settings.consul else { return Ok(Vec::new()) };
    Ok(cx.owed_consul_tokens()?.into_iter().filter(|token| settings.lists(&token.auth_method)).collect())
}

pub fn tokens_to_delete(cx: &Context, last_failed_claim: Option<ListenTime>) -> Result<Vec<OwedToken>> {
    // A server that is cut off cannot record the claim of a machine that has the token too.
    let is_halted = cx.dry_run || !cx.may_do_timed_work()? || !cx.absent_masters()?.is_empty();
    let failed = last_failed_claim.max(cx.mark(Mark::FailedClaim)?.filter(|_| cx.is_shared()));
    let is_abandoned = |since| consul::is_abandoned(since, failed, cx.settings.heartbeat.0, cx.listening());
    Ok(owed_tokens(cx)?.into_iter().filter(|token| !is_halted && is_abandoned(token.since)).collect())
}
