//! The parts that the server's routes and tasks share. Each keeps its own state.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use saltward_base::{Kind, Result, lock};
use saltward_proto::Address;
use saltward_salt::Commands;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::parts::clock::Clock;
use super::parts::deployment::Deployment;
use super::parts::invitations::Invitations;
use super::parts::master::SaltMaster;
use super::parts::passes::Passes;
use super::parts::previews::Previews;
use super::parts::progress::Progress;
use super::parts::readers::Readers;
use super::parts::troubles::Troubles;
use super::parts::writer::{View, Writer};
use super::proofs::Issuers;
use crate::guardian::{CatchUp, Guardian, SETTLE_PATIENCE};
use crate::keys::Hints;
use crate::model::{Access, ListenTime, MasterState};
use crate::policy::liveness::Listening;
use crate::registry::DOWN;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::state_dir::IdentityFile;

pub struct Server {
    pub writer: Arc<Writer>,
    readers: Readers,
    pub roster: Arc<Roster>,
    pub hints: Arc<Hints>,
    pub master: SaltMaster,
    pub identity: IdentityFile,
    pub troubles: Troubles,
    pub progress: Progress,
    pub previews: Previews,
    pub invitations: Invitations,
    pub issuers: Issuers,
    pub sign_in_links: Passes<()>,
    /// Where the page listens, if it is on.
    web_listen: Option<SocketAddr>,
    pub dry_run: bool,
    pub takes_datagrams: AtomicBool,
    started: ListenTime,
    settings: Mutex<(Arc<Settings>, Vec<Address>)>,
    deployment: Mutex<Arc<Deployment>>,
}

impl Server {
    /// `file` is where the registry is, unless it is in PostgreSQL.
    pub fn new(
        guardian: Guardian,
        file: PathBuf,
        clock: Clock,
        identity: IdentityFile,
        own: Vec<Address>,
        web_listen: Option<SocketAddr>,
    ) -> Self {
        let cx = guardian.context();
        Self {
            readers: Readers::new(cx.readers(file)),
            roster: cx.roster.clone(),
            hints: guardian.observer().hints().clone(),
            master: SaltMaster::new(cx.salt.clone(), cx.salt_answers.clone()),
            dry_run: cx.dry_run,
            started: cx.now.listened,
            settings: Mutex::new((cx.settings.clone(), own)),
            writer: Writer::new(guardian, clock).into(),
            identity,
            takes_datagrams: AtomicBool::default(),
            troubles: Troubles::default(),
            progress: Progress::default(),
            previews: Previews::default(),
            invitations: Invitations::default(),
            issuers: Issuers::default(),
            sign_in_links: Passes::default(),
            web_listen,
            deployment: Mutex::default(),
        }
    }

    pub async fn view<T: Send + 'static>(self: Arc<Self>, view: impl View<T>) -> Result<T> {
        self.view_as(Access::MASTER, view).await
    }

    /// A view of no more than `access` reaches.
    pub async fn view_as<T: Send + 'static>(
        self: Arc<Self>,
        access: Access,
        view: impl View<T>,
    ) -> Result<T> {
        // Then it fails, or works, just as a change would.
        if self.troubles.check_in_touch().is_err() {
            return self.writer.look_as(access, view).await;
        }
        let writer = self.writer.clone();
        let mut read = pin!(async {
            let seat = self.readers.seat().await;
            let read = move || (self.readers.read(&self.writer, self.settings(), access, view), seat).0;
            spawn_blocking(read).await.map_err(|error| Kind::Failed.because("internal", error))?
        });
        // A long view is waited for, unless the writer shows that the registry's disk hangs.
        match timeout(SETTLE_PATIENCE, &mut read).await {
            Ok(answer) => answer,
            Err(_) => writer.unless_stuck(read).await,
        }
    }

    pub async fn fresh_view<T: Send + 'static>(
        self: Arc<Self>,
        access: Access,
        view: impl View<T>,
    ) -> Result<T> {
        self.catch_up().await;
        self.view_as(access, view).await
    }

    /// Has recent changes judged, so that a view shows what `salt-key` or another server has just done.
    pub async fn catch_up(&self) {
        let has_other_sources = self.settings().database.is_some() || self.master.config.order_masters;
        if !has_other_sources && self.hints.are_all_judged() {
            return;
        }
        let judging = self.writer.in_turns(CatchUp::default(), CatchUp::advance);
        // If judging fails, so does the duty that does it, and `status` must still work in order to say so.
        // But while the writer is cut off, the roster is stale, even if a reader could connect.
        if let Some(Ok((_, Err(failure)))) = self.writer.unless_hung(SETTLE_PATIENCE, judging).await
            && failure.code == DOWN
        {
            self.troubles.report::<()>(DOWN, Err(failure));
        }
    }

    /// By this server alone, for a route that takes no turn.
    pub fn listening(&self) -> Listening {
        Listening { now: self.writer.now().listened, since: self.started }
    }

    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).0.clone()
    }

    /// This server's own.
    pub fn addresses(&self) -> Vec<Address> {
        lock(&self.settings).1.clone()
    }

    /// Such as `https://salt:4509`, if the page is on.
    pub fn web_origin(&self) -> Option<String> {
        Some(self.settings().web_origin(self.web_listen?, self.addresses().first()))
    }

    pub fn set_settings(&self, settings: Arc<Settings>, addresses: Vec<Address>) {
        *lock(&self.settings) = (settings, addresses);
    }

    pub fn deployment(&self) -> Arc<Deployment> {
        lock(&self.deployment).clone()
    }

    pub fn set_deployment(&self, deployment: Deployment) {
        *lock(&self.deployment) = deployment.into();
    }

    pub fn master_state(&self) -> MasterState {
        self.master.state(self.settings().master_grace.0)
    }

    pub fn salt_commands(&self) -> Commands<'_> {
        Commands::new(
            &self.master.config,
            &self.master.last_answers(),
            self.settings().salt_bin_dir.as_deref(),
        )
    }

    /// For pings that leave the master alone for `rest` times as long as each publication took.
    pub fn pings(&self, rest: u32) -> Commands<'_> {
        self.master.count_ping();
        self.salt_commands().paced(self.roster.members().len(), rest)
    }
}
