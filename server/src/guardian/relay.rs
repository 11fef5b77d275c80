//! Having the other masters ping too. Question and answer both go through the registry.

use std::time::Duration;

use saltward_base::{Failure, Kind, Result};
use saltward_proto::MinionId;

use super::Guardian;
use crate::model::{ListenTime, Master, MasterState, PingOutcome, PingRequest, millis};

/// A ping that is this old was left behind by a server that stopped.
const PING_LASTS: Duration = Duration::from_secs(900);

impl Guardian {
    /// Returns the masters that were asked. For a last ping that is all of them, or it fails.
    pub fn relay_ping(&mut self, request: &PingRequest) -> Result<Vec<Master>> {
        self.follow()?;
        let (absent, mut asked) = (self.absent_masters()?, Vec::new());
        for master in self.other_masters() {
            let cause = match master.presence.salt_master {
                _ if absent.contains(&master) => "its server is not connected",
                MasterState::Down => "its event bus is not there",
                MasterState::Starting if request.is_last => "it has only just started",
                _ => {
                    asked.push(master.clone());
                    continue;
                }
            };
            if request.is_last {
                return Err(cannot_ask(master, cause));
            }
        }
        self.transaction(|guardian| {
            asked.iter().try_for_each(|master| {
                guardian.registry.ask_for_ping(master.number, request, guardian.now.listened)
            })
        })?;
        Ok(asked)
    }

    /// `None` while that master is still at it.
    pub fn relayed_outcome(&self, ping: &str, master: &Master) -> Result<Option<PingOutcome>> {
        let is_gone = !self.registry.connected()?.contains(&master.number);
        Ok(match self.registry.ping_outcome(ping, master.number)? {
            Some(outcome) => Some(outcome.map_err(|failure| cannot_ask(master, &failure.message))),
            None => is_gone.then(|| Err(cannot_ask(master, "its server went away during the ping"))),
        })
    }

    pub fn forget_ping(&mut self, ping: &str) -> Result<()> {
        let stale = ListenTime(self.now.listened.0.saturating_sub(millis(PING_LASTS)));
        self.transaction(|guardian| guardian.registry.forget_ping(ping, stale))
    }

    /// Those of `ids` that this master accepts, and so can ping.
    pub fn pingable(&mut self, mut ids: Vec<MinionId>) -> Result<Vec<MinionId>> {
        if !self.lookout.vanished.is_empty() {
            return Err(Kind::Failed.because("keys-vanished", "many keys have vanished from the master"));
        }
        let lacking = self.own_disagreements()?;
        ids.retain(|id| !lacking.contains(id));
        Ok(ids)
    }

    /// This server's heartbeats and syndics are saved first, so that the asker has heard all that it has.
    pub fn answer_ping(&mut self, ping: &str, outcome: &PingOutcome) -> Result<()> {
        self.protect_syndics()?;
        self.save_liveness()?;
        self.transaction(|guardian| guardian.registry.answer_ping(ping, outcome))
    }
}

fn cannot_ask(master: &Master, cause: &str) -> Failure {
    Kind::Unreachable
        .because("master-down", format_args!("the master {} cannot be asked: {cause}", master.name))
        .next("Nothing is retired until it is back, or forgotten: see saltward master list")
}
