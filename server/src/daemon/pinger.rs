//! Asking minions, through Salt, whether they are there.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_proto::MinionId;
use tokio::sync::{mpsc, oneshot};

use super::server::Server;
use crate::admin::MasterState;
use crate::guardian::LastPing;

/// How long a sign-in check waits for an answer. The agent asks again for as long as it likes.
const VERIFY_PATIENCE: Duration = Duration::from_secs(3);

pub type Verification = (MinionId, oneshot::Sender<Result<()>>);

/// The ping whose silence can cost a key. It fails unless the master was well up throughout.
pub async fn last_ping(server: &Server, asked: Vec<MinionId>) -> Result<LastPing> {
    let settings = server.settings();
    let cannot = |cause| {
        Err(Kind::Unreachable
            .because("master-down", cause)
            .next("Nothing is retired until salt-master is up."))
    };
    let (connection, started) = (server.master.connection(), server.clock.now().watch);
    match server.master.state(settings.master_grace.0) {
        MasterState::Up => {}
        MasterState::Starting => {
            return cannot("the Salt master has only just started, so its minions may not have found it");
        }
        MasterState::Down => return cannot("the Salt master cannot be asked: its event bus is not there"),
    }
    // Twice, since a minion that is just reconnecting never gets what was published meanwhile.
    let mut answered = HashSet::new();
    for _ in 0..2 {
        let remaining: Vec<_> = asked.iter().filter(|id| !answered.contains(*id)).cloned().collect();
        answered.extend(ping(server, &remaining, settings.ping_timeout.0 / 2).await?);
    }
    if server.master.connection() != connection {
        return cannot("the Salt master restarted during the ping");
    }
    Ok(LastPing { started, asked, answered })
}

pub async fn ping(server: &Server, ids: &[MinionId], patience: Duration) -> Result<HashSet<MinionId>> {
    if ids.is_empty() {
        return Ok(HashSet::new());
    }
    let answered = server.salt_commands().ping(ids, patience).await?;
    answered.iter().for_each(|id| server.roster.sighted(id, true, server.clock.now()));
    Ok(answered)
}

/// Succeeds if `id` answers a ping, which only a minion that has signed in can do.
pub async fn verify(server: &Server, id: MinionId) -> Result<()> {
    let busy = || Kind::Unreachable.because("busy", "too many sign-ins are being checked").next("Try again.");
    let (reply, result) = oneshot::channel();
    server.verifications.try_send((id, reply)).map_err(|_| busy())?;
    result.await.map_err(|_| busy())?
}

/// Each ping costs seconds of Python, so all who are waiting share one.
pub async fn verify_sign_ins(server: Arc<Server>, mut queue: mpsc::Receiver<Verification>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        let ids: Vec<_> = waiting.iter().map(|(id, _)| id.clone()).collect();
        let answered = ping(&server, &ids, VERIFY_PATIENCE).await;
        for (id, reply) in waiting.drain(..) {
            let silent = || {
                Kind::Failed
                    .because(
                        "not-signed-in",
                        format_args!(
                            "the master accepts the key of {id}, but the minion does not answer its ping"
                        ),
                    )
                    .next("Check that salt-minion is running and can reach the master, and read its log.")
            };
            let result = answered
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|answered| answered.contains(&id).then_some(()).ok_or_else(silent));
            reply.send(result).ok();
        }
    }
}
