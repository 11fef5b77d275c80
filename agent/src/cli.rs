//! Running one command, and printing its result.

use std::fmt::Display;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use saltward_base::{Kind, Result, cli, text};
use saltward_proto::messages::{Grant, Request, Retire};
use saltward_proto::{MinionId, Secret, TokenKind};
use serde::Serialize;
use serde_json::json;

use crate::args::{Cli, Command, Enroll, Provisioner};
use crate::client::Client;
use crate::enrol::{self, Purpose, Report, Wish};
use crate::machine::Machine;
use crate::patience::Patience;
use crate::settings::Settings;
use crate::status::{self, Status};
use crate::{depart, naming, restart, run, tokens};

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
            Command::Enroll(options) => return self.enroll(options).await,
            Command::Run(_) => return run::run(self.machine()?).await,
            Command::Status => return Ok(self.print_status(&status::status(&self.machine()?).await?)),
            Command::Rotate { wait } => {
                let (machine, wish) = (self.machine()?, Wish { purpose: Purpose::Rotate, ..Wish::default() });
                let report = enrol::patiently(&machine, &wish, wait.map(|wait| wait.0)).await?;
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
                let (id, retired) = depart::leave(&self.machine()?, wait.0).await?;
                self.print_retired(&id, retired);
            }
            Command::Seal => {
                let removed: Vec<_> = depart::seal(&self.machine()?)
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
            Command::Grant { id, ttl, provisioner } => {
                let id = MinionId::new_id(id)?;
                let granted = provisioner.ask(|credential| Grant { credential, id, ttl: *ttl }).await?;
                self.print(&granted, granted.token.expose());
            }
            Command::Retire { id, fingerprint, provisioner } => {
                let id: MinionId = id.parse()?;
                let request =
                    |credential| Retire { credential, id: id.clone(), fingerprint: fingerprint.to_string() };
                self.print_retired(&id, provisioner.ask(request).await?.retired);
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
        let result = self.try_to_enroll(options).await;
        // A fault of saltward's own, such as a slip in agent.toml, must not keep an enrolled minion down.
        if let Err(failure) = &result
            && options.if_needed
            && matches!(failure.code.as_str(), "bad-config" | "read-only" | "disk-full" | "no-token")
            && options.id.is_none()
            && !options.id_from_hostname
            && let Some(report) = status::as_last_enrolled(&self.machine_with(Settings::default()))
        {
            cli::warn(failure);
            return Ok(self.print_report(&report));
        }
        result.map(|report| self.print_report(&report))
    }

    async fn try_to_enroll(&self, options: &Enroll) -> Result<Report> {
        let machine = self.machine()?;
        let id = match &options.id {
            Some(id) => Some(MinionId::new_id(id)?),
            None => options.id_from_hostname.then(|| naming::from_host_name(&machine.salt()?)).transpose()?,
        };
        let token = match &options.token_file {
            Some(path) => tokens::from_named_file(path).map(Some),
            None => tokens::from_environment(),
        };
        let token = match token {
            // A token is often deleted once it has been used.
            Err(_)
                if options.if_needed && machine.state().is_ok_and(|state| state.membership().is_some()) =>
            {
                None
            }
            token => token?,
        };
        let wish =
            Wish { id, token, purpose: if options.if_needed { Purpose::Gate } else { Purpose::Enrol } };
        let report = enrol::patiently(&machine, &wish, options.wait.map(|wait| wait.0)).await?;
        if !options.if_needed && report.obstacle.is_none() {
            restart::if_owed(&machine).await.unwrap_or_else(cli::warn);
        }
        Ok(report)
    }

    fn print(&self, value: &impl Serialize, sentence: impl Display) {
        if self.json { cli::print_json(value) } else { cli::print(sentence) }
    }

    fn print_report(&self, report: &Report) -> ExitCode {
        if self.json || report.obstacle.is_none() {
            self.print(
                report,
                format_args!("{}: {}, key {}", report.id, text::name_of(&report.outcome), report.fingerprint),
            );
        }
        report.obstacle.as_ref().map_or(ExitCode::SUCCESS, cli::report)
    }

    fn print_retired(&self, id: &MinionId, retired: bool) {
        let word = if retired { "retired" } else { "nothing to retire: the master does not accept that key" };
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

impl Provisioner {
    async fn ask<R: Request>(&self, request: impl FnOnce(Secret) -> R) -> Result<R::Reply> {
        let credential = tokens::from_named_file(&self.credential_file)?;
        let secret =
            credential.secret.filter(|_| credential.kind == TokenKind::Provisioner).ok_or_else(|| {
                Kind::Config
                    .because("bad-token", "that token is not a provisioner credential")
                    .next("Make one on the master: saltward token create --match GLOB --provisioner")
            })?;
        let (client, request) = (Client::new(&credential.contact, None)?, request(secret));
        Patience::new(self.wait.0).insist(async || client.ask(&request).await).await
    }
}
