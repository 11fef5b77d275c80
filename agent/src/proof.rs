//! Getting a platform's signed statement of which machine or job this is. The agent knows no platform itself.

use std::path::PathBuf;
use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::{Secret, proof};
use serde::{Deserialize, Serialize};

use crate::child::{self, Fault};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProofSource {
    Command(String),
    File(PathBuf),
}

impl ProofSource {
    pub fn of(command: Option<String>, file: Option<PathBuf>) -> Option<Self> {
        // The running agent may read the file again, from another folder.
        command.map(Self::Command).or(file.map(|file| Self::File(std::path::absolute(&file).unwrap_or(file))))
    }

    pub async fn fetch(&self, audience: &str) -> Result<Secret> {
        match self {
            Self::Command(line) => {
                proof::parse(&run(line, audience).await.map_err(failed)?, "the proof command")
            }
            Self::File(path) => {
                let text = text::read(path).map_err(|it| it.of_kind(Kind::Config))?;
                let missing = || text::no_such_file(Kind::Config, "bad-proof", path);
                proof::parse(&text.ok_or_else(missing)?, &path.to_string_lossy())
            }
        }
    }
}

async fn run(line: &str, audience: &str) -> Result<String, Fault> {
    let finished = child::run(child::shell(line).env("SALTWARD_AUDIENCE", audience), TIMEOUT).await?;
    // One that prints too much dies of the closed pipe, and what it printed says why.
    if finished.printed.len() > proof::MOST_PROOF_BYTES { Ok(finished.printed) } else { finished.output() }
}

fn failed(Fault { kind, cause }: Fault) -> Failure {
    kind.because("proof-failed", format_args!("the proof command {cause}"))
        .next("Try it by hand, with SALTWARD_AUDIENCE=test in its environment.")
}
