//! Pinging the minions whose agents say that they have stopped, or are back.

use std::sync::Arc;

use saltward_base::Result;

use super::pinger::{self, MOST_AT_ONCE};
use crate::daemon::server::Server;

/// It takes the same ping as a retirement, which proves nothing while any master is down or has just started.
pub async fn ping_when_due(server: Arc<Server>) -> Result<()> {
    let (grace, now) = (server.settings().minion_grace.0, server.writer.now().listened);
    let key_change = server.deployment().key_change.map_or(0, |change| change.seq);
    let mut due = Vec::new();
    server.roster.each_under_lock(|id, member| {
        // A minion may exit when the master shows a new key. Until its agent's turn, `status` names that cause.
        let is_due = !member.record.needs_turn(key_change)
            && member.recent.minion.is_due_for_ping(&member.record.life, grace, now);
        due.extend((is_due && due.len() < MOST_AT_ONCE).then(|| id.clone()));
    });
    let Some(ping) = pinger::routine_ping(&server, due.clone()).await? else { return Ok(()) };
    let ping = Arc::new(ping);
    server.writer.in_batches(due, move |guardian, ids| guardian.judge_minions(&ping, ids)).await
}
