//! The routine ping, which is the only sign of life of an idle minion with no agent.

use std::sync::{Arc, Mutex};

use saltward_base::{Result, lock};
use saltward_proto::MinionId;

use super::pinger::MOST_AT_ONCE;
use crate::commands::upkeep;
use crate::daemon::server::Server;
use crate::model::MasterState;
use crate::registry::Mark;

/// Nothing waits for it, so it has the master for at most a fifth of the time.
const REST: u32 = 4;

/// The answers are heard on the bus. After a failure, the round goes on from the id that it has `reached`.
pub async fn ping_when_due(server: Arc<Server>, reached: Arc<Mutex<Option<MinionId>>>) -> Result<()> {
    while server.master_state() == MasterState::Up && server.writer.look(upkeep::is_routine_ping_due).await? {
        let mut ids = server.clone().view(upkeep::ids_for_routine_ping).await?;
        let pinged_up_to = lock(&reached).clone();
        ids.retain(|id| Some(id) > pinged_up_to.as_ref());
        let is_more = ids.len() > MOST_AT_ONCE;
        ids.truncate(MOST_AT_ONCE);
        server.pings(REST).ping_without_waiting(&ids).await?;
        *lock(&reached) = ids.pop().filter(|_| is_more);
        if !is_more {
            return server.writer.transact(|tx| tx.set_mark(Mark::Pinged)).await;
        }
    }
    Ok(())
}
