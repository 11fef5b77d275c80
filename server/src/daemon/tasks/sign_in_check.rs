//! Pinging the minions that have not answered since the master's key changed.

use std::sync::Arc;

use saltward_base::Result;
use tokio::time::sleep;

use super::pinger::{self, MOST_AT_ONCE};
use crate::daemon::server::Server;
use crate::model::MasterState;

/// The shortest pause between two rounds, as a multiple of `ping-timeout`.
const PAUSE_IN_TIMEOUTS: u32 = 3;

pub async fn ping_when_due(server: Arc<Server>) -> Result<()> {
    let Some(change) = server.deployment().key_change else { return Ok(()) };
    let pause = PAUSE_IN_TIMEOUTS * server.settings().ping_timeout.0;
    let due =
        server.roster.due_for_sign_in_check(change.seq, pause, MOST_AT_ONCE, server.writer.now().listened);
    if due.is_empty() || server.master_state() != MasterState::Up {
        sleep(server.roster.rest()).await;
        return Ok(());
    }
    let pings = server.master.pings();
    let ping = match pinger::last_ping(&server, due).await {
        // Another master is away, or keys have vanished, and `status` says that already.
        Err(_) if server.master.pings() == pings => return Ok(()),
        ping => ping?,
    };
    let now = server.writer.now().listened;
    for id in &ping.asked {
        server.roster.note_sign_in_check(id, change.seq, ping.answered.contains(id), now);
    }
    // Each job makes every minion that still has the former key try to sign in, which costs the master.
    sleep(pause).await;
    Ok(())
}
