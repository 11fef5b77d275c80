//! The command line: parse it, ask the server, print the reply.

mod args;
mod client;
mod consul;
mod identity;
mod masters;
mod render;
mod ssh;
mod table;
mod token;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use args::{Cli, Command, PoolCommand};
use clap::{CommandFactory, Parser};
use client::Client;
use masters::MasterCommand;
use render::Render;
use saltward_base::durable::NewFile;
use saltward_base::{Kind, Result, cli};
use saltward_proto::MinionId;
use saltward_salt::MasterConfig;
use serde::Serialize;
use tokio::runtime::Builder;

use crate::admin::{Changes, GetStatus, ListMasters, ListPools, Order, ReadLog, RestoreSince, Show, Target};
use crate::settings::Settings;
use crate::{daemon, doctor};

/// How often `log --follow` looks for more.
const FOLLOW: Duration = Duration::from_millis(250);

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runtime = if matches!(cli.command, Command::Serve(_)) {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    cli::finish(cli::block_on(runtime, cli.run()), cli.json)
}

/// The command line, for making manual pages and completions.
pub fn command() -> clap::Command {
    Cli::command()
}

impl Cli {
    async fn run(&self) -> Result<ExitCode> {
        let server = Client::new(&self.state_dir);
        let order =
            async |order: Order| server.ask_with_progress(&order).await.map(|changes| self.report(&changes));
        match self.command.clone() {
            Command::Serve(options) => {
                daemon::serve(options, &self.state_dir, &self.salt_config_dir, self.config.clone()).await?
            }
            Command::Token(command) => self.token(&server, command).await?,
            Command::Ssh(command) => self.ssh(&server, command).await?,
            Command::List(filter) if self.json => cli::print_raw(&server.ask_raw(&filter).await?),
            Command::List(filter) => self.print(&server.ask(&filter).await?),
            Command::Show { id } => self.print(&server.ask(&Show { id }).await?),
            Command::Approve { id: Some(id), fingerprint, .. } => {
                return order(Order::Approve(Target { id, fingerprint })).await;
            }
            Command::Approve { glob, missing: true, .. } => {
                return order(Order::ApproveMissing(args::required(glob)?)).await;
            }
            Command::Approve { glob, .. } => {
                return order(Order::ApproveMatching(args::required(glob)?)).await;
            }
            Command::Decline(target) => return order(Order::Decline(target)).await,
            Command::Retire(target) => return order(Order::Retire(target)).await,
            Command::Ban(target) => return order(Order::Ban(target)).await,
            Command::Unban(target) => return order(Order::Unban(target)).await,
            Command::Restore { id: Some(id), fingerprint, replace, .. } => {
                return order(Order::Restore { target: Target { id, fingerprint }, replace }).await;
            }
            Command::Restore { since, glob, only, include_deleted, .. } => {
                let since = args::required(since)?;
                return order(Order::RestoreSince(RestoreSince { since, glob, only, include_deleted })).await;
            }
            Command::Prune(prune) => return Ok(self.report(&server.ask_with_progress(&prune).await?)),
            Command::Protect(ids) => {
                return order(Order::Protect { selection: ids.selection()?, protected: true }).await;
            }
            Command::Unprotect(ids) => {
                return order(Order::Protect { selection: ids.selection()?, protected: false }).await;
            }
            Command::Pool(PoolCommand::List) => self.print(&server.ask(&ListPools {}).await?),
            Command::Pool(PoolCommand::Set { pool, ids }) => {
                return order(Order::Move { selection: ids.selection()?, pool }).await;
            }
            Command::Master(MasterCommand::List) => self.print(&server.ask(&ListMasters {}).await?),
            Command::Master(MasterCommand::Forget { name }) => return order(Order::ForgetMaster(name)).await,
            Command::Migrate { to } => self.migrate(to).await?,
            Command::Identity(command) => self.identity(&server, command).await?,
            Command::Pause => return order(Order::Pause).await,
            Command::Resume => return order(Order::Resume).await,
            Command::Log { id, follow } => self.log(&server, id, follow).await?,
            Command::Backup { file } => self.back_up(&server, &file).await?,
            Command::CheckConfig => Settings::load(self.config.as_deref())
                .map(|_| self.say("ok", true, "the settings are valid"))?,
            Command::Consul(command) => return self.consul(&server, command).await,
            Command::Status => {
                let status = server.ask(&GetStatus {}).await?;
                self.print(&status);
                return Ok(cli::verdict(status.ok));
            }
            Command::Doctor => {
                let salt = MasterConfig::load(&self.salt_config_dir)?;
                for failure in &salt.skipped {
                    cli::warn(format_args!("Salt skips a file, and so does saltward: {failure}"));
                }
                let findings = doctor::examine(&salt)?;
                self.print(&findings);
                return Ok(cli::verdict(findings.is_empty()));
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    fn print(&self, reply: &(impl Render + Serialize)) {
        if self.json { cli::print_json(reply) } else { cli::print(reply.render().trim_end()) }
    }

    /// What was done is printed even if the rest failed.
    fn report(&self, changes: &Changes) -> ExitCode {
        self.print(changes);
        changes.error.as_ref().map_or(ExitCode::SUCCESS, cli::report)
    }

    fn say(&self, field: &str, value: impl Serialize, sentence: &str) {
        if self.json { cli::print_json(&serde_json::json!({ field: value })) } else { cli::print(sentence) }
    }

    /// As JSON, the log is one array, or with `follow` one object on each line.
    async fn log(&self, server: &Client, id: Option<MinionId>, follow: bool) -> Result<()> {
        let (mut request, mut all) = (ReadLog { id, after: 0 }, Vec::new());
        loop {
            let page = server.ask(&request).await?;
            match page.last() {
                Some(last) => request.after = last.seq,
                None if follow => tokio::time::sleep(FOLLOW).await,
                None => break,
            }
            if self.json && !follow {
                all.extend(page)
            } else {
                page.iter().for_each(|entry| self.print(entry))
            }
        }
        if self.json {
            cli::print_json(&all);
        }
        Ok(())
    }

    async fn back_up(&self, server: &Client, file: &Path) -> Result<()> {
        let real = |path: &Path| path.canonicalize().ok();
        let live =
            ["registry.db", "registry.db-wal", "identity.pem"].map(|name| real(&self.state_dir.join(name)));
        if real(file).is_some() && live.contains(&real(file)) {
            return Err(Kind::Usage
                .because("usage", "that file is the server's own")
                .next("Back up to another one."));
        }
        NewFile::with_mode(0o600).write(file, server.backup().await?)?;
        self.say(
            "file",
            file.to_string_lossy(),
            &format!("wrote {}, which holds the server's TLS key: keep it secret", file.display()),
        );
        Ok(())
    }
}
