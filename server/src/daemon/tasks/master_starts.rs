//! Asking the Salt master at each of its starts, and following what it says.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use saltward_base::{Errands, Failure, Kind, Result};
use saltward_salt::{FoundMaster, MasterConfig, RunningMaster};
use tokio::time::sleep;

use crate::daemon::parts::master::{BACKOFF, FILE_PATIENCE};
use crate::daemon::server::Server;
use crate::state_dir::last_master;

const PROBLEM: &str = "master-unknown";

/// How long a command or a starting server waits for the answer, before it goes by what it knew.
const FIRST_WAIT: Duration = Duration::from_secs(30);

/// A master's workers can need a minute after its start, and the answer includes loading its grains.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// How often a master that is down is looked for. Its files may have moved its bus, so the listener would miss it.
const POLL: Duration = Duration::from_secs(1);

pub struct Asked {
    /// What the master says now if it runs and answers, and otherwise what it said last.
    pub answers: RunningMaster,
    /// Why a master that runs has not answered.
    pub failure: Option<Failure>,
}

pub async fn ask_once(salt_dir: &Path, state_dir: &Path) -> Result<Asked> {
    let last = last_master::load(state_dir, salt_dir);
    // What it said may be what saltward cannot work with, and may have been put right since.
    let known = MasterConfig::load_as_running(salt_dir, &last).or_else(|_| MasterConfig::load(salt_dir))?;
    let Some(master) = FoundMaster::find(salt_dir, &known).await.filter(|master| !master.gave(&last)) else {
        return Ok(Asked { answers: last, failure: None });
    };
    Ok(match master.ask(&last, FIRST_WAIT).await {
        Ok(answers) => Asked { answers, failure: None },
        Err(failure) => Asked { answers: last, failure: Some(failure) },
    })
}

pub fn check_folders(salt: &MasterConfig, dry_run: bool) -> Result<()> {
    if dry_run { salt.check_key_dir() } else { salt.check_usable() }
}

/// Takes a first look at the master, so that nothing is written to a store that is in doubt. Returns the work of
/// following it from then on, which ends when the server must start again with another config.
pub async fn follow(server: Arc<Server>, state_dir: PathBuf) -> impl Future<Output = ()> {
    let follower = Follower { server, state_dir, files: Errands::new("the master's files", FILE_PATIENCE) };
    let first = follower.look().await;
    follower.keep_up(first)
}

struct Follower {
    server: Arc<Server>,
    state_dir: PathBuf,
    files: Errands,
}

enum Sighting {
    Down,
    /// The process that gave the last answers.
    Known,
    Unasked(FoundMaster),
}

enum Outcome {
    SameConfig,
    OtherConfig,
    /// `status` names the cause.
    Failed,
}

impl Follower {
    async fn keep_up(self, mut sighting: Sighting) {
        let master = &self.server.master;
        let mut backoff = BACKOFF;
        let mut connection = master.connection();
        loop {
            let pause = match sighting {
                Sighting::Down => POLL,
                Sighting::Known => Duration::MAX,
                Sighting::Unasked(found) => {
                    let has_stopped = async {
                        if connection.is_none() {
                            // The listener may only just be connecting to this same master.
                            master.change_from(None).await;
                            connection = master.connection();
                        }
                        master.change_from(connection).await;
                    };
                    tokio::select! {
                        outcome = self.ask(&found) => match outcome {
                            Outcome::OtherConfig => return,
                            Outcome::SameConfig if master.key().is_some() => Duration::MAX,
                            Outcome::SameConfig | Outcome::Failed => backoff.next_pause(),
                        },
                        () = has_stopped => Duration::ZERO,
                    }
                }
            };
            tokio::select! {
                () = sleep(pause) => {}
                () = master.change_from(connection) => backoff.reset(),
            }
            connection = master.connection();
            sighting = self.look().await;
        }
    }

    async fn look(&self) -> Sighting {
        let master = &self.server.master;
        let Some(found) = FoundMaster::find(&master.config.config_dir, &master.config).await else {
            return Sighting::Down;
        };
        if master.current_answers().is_some_and(|answers| found.gave(&answers)) {
            return Sighting::Known;
        }
        master.note_unasked_start();
        // A doubt that stands has a cause of its own, which says more.
        if self.may_have_moved(&found) && !self.server.writer.is_store_in_doubt() {
            let folder = master.config.key_dir.display();
            let cause = format!("the master has started, and may no longer keep its keys in {folder}");
            let next = "saltward is asking it. Try again in a moment.";
            self.refuse_changes(Kind::Unreachable.because(PROBLEM, cause).next(next));
        }
        Sighting::Unasked(found)
    }

    /// Where the files still name the store in use, a master that is slow to answer holds up no rebuild.
    fn may_have_moved(&self, found: &FoundMaster) -> bool {
        found.configured_key_dir.as_ref() != Some(&self.server.master.config.key_dir)
    }

    async fn ask(&self, found: &FoundMaster) -> Outcome {
        let master = &self.server.master;
        let answers = match found.ask(&master.last_answers(), ANSWER_TIMEOUT).await {
            Ok(answers) => Arc::new(answers),
            Err(failure) if self.may_have_moved(found) || self.server.writer.is_store_in_doubt() => {
                self.refuse_changes(failure);
                return Outcome::Failed;
            }
            Err(failure) => {
                self.server.troubles.report::<()>(PROBLEM, Err(failure));
                return Outcome::Failed;
            }
        };
        match self.adopt(answers.clone()).await {
            Ok(Outcome::SameConfig) => {
                master.set_answers(answers);
                self.server.writer.doubt_store(None);
                self.server.troubles.report(PROBLEM, Ok(()));
                Outcome::SameConfig
            }
            Ok(outcome) => outcome,
            Err(failure) => {
                let message = format!("saltward cannot follow the master's settings: {}", failure.message);
                self.refuse_changes(Failure { message, code: PROBLEM.into(), ..failure });
                Outcome::Failed
            }
        }
    }

    /// Saves the answers for the next start, and checks that the server could start with them.
    async fn adopt(&self, answers: Arc<RunningMaster>) -> Result<Outcome> {
        let in_use = self.server.master.config.clone();
        let state_dir = self.state_dir.clone();
        let dry_run = self.server.dry_run;
        let compare = move || {
            let saved = last_master::save(&state_dir, &answers);
            let config = MasterConfig::load_as_running(&in_use.config_dir, &answers)?;
            if *in_use == config {
                saved.unwrap_or_else(|failure| tracing::warn!("{failure}"));
                return Ok(Outcome::SameConfig);
            }
            saved?;
            check_folders(&config, dry_run)?;
            tracing::info!("the master's settings have changed, so saltward starts again with them");
            Ok(Outcome::OtherConfig)
        };
        self.files.run(compare).await
    }

    /// Only an answer ends the doubt.
    fn refuse_changes(&self, mut failure: Failure) {
        failure.message += ", so no key is changed";
        self.server.writer.doubt_store(Some(failure.clone()));
        self.server.troubles.report::<()>(PROBLEM, Err(failure));
    }
}
