//! Working out an id that nobody has named: from the host's name, or with a command.

use std::time::Duration;

use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::MinionId;
use saltward_salt::{IdRules, MinionConfig, PathSource};
use tokio::process::Command;

use crate::child::{self, Fault, Finished};
use crate::host_name;
use crate::state::State;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Salt loads all its grains before it calls an `id_function`.
const SALT_CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// How many characters of an output that is no id are quoted.
const MAX_QUOTED: usize = 80;

#[derive(Clone, Debug)]
pub enum IdSource {
    HostName,
    Command(String),
}

impl IdSource {
    pub fn of(from_hostname: bool, command: Option<String>) -> Option<Self> {
        command.map(Self::Command).or(from_hostname.then_some(Self::HostName))
    }

    /// It blocks, for a limited time.
    pub fn id(&self, salt: &MinionConfig, state: &State) -> Result<MinionId> {
        child::block_on(async || match self {
            Self::HostName => as_salt_would_choose(salt, state).await,
            Self::Command(line) => {
                let name = only_word(child::run(&mut child::shell(line), COMMAND_TIMEOUT).await);
                MinionId::new_id(&salt.qualified(&name.map_err(command_failed)?))
            }
        })
    }
}

async fn as_salt_would_choose(salt: &MinionConfig, state: &State) -> Result<MinionId> {
    // Salt too keeps the id that it has. So neither an upgrade nor a failure of DNS renames a machine.
    let host_name = host_name::of_kernel();
    let current = salt.current_id()?;
    let enrolled = state.enrolment().map(|(id, ..)| id.to_string());
    if let Some(id) = [&current, &enrolled].into_iter().flatten().find(|id| is_form_of(id, &host_name)) {
        return MinionId::new_id(id);
    }
    let rules = IdRules::load(&salt.config_dir)?;
    let id = match current {
        Some(id) if rules.has_function => id,
        None if rules.has_function => from_id_function(salt).await?,
        _ => salt.qualified(&rules.apply(&host_name::as_salt_finds_it().await?)),
    };
    MinionId::new_id(&id)
}

/// Whether the two are the same name, but for letter case and a domain that only one of them has.
fn is_form_of(id: &str, host_name: &str) -> bool {
    let same_labels = id.split('.').zip(host_name.split('.')).all(|(a, b)| a.eq_ignore_ascii_case(b));
    same_labels && !id.starts_with("localhost")
}

async fn from_id_function(salt: &MinionConfig) -> Result<String> {
    let failed = |Fault { kind, cause }| {
        kind.because("no-id", format_args!("Salt gets its id from id_function, and salt-call {cause}"))
            .next("Give --id with what this prints: salt-call --local config.get id")
    };
    let PathSource::Read(minion) = &salt.build.source else {
        return Err(failed(Fault { kind: Kind::Config, cause: "was not found".into() }));
    };
    let mut call = Command::new(minion.canonicalize().as_ref().unwrap_or(minion).with_file_name("salt-call"));
    call.arg("--config-dir").arg(&salt.config_dir);
    call.args(["--local", "--out=json", "config.get", "id"]);
    let printed =
        child::run(&mut call, SALT_CALL_TIMEOUT).await.and_then(Finished::output).map_err(failed)?;
    let answer: serde_json::Value = serde_json::from_str(&printed).unwrap_or_default();
    let id = answer["local"].as_str().map(str::to_owned);
    id.ok_or_else(|| failed(Fault { kind: Kind::Config, cause: "printed no id".into() }))
}

/// The one word that a program printed.
fn only_word(finished: Result<Finished, Fault>) -> Result<String, Fault> {
    let finished = finished?;
    if finished.printed.len() > child::MAX_OUTPUT_BYTES / 2 {
        return Err(Fault { kind: Kind::Config, cause: "printed far more than an id".into() });
    }
    let printed = finished.output()?;
    let word = printed.trim();
    if word.is_empty() {
        // As `curl --silent` does while the platform's service is not up.
        return Err(Fault { kind: Kind::Unreachable, cause: "printed nothing".into() });
    }
    if word.contains(char::is_whitespace) || word.contains(char::REPLACEMENT_CHARACTER) {
        let cause = format!("printed \"{}\", which is not one word", text::excerpt(word, MAX_QUOTED));
        return Err(Fault { kind: Kind::Config, cause });
    }
    Ok(word.to_owned())
}

fn command_failed(Fault { kind, cause }: Fault) -> Failure {
    kind.because("id-command-failed", format_args!("the id command {cause}"))
        .next("Try it by hand. It must print the id, and nothing else.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_kept_only_while_it_names_this_host() {
        for (id, host_name) in
            [("web9", "web9"), ("web9.corp.example", "web9"), ("app7", "App7.example.test")]
        {
            assert!(is_form_of(id, host_name), "{id} {host_name}");
        }
        for (id, host_name) in
            [("web9", "web90"), ("web9.a.test", "web9.b.test"), ("localhost.a", "localhost")]
        {
            assert!(!is_form_of(id, host_name), "{id} {host_name}");
        }
    }
}
