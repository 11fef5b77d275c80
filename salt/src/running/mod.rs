//! What a running master says of itself.
//!
//! Salt's files show what a master would do if it were started now, by a Salt that was built as we expect. Only
//! the process knows what it does.

mod key;
mod options;
mod release;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

pub use release::Release;
use saltward_base::{Errands, Failure, Kind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::timeout;

use crate::bus::Subscriber;
use crate::{MasterConfig, PlainKey};

static FILES: LazyLock<Errands> =
    LazyLock::new(|| Errands::new("the master's files", Duration::from_secs(10)));

/// One master's answers. The default stands for a master that has never been asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunningMaster {
    /// Which master this is about.
    pub config_dir: PathBuf,
    /// Which of its starts, where that can be told.
    process: Option<String>,
    /// Its values of the options that saltward reads. Null for one that it does not have.
    pub(crate) options: Map<String, Value>,
    /// The id that a request for an AES rotation must name.
    pub id: Option<String>,
    pub release: Option<Release>,
    pub python: Option<PathBuf>,
    /// The public key with whose private half it signs.
    #[serde(with = "key::as_text")]
    pub key: Option<PlainKey>,
}

impl RunningMaster {
    pub fn has_answered(&self) -> bool {
        !self.options.is_empty()
    }

    /// Where Salt 3008 really keeps its key, with `master.pub` as a link to it.
    pub(crate) fn key_file_name(&self) -> Option<String> {
        let id = self.id.as_ref()?;
        (self.release?.series >= 3008).then(|| format!("{}.pub", id.strip_suffix("_master").unwrap_or(id)))
    }

    /// Fails if the master's key is not the one that an operator would take for it.
    pub fn check_key_file(&self, config: &MasterConfig) -> Result<()> {
        let (cause, next) = match (&self.key, config.public_key()?) {
            (None, _) if self.has_answered() => (
                format!(
                    "the master has not signed with the key of any .pub file in {}",
                    config.key_dir.display()
                ),
                "Until it does, no agent is given its key, and nothing is retired for silence. Put the pair right, and restart salt-master.",
            ),
            (Some(used), Some(file)) if used.id() != file.id() => (
                format!("{} is not the key that the master signs with", config.public_key_file.display()),
                "Put the old file back, or see \"Changing the master's key\" in the manual. \
                 Before 3008, Salt shows minions that file, so none can sign in until then.",
            ),
            _ => return Ok(()),
        };
        Err(Kind::Config.because("master-key", cause).next(next))
    }
}

/// A master whose event bus is there, and which has not been asked anything yet.
pub struct FoundMaster {
    config_dir: PathBuf,
    /// The configs by which it may be reached, the likeliest first.
    configs: Vec<MasterConfig>,
    process: Option<String>,
    /// Where Salt's files say that it keeps its keys. `None` if they do not say.
    pub configured_key_dir: Option<PathBuf>,
}

impl FoundMaster {
    /// Looks where Salt's files say now, and where `last_known` does, since they may have been edited since its start.
    pub async fn find(config_dir: &Path, last_known: &MasterConfig) -> Option<Self> {
        let folder = config_dir.to_owned();
        let configured = FILES.run(move || MasterConfig::load(&folder)).await.ok();
        let mut found = Self {
            config_dir: config_dir.to_owned(),
            configs: Vec::new(),
            process: None,
            configured_key_dir: configured.as_ref().map(|config| config.key_dir.clone()),
        };
        let mut candidates: Vec<_> = configured.into_iter().chain([last_known.clone()]).collect();
        candidates.dedup();
        for config in candidates {
            if let Ok(bus) = Subscriber::connect(&config.event_source).await {
                found.process = found.process.or(bus.master_process());
                found.configs.push(config);
            }
        }
        (!found.configs.is_empty()).then_some(found)
    }

    /// Whether this very process gave `answers`, so that asking again would tell nothing new.
    pub fn gave(&self, answers: &RunningMaster) -> bool {
        self.process.is_some() && self.process == answers.process && answers.key.is_some()
    }

    /// Asks it. `last` is what it said before, whose key may since have gone from the files.
    pub async fn ask(&self, last: &RunningMaster, wait: Duration) -> Result<RunningMaster> {
        let mut first_failure = None;
        for config in &self.configs {
            let answers = timeout(wait, self.ask_by(config, last)).await;
            match answers.unwrap_or_else(|_| Err(cannot_ask(format_args!("it gave no answer in {wait:?}")))) {
                Ok(answers) => return Ok(answers),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        Err(first_failure.unwrap_or_else(|| cannot_ask("it is not running")))
    }

    async fn ask_by(&self, config: &MasterConfig, last: &RunningMaster) -> Result<RunningMaster> {
        let answer = options::ask(config).await?;
        let key = key::identify(config, &answer, last.key.clone()).await?;
        Ok(RunningMaster {
            config_dir: self.config_dir.clone(),
            process: self.process.clone(),
            id: answer.id,
            release: answer.release.and_then(|release| release.parse().ok()),
            python: answer.python,
            key,
            options: answer.options,
        })
    }
}

fn cannot_ask(cause: impl Display) -> Failure {
    Kind::Unreachable
        .because(
            "master-unknown",
            format_args!("the running master has not said where its keys are: {cause}"),
        )
        .next("Read the master's log, and restart salt-master. saltward asks again by itself.")
}
