//! Running one command, and printing its result.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use saltward_base::span::Span;
use saltward_base::{Kind, Result, cli, text};
use saltward_proto::inventory;
use saltward_proto::{MinionId, Token};
use serde::Serialize;
use serde_json::json;

use crate::args::{Cli, Command, Enroll};
use crate::enrol::{self, EnrolRequest, Purpose, Report, USUAL_WAIT};
use crate::gate::{self, GateResult};
use crate::id_source::IdSource;
use crate::machine::Machine;
use crate::settings::Settings;
use crate::status::{self, Status};
use crate::{identity, leave, restart, run, seal, shutdown, tokens, tpm};

const NOT_ACCEPTED: &str = "the master does not accept that key";

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match &cli.command {
        Command::Run(log) => log.start(),
        _ => cli::start_plain_log(),
    }
    cli::finish(cli::block_on(tokio::runtime::Builder::new_current_thread(), cli.run()), cli.json)
}

/// The command line, for making manual pages and completions.
pub fn command() -> clap::Command {
    Cli::command()
}

impl Cli {
    async fn run(&self) -> Result<ExitCode> {
        match &self.command {
            Command::Enroll(options) if options.if_needed => return self.gate(options),
            Command::Enroll(options) => return self.enroll(options).await,
            Command::Run(_) => return run::run(self.machine()?).await,
            Command::Status => return Ok(self.print_status(&status::status(&self.machine()?).await?)),
            Command::Rotate { wait, force } => {
                let machine = self.machine()?;
                let request =
                    EnrolRequest { purpose: Purpose::Rotate, is_forced: *force, ..EnrolRequest::default() };
                let report = enrol_with_retries(&machine, &request, *wait).await?;
                restart::if_owed(&machine).await?;
                return Ok(self.print_report(&report));
            }
            Command::Verify { wait } => {
                let id = status::verify(&self.machine()?, wait.0).await?;
                self.print(
                    &json!({ "id": id, "signed_in": true }),
                    format_args!("{id} is signed in, and answers the master"),
                );
            }
            Command::Leave { wait } => {
                let (id, retired) = leave::leave(&self.machine()?, wait.0).await?;
                self.print_retired(&id, retired, NOT_ACCEPTED);
            }
            Command::AnnounceShutdown => {
                let (id, noted) = shutdown::announce(&self.machine()?).await?;
                let word =
                    if noted { "noted" } else { "not noted, since another machine may be using its key" };
                self.print(
                    &json!({ "id": id, "noted": noted }),
                    format_args!("{id}: its shutdown is {word}"),
                );
            }
            Command::TpmId { tpm } => {
                let path = tpm.clone().or(self.machine()?.settings.tpm).unwrap_or(tpm::USUAL_DEVICE.into());
                tpm::id(&path).await.map(|id| self.print(&json!({ "tpm": id }), id))?;
            }
            Command::Seal => {
                let removed: Vec<_> = seal::seal(&self.machine()?)
                    .await?
                    .iter()
                    .map(|path| path.display().to_string())
                    .collect();
                let lines: String = removed.iter().map(|path| format!("removed {path}\n")).collect();
                self.print(
                    &json!({ "removed": removed }),
                    lines + "sealed: make the image before salt-minion starts again",
                );
            }
            Command::Grant { id, ttl, script, provisioner } => {
                let reply = provisioner.grant(MinionId::new_id(id)?, *ttl, script).await?;
                self.print(&reply, reply.script.as_ref().unwrap_or(&reply.granted.token).expose().trim_end());
            }
            Command::Admit { id, public_key, provisioner } => {
                let it = provisioner.admit(MinionId::new_id(id)?, public_key).await?;
                it.warnings.iter().for_each(cli::warn);
                let outcome = text::name_of(&it.outcome);
                self.print(
                    &it,
                    format_args!("{}: {outcome}, key {}, grant {}", it.id, it.fingerprint, it.token_id),
                );
            }
            Command::Retire { id, fingerprint, grant, provisioner } => {
                let id: MinionId = id.parse()?;
                let retired = provisioner.retire(id.clone(), fingerprint.as_ref(), grant.clone()).await?;
                let none = if grant.is_some() {
                    "the master accepts no key of that grant, which is now void"
                } else {
                    NOT_ACCEPTED
                };
                self.print_retired(&id, retired, none);
            }
            Command::Inventory { name, file, provisioner } => {
                let report = inventory::Report::from_named_file(name.clone(), file)?;
                provisioner.report(&report).await.map(|reply| self.print(&reply, &reply))?;
            }
            Command::CheckConfig => {
                self.machine().map(|_| self.print(&json!({ "ok": true }), "the settings are valid"))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn machine(&self) -> Result<Machine> {
        Settings::load(self.config.as_deref()).map(|settings| self.machine_with(settings))
    }

    fn machine_with(&self, settings: Settings) -> Machine {
        Machine { state_dir: self.state_dir.clone(), salt_config_dir: self.salt_config_dir.clone(), settings }
    }

    async fn enroll(&self, options: &Enroll) -> Result<ExitCode> {
        let mut machine = self.machine()?;
        machine.settings.id_flag = options.id_source();
        let request = EnrolRequest {
            id: options.id()?,
            token: options.token()?,
            proof: options.proof.source(),
            ..EnrolRequest::default()
        };
        let report = enrol_with_retries(&machine, &request, options.wait).await?;
        if report.outcome.is_enrolled() {
            restart::if_owed(&machine).await.unwrap_or_else(cli::warn);
        }
        Ok(self.print_report(&report))
    }

    fn gate(&self, options: &Enroll) -> Result<ExitCode> {
        let default_machine = self.machine_with(Settings::default());
        let (machine, config, options) = (default_machine.clone(), self.config.clone(), options.clone());
        Ok(match gate::run(&default_machine, move || options.gate_input(machine, config.as_deref()))? {
            GateResult::Enrolled(report) => self.print_report(&report),
            GateResult::Unchanged(minion) => {
                let id = minion.id.as_ref().map_or_else(|| "the minion".into(), ToString::to_string);
                let key = minion.fingerprint.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
                self.print(&minion, format_args!("{id}: unchanged{key}"));
                ExitCode::SUCCESS
            }
        })
    }

    fn print(&self, value: &impl Serialize, sentence: impl Display) {
        if self.json { cli::print_json(value) } else { cli::print(sentence) }
    }

    fn print_report(&self, report: &Report) -> ExitCode {
        if self.json || report.outcome.is_enrolled() {
            self.print(
                report,
                format_args!("{}: {}, key {}", report.id, text::name_of(&report.outcome), report.fingerprint),
            );
        }
        report.obstacle.as_ref().map_or(ExitCode::SUCCESS, cli::report)
    }

    fn print_retired(&self, id: &MinionId, retired: bool, why_none: &str) {
        let word = if retired { "retired".into() } else { format!("nothing to retire: {why_none}") };
        self.print(&json!({ "id": id, "retired": retired }), format_args!("{id}: {word}"));
    }

    fn print_status(&self, status: &Status) -> ExitCode {
        let servers: Vec<_> = status.servers.iter().map(ToString::to_string).collect();
        let or_none =
            |value: Option<String>| value.filter(|value| !value.is_empty()).unwrap_or_else(|| "none".into());
        let mut lines = format!(
            "id        {}\nenrolled  {}\nkey       {}\nservers   {}",
            or_none(status.id.as_ref().map(ToString::to_string)),
            if status.enrolled { "yes" } else { "no" },
            or_none(status.fingerprint.as_ref().map(ToString::to_string)),
            or_none(Some(servers.join(", "))),
        );
        for problem in &status.problems {
            lines += &format!(
                "\n\n{}: {}\n  {}",
                problem.code,
                text::printable(&problem.message),
                text::printable(&problem.fix)
            );
        }
        self.print(status, lines);
        match status.problems.as_slice() {
            [only] if only.kind == Kind::Unreachable => only.kind.exit_code().into(),
            problems => cli::verdict(problems.is_empty()),
        }
    }
}

async fn enrol_with_retries(machine: &Machine, request: &EnrolRequest, wait: Option<Span>) -> Result<Report> {
    enrol::with_retries(machine, request, wait.map_or(USUAL_WAIT, |wait| wait.0), wait.is_some()).await
}

impl Enroll {
    fn id(&self) -> Result<Option<MinionId>> {
        self.id.as_deref().map(MinionId::new_id).transpose()
    }

    fn id_source(&self) -> Option<IdSource> {
        IdSource::of(self.id_from_hostname, self.id_command.clone())
    }

    fn token(&self) -> Result<Option<Token>> {
        match &self.token_file {
            Some(path) => Token::from_named_file(path).map(Some),
            None => tokens::from_environment(),
        }
    }

    /// Continues after each error, because the gate must always decide whether the minion may start.
    fn gate_input(&self, mut machine: Machine, config: Option<&Path>) -> gate::Input {
        let settings = Settings::load(config).map(|settings| machine.settings = settings);
        machine.settings.id_flag = self.id_source();
        let state = machine.state().unwrap_or_default();
        let is_enrolled = state.enrolment().is_some();
        // An enrolled machine looks its id up only if it was renamed or copied, or a failure of DNS could rename
        // it. Its minion starts even if that is slow. A new machine does so while it enrols, once it is held back.
        let id = match &machine.settings.id_flag {
            Some(_) if is_enrolled && identity::has_same_marks(&state) => Ok(None),
            Some(source) if is_enrolled => machine.salt().and_then(|salt| source.id(&salt, &state)).map(Some),
            _ => self.id(),
        };
        // A token is often deleted once it has been used.
        let token = self.token().or_else(|failure| if is_enrolled { Ok(None) } else { Err(failure) });
        let request = EnrolRequest {
            id: id.clone().unwrap_or_default(),
            token: token.clone().unwrap_or_default(),
            proof: self.proof.source(),
            ..EnrolRequest::default()
        };
        gate::Input {
            machine,
            request,
            wait: self.wait.map(|wait| wait.0),
            fault: settings.and(id).and(token).err(),
        }
    }
}
