//! The routine ping, which is the only sign of life of an idle minion with no agent.

use std::sync::Arc;

use saltward_base::Result;

use super::pinger::MOST_AT_ONCE;
use super::server::Server;
use crate::guardian::Guardian;
use crate::lock;
use crate::model::MasterState;

/// Nothing waits for it, so it has the master for at most a fifth of the time.
const REST: u32 = 4;

/// The answers are heard on the bus. After a failure, the round goes on where it stopped.
pub async fn ping_when_due(server: Arc<Server>) -> Result<()> {
    while server.master.state(server.settings().master_grace.0) == MasterState::Up
        && let Some(mut ids) = server.guardian(|guardian| guardian.routine_ping()).await?
    {
        let pinged_up_to = lock(&server.master.pinged_up_to).clone();
        ids.retain(|id| Some(id) > pinged_up_to.as_ref());
        let is_more = ids.len() > MOST_AT_ONCE;
        ids.truncate(MOST_AT_ONCE);
        server.pings(REST).ping_without_waiting(&ids).await?;
        *lock(&server.master.pinged_up_to) = ids.pop().filter(|_| is_more);
        if !is_more {
            return server.guardian(Guardian::routine_ping_done).await;
        }
    }
    Ok(())
}
