//! What this server tells the other servers of itself, and what it tells agents of them all.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::cluster;
use crate::daemon::parts::deployment::Deployment;
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::model::Presence;
use crate::registry::{DOWN, listen_for_commits};
use crate::settings::Database;

/// How often the registry is looked at, should no notification come.
const POLL: Duration = Duration::from_secs(1);

/// A listening connection says nothing when its network fails, so it is made again this often.
const LISTEN_FOR: Duration = Duration::from_secs(300);

pub async fn refresh(server: Arc<Server>) -> Result<()> {
    server.troubles.report("bad-identity", server.identity.reread().await);
    let master_key = server.troubles.report("master-key", server.master.key().await);
    let own = Presence {
        addresses: server.addresses(),
        pins: server.identity.keyring.pins(),
        salt_master: server.master_state(),
        master_key: master_key.flatten().map(|key| key.id()),
    };
    // Before the others are told, since they take it that agents are given these pins from then on.
    let others = server.deployment().others.clone();
    server.set_deployment(Deployment::of(&own, others));
    let told = own.clone();
    let exchange = |guardian: &mut Guardian| {
        let is_news = guardian.context().own_master().is_none_or(|own| own.presence != told);
        let result = if is_news { guardian.transact(|tx| cluster::set_presence(tx, told)) } else { Ok(()) };
        Ok((result, guardian.context().other_masters().map(|master| master.presence.clone()).collect()))
    };
    let (result, others) = server.writer.turn(exchange).await?;
    server.set_deployment(Deployment::of(&own, others));
    result
}

/// Takes in other servers' changes as they commit them.
pub async fn follow(server: Arc<Server>, database: Database) {
    let news = Notify::new();
    let follow = async {
        loop {
            timeout(POLL, news.notified()).await.ok();
            server.troubles.report(DOWN, server.writer.clone().finish_owed_work().await);
        }
    };
    let listen = async {
        loop {
            // Polling goes on meanwhile, and reports a database that is down.
            if timeout(LISTEN_FOR, listen_for_commits(&database, || news.notify_one())).await.is_ok() {
                sleep(POLL).await;
            }
        }
    };
    tokio::join!(follow, listen);
}
