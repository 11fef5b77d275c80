//! Having the other masters ping too. Question and answer both go through the registry.

use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::MinionId;

use crate::model::{Master, MasterState, PingOutcome, PingRequest};
use crate::registry::{Context, Transaction};

/// A ping that is this old was left behind by a server that stopped.
const PING_LASTS: Duration = Duration::from_secs(900);

/// Returns the masters that were asked. For a last ping that is all of them, or it fails.
pub fn ask_others(tx: &Transaction, request: &PingRequest) -> Result<Vec<Master>> {
    let (absent, mut asked) = (tx.absent_masters()?, Vec::new());
    for master in tx.other_masters() {
        let obstacle = match master.presence.salt_master {
            _ if absent.contains(&master) => Some("its server is not connected"),
            MasterState::Down => Some("its event bus is not there"),
            MasterState::Starting if request.is_last => Some("it has only just started"),
            _ => None,
        };
        match obstacle {
            Some(cause) if request.is_last => return Err(cannot_ask(master, cause)),
            Some(_) => {}
            None => tx.ask_for_ping(master.number, request).map(|()| asked.push(master.clone()))?,
        }
    }
    Ok(asked)
}

/// `None` while that master is still at it.
pub fn outcome(cx: &Context, ping: &str, master: &Master) -> Result<Option<PingOutcome>> {
    let is_gone = !cx.connected()?.contains(&master.number);
    Ok(match cx.ping_outcome(ping, master.number)? {
        Some(outcome) => Some(outcome.map_err(|failure| cannot_ask(master, &failure.message))),
        None => is_gone.then(|| Err(cannot_ask(master, "its server went away during the ping"))),
    })
}

pub fn forget(tx: &Transaction, ping: &str) -> Result<()> {
    tx.forget_ping(ping, tx.now.before(PING_LASTS).listened)
}

/// Those of `ids` that this master accepts, and so can ping.
pub fn pingable(cx: &Context, ids: Vec<MinionId>) -> Result<Vec<MinionId>> {
    if !cx.findings().vanished.is_empty() {
        return Err(Kind::Failed.because("keys-vanished", "many keys have vanished from the master"));
    }
    let lacking = cx.own_disagreements()?;
    Ok(ids.into_iter().filter(|id| !lacking.contains(id)).collect())
}

fn cannot_ask(master: &Master, cause: &str) -> Failure {
    Kind::Unreachable
        .because("master-down", format_args!("the master {} cannot be asked: {cause}", master.name))
        .next("Nothing is retired until it is back, or forgotten: see saltward master list")
}
