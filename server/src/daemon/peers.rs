//! What this server tells the other servers of itself, and what it tells agents of them all.

use std::sync::Arc;
use std::time::Duration;

use saltward_base::Result;
use saltward_proto::{Contact, KeyId};
use saltward_salt::MasterConfig;
use tokio::time::{sleep, timeout};

use super::server::Server;
use crate::guardian::Guardian;
use crate::lock;
use crate::model::Presence;

/// How often the registry is looked at, should no notification come.
const POLL: Duration = Duration::from_secs(1);

/// A listening connection says nothing when its network fails, so it is made anew this often.
const LISTEN_FOR: Duration = Duration::from_secs(300);

/// The deployment, as agents are told of it.
#[derive(Clone, Debug, Default)]
pub struct Outlook {
    pub contact: Contact,
    /// Heartbeat replies name it, so that agents notice a master that was rebuilt.
    pub master_key: Option<KeyId>,
    /// Then none is handed out, or agents would install one and the other by turns.
    pub master_keys_differ: bool,
    others: Vec<Presence>,
}

impl Outlook {
    /// The key of each of the other masters, where that has one.
    pub fn other_master_keys(&self) -> impl Iterator<Item = Option<KeyId>> {
        self.others.iter().map(|other| other.master_key)
    }

    /// This server's own address comes first, so that an agent stays where it is answered.
    fn of(own: &Presence, others: Vec<Presence>) -> Self {
        let mut contact = Contact::default();
        for presence in [own].into_iter().chain(&others) {
            add_new(&mut contact.servers, &presence.addresses);
            add_new(&mut contact.pins, &presence.pins);
        }
        let master_keys_differ =
            others.iter().any(|other| other.master_key.is_some() && other.master_key != own.master_key);
        Self {
            contact,
            master_key: own.master_key.filter(|_| !master_keys_differ),
            master_keys_differ,
            others,
        }
    }
}

fn add_new<T: Clone + PartialEq>(known: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}

pub async fn reread_identity(server: &Arc<Server>) -> Result<()> {
    let shared = server.clone();
    server.folders.own.run(move || shared.identity.reread()).await
}

pub async fn refresh(server: Arc<Server>) -> Result<()> {
    server.report("bad-identity", reread_identity(&server).await);
    let master_key = server.report("master-key", server.read_pki(MasterConfig::public_key).await);
    let own = Presence {
        addresses: server.addresses(),
        pins: server.identity.keyring.pins(),
        salt_master: server.master.state(server.settings().master_grace.0),
        master_key: master_key.flatten().map(|key| key.id()),
    };
    // Before the others are told, since they take it that agents are given these pins from then on.
    let others = server.outlook().others.clone();
    *lock(&server.outlook) = Outlook::of(&own, others).into();
    let told = own.clone();
    let exchange = |guardian: &mut Guardian| {
        let result = guardian.tell_presence(told);
        Ok((result, guardian.other_masters().map(|master| master.presence.clone()).collect()))
    };
    let (result, others) = server.guardian(exchange).await?;
    *lock(&server.outlook) = Outlook::of(&own, others).into();
    result
}

/// Takes in other servers' changes as they commit them.
pub async fn follow(server: Arc<Server>) {
    loop {
        timeout(POLL, server.news.notified()).await.ok();
        server.report(crate::registry::DOWN, super::jobs::finish_owed_work(server.clone()).await);
    }
}

pub async fn listen(server: Arc<Server>, database: crate::registry::Database) {
    loop {
        // Polling goes on meanwhile, and reports a database that is down.
        if timeout(LISTEN_FOR, database.listen(|| server.news.notify_one())).await.is_ok() {
            sleep(POLL).await;
        }
    }
}
