//! The parts that the server's routes and tasks share. Each keeps its own state.

use std::sync::{Arc, Mutex};

use saltward_base::lock;
use saltward_proto::Address;
use saltward_salt::Commands;

use super::parts::clock::Clock;
use super::parts::deployment::Deployment;
use super::parts::master::SaltMaster;
use super::parts::progress::Progress;
use super::parts::troubles::Troubles;
use super::parts::writer::Writer;
use crate::guardian::Guardian;
use crate::keys::Hints;
use crate::model::MasterState;
use crate::roster::Roster;
use crate::settings::Settings;
use crate::state_dir::IdentityFile;

pub struct Server {
    pub writer: Arc<Writer>,
    pub roster: Arc<Roster>,
    pub hints: Arc<Hints>,
    pub master: SaltMaster,
    pub identity: IdentityFile,
    pub troubles: Troubles,
    pub progress: Progress,
    pub dry_run: bool,
    settings: Mutex<(Arc<Settings>, Vec<Address>)>,
    deployment: Mutex<Arc<Deployment>>,
}

impl Server {
    pub fn new(guardian: Guardian, clock: Clock, identity: IdentityFile, addresses: Vec<Address>) -> Self {
        Self {
            roster: guardian.roster().clone(),
            hints: guardian.hints().clone(),
            master: SaltMaster::new(guardian.salt.clone()),
            dry_run: guardian.dry_run,
            settings: Mutex::new((guardian.settings.clone(), addresses)),
            writer: Writer::new(guardian, clock).into(),
            identity,
            troubles: Troubles::default(),
            progress: Progress::default(),
            deployment: Mutex::default(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        lock(&self.settings).0.clone()
    }

    /// This server's own.
    pub fn addresses(&self) -> Vec<Address> {
        lock(&self.settings).1.clone()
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
        Commands::new(&self.master.config, self.settings().salt_bin_dir.as_deref())
    }

    /// For pings that leave the master alone for `rest` times as long as each publication took.
    pub fn pings(&self, rest: u32) -> Commands<'_> {
        self.master.count_ping();
        self.salt_commands().paced(self.roster.members().len(), rest)
    }
}
