//! What this server tells the other servers of itself, and what it tells agents of them all.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::commands::master_key;
use crate::daemon::parts::deployment::{Deployment, KeyChange};
use crate::daemon::server::Server;
use crate::guardian::Guardian;
use crate::model::{Master, Presence};
use crate::registry::{Context, DOWN, listen_for_commits};
use crate::settings::Database;
use crate::{cluster, views};
use saltward_salt::PlainKey;

/// How often the registry is looked at, should no notification come.
const POLL: Duration = Duration::from_secs(1);

/// A listening connection says nothing when its network fails, so it is made again this often.
const LISTEN_FOR: Duration = Duration::from_secs(300);

pub async fn refresh(server: Arc<Server>) -> Result<()> {
    server.troubles.report("bad-identity", server.identity.reread().await);
    let master_key = server.master.key();
    let own = Presence {
        addresses: server.addresses(),
        pins: server.identity.keyring.pins(),
        salt_master: server.master_state(),
        master_key: master_key.as_ref().map(|key| key.id()),
    };
    // Before the others are told, since they take it that agents are given these pins from then on.
    let before = server.deployment();
    server.set_deployment(Deployment {
        contact: Deployment::of(&own, before.others.clone()).contact,
        ..Deployment::clone(&before)
    });
    let shared = server.clone();
    // Set within the turn, so that of two refreshes the earlier cannot undo the later.
    let exchange = move |guardian: &mut Guardian| {
        let recorded = record(guardian, &own, master_key.as_ref());
        let known = recorded.and_then(|()| deployment(guardian.context(), &own));
        let fallback = |_| without_registry(&shared.deployment(), &own);
        shared.set_deployment(known.clone().unwrap_or_else(fallback));
        known.map(drop)
    };
    server.writer.turn(exchange).await
}

/// In one transaction, so that no server learns of a new key before it learns of the change.
fn record(guardian: &mut Guardian, own: &Presence, key: Option<&PlainKey>) -> Result<()> {
    let cx = guardian.context();
    let is_key_recorded = key.map_or(Ok(true), |key| master_key::is_recorded(cx, key))?;
    if is_key_recorded && cx.own_master().is_some_and(|master| master.presence == *own) {
        return Ok(());
    }
    guardian.transact(|tx| {
        if let Some(key) = key {
            master_key::record(tx, key)?;
        }
        cluster::set_presence(tx, own.clone())
    })
}

fn deployment(cx: &Context, own: &Presence) -> Result<Deployment> {
    let presence =
        |other: &Master| Ok(Presence { master_key: cx.last_key_of(other)?, ..other.presence.clone() });
    let mut deployment = Deployment::of(own, cx.other_masters().map(presence).collect::<Result<_>>()?);
    if let Some(master) = cx.own_master() {
        deployment.last_known_key = cx.last_key_of(master)?;
    }
    if let Some(change) = cx.last_master_key_change()? {
        let is_held = views::master_key::hold(cx)?.is_some();
        deployment.key_change = Some(KeyChange { seq: change.seq, former: change.former.id(), is_held });
    }
    Ok(deployment)
}

/// A new key cannot be recorded then, and an operator may have paused another server.
fn without_registry(before: &Deployment, own: &Presence) -> Deployment {
    let mut deployment = Deployment::of(own, before.others.clone());
    deployment.master_key.take_if(|key| Some(*key) != before.last_known_key);
    deployment.last_known_key = before.last_known_key;
    deployment.key_change = before.key_change.map(|change| KeyChange { is_held: true, ..change });
    deployment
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
