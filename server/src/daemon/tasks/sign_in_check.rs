//! Pinging the minions that have not answered since the master's key changed.

use std::sync::Arc;

use saltward_base::Result;
use tokio::time::sleep;

use super::pinger::{self, MOST_AT_ONCE};
use crate::daemon::server::Server;

/// The shortest pause between two rounds, as a multiple of `ping-timeout`.
const PAUSE_IN_TIMEOUTS: u32 = 3;

pub async fn ping_when_due(server: Arc<Server>) -> Result<()> {
    let Some(change) = server.deployment().key_change else { return Ok(()) };
    let pause = PAUSE_IN_TIMEOUTS * server.settings().ping_timeout.0;
    let due =
        server.roster.due_for_sign_in_check(change.seq, pause, MOST_AT_ONCE, server.writer.now().listened);
    let Some(ping) = pinger::routine_ping(&server, due).await? else { return Ok(()) };
    let now = server.writer.now().listened;
    for id in &ping.asked {
        server.roster.note_sign_in_check(id, change.seq, ping.answered.contains(id), now);
    }
    // Each job makes every minion that still has the former key try to sign in, which costs the master.
    sleep(pause).await;
    Ok(())
}
