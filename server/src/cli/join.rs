//! `saltward join test`. It reads the settings file itself, so a rule can be tried before the server has it.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use saltward_base::text::{self, printable};
use saltward_base::{Kind, Result};
use saltward_proto::{MinionId, PoolName, proof};
use serde::Serialize;

use super::render::{BAD, GOOD, Render};
use super::session::Session;
use crate::daemon::proofs::{Issuers, Trial, try_rules};
use crate::model::JoinRole;
use crate::policy::proofs::Ask;

#[derive(Clone, Debug, Subcommand)]
pub enum JoinCommand {
    /// Try a proof against the join rules in the settings file; needs no server
    Test {
        /// The file that holds the JWT, or - for stdin
        #[arg(default_value = "-")]
        file: PathBuf,
        /// The id that it would be sent for
        #[arg(long)]
        id: Option<MinionId>,
    },
}

#[derive(Serialize)]
struct Tried {
    accepted: bool,
    /// Why no rule was tried.
    fault: Option<String>,
    rules: Vec<RuleResult>,
}

#[derive(Serialize)]
struct RuleResult {
    rule: String,
    role: JoinRole,
    pool: PoolName,
    id: Option<MinionId>,
    machine: Option<String>,
    fault: Option<String>,
    #[serde(skip)]
    has_fixed_audience: bool,
}

pub async fn run(session: &Session, JoinCommand::Test { file, id }: JoinCommand) -> Result<ExitCode> {
    let settings = session.settings()?;
    let missing = || text::no_such_file(Kind::Config, "bad-proof", &file);
    let jwt = proof::parse(&text::read_named(&file)?.ok_or_else(missing)?, &text::source_named(&file))?;
    let ask = Ask { id: id.as_ref(), audiences: None };
    let trials = try_rules(&Issuers::default(), settings.join.iter(), &jwt, ask).await;
    let fault = trials.as_ref().err().map(|fault| fault.detail.clone());
    let rules: Vec<RuleResult> = trials.unwrap_or_default().into_iter().map(Into::into).collect();
    let accepted = rules.iter().any(|rule| rule.fault.is_none());
    session.print(&Tried { accepted, fault, rules });
    Ok(if accepted { ExitCode::SUCCESS } else { Kind::Refused.exit_code().into() })
}

impl From<Trial> for RuleResult {
    fn from(Trial { name, rule, result }: Trial) -> Self {
        let fault = result.as_ref().err().map(|fault| fault.detail.clone());
        let (id, machine) = result.ok().flatten().map(|named| (named.id, named.machine)).unzip();
        let (role, has_fixed_audience) = (rule.role(), rule.audience.is_some());
        Self { rule: name, role, pool: rule.pool, id, machine, fault, has_fixed_audience }
    }
}

impl Render for Tried {
    fn render(&self) -> String {
        let line = |RuleResult { rule, pool, id, machine, fault, has_fixed_audience, .. }: &RuleResult| {
            let unchecked = if *has_fixed_audience {
                ""
            } else {
                "\n  Its audience is not checked here. The rule fixes none, so it must be the agent's SALTWARD_AUDIENCE."
            };
            match (fault, id.as_ref().zip(machine.as_ref())) {
                (Some(fault), _) => format!("{rule}: {BAD}refused{BAD:#}: {}\n", printable(fault)),
                (None, Some((id, machine))) => {
                    format!(
                        "{rule}: {GOOD}accepted{GOOD:#} as {id}, machine {machine}, in pool {pool}{unchecked}\n"
                    )
                }
                (None, None) => {
                    format!("{rule}: {GOOD}accepted{GOOD:#} as a provisioner in pool {pool}{unchecked}\n")
                }
            }
        };
        let whole = self.fault.iter().map(|fault| format!("{BAD}refused{BAD:#}: {}\n", printable(fault)));
        whole.chain(self.rules.iter().map(line)).collect()
    }
}
