//! The command line: parse it, ask the server, print the reply.

mod args;
mod client;
mod consul;
mod identity;
mod list;
mod masters;
mod orders;
mod parsers;
mod prune;
mod render;
mod rotate;
mod session;
mod show;
mod ssh;
mod table;
mod token;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use args::{Cli, Command, PoolCommand};
use clap::{CommandFactory, Parser};
use masters::MasterCommand;
use parsers::required;
use saltward_base::durable::NewFile;
use saltward_base::{Kind, Result, cli};
use saltward_salt::MasterConfig;
use session::Session;
use tokio::runtime::Builder;

use crate::api::{self, Order, RestoreSince, Target};
use crate::{daemon, doctor};

/// How often `log --follow` looks for more.
const FOLLOW: Duration = Duration::from_millis(250);

pub fn main() -> ExitCode {
    let Cli { command, session } = Cli::parse();
    let runtime = match command {
        Command::Serve(_) => Builder::new_multi_thread(),
        _ => Builder::new_current_thread(),
    };
    cli::finish(cli::block_on(runtime, run(&session, command)), session.json)
}

/// The command line, for making manual pages and completions.
pub fn command() -> clap::Command {
    Cli::command()
}

async fn run(session: &Session, command: Command) -> Result<ExitCode> {
    let done = |result: Result<()>| result.map(|()| ExitCode::SUCCESS);
    let (order, care) = match command {
        Command::Approve { id: Some(id), fingerprint, care, .. } => {
            (Order::Approve(Target { id, fingerprint }), care)
        }
        Command::Approve { glob, missing: true, care, .. } => (Order::ApproveMissing(required(glob)?), care),
        Command::Approve { glob, care, .. } => (Order::ApproveMatching(required(glob)?), care),
        Command::Decline(keys) => keys.order(Order::Decline, Order::DeclineMatching)?,
        Command::Retire(keys) => keys.order(Order::Retire, Order::RetireMatching)?,
        Command::Ban(key) => key.order(Order::Ban),
        Command::Unban(key) => key.order(Order::Unban),
        Command::Restore { id: Some(id), fingerprint, replace, care, .. } => {
            (Order::Restore { target: Target { id, fingerprint }, replace }, care)
        }
        Command::Restore { since, glob, only, include_deleted, care, .. } => {
            (Order::RestoreSince(RestoreSince { since: required(since)?, glob, only, include_deleted }), care)
        }
        Command::Protect(ids) => ids.order(|selection| Order::Protect { selection, protected: true })?,
        Command::Unprotect(ids) => ids.order(|selection| Order::Protect { selection, protected: false })?,
        Command::Pool(PoolCommand::Set { pool, ids }) => {
            ids.order(|selection| Order::Move { selection, pool })?
        }
        Command::Master(MasterCommand::Forget { name, care }) => (Order::ForgetMaster(name), care),
        Command::Pause(care) => (Order::Pause, care),
        Command::Resume { pool, care } => (pool.map_or(Order::Resume, Order::ResumePool), care),

        Command::Prune(args) => return prune::run(session, args).await,
        Command::Rotate(args) => return rotate::run(session, args).await,
        Command::Serve(options) => {
            let Session { state_dir, salt_config_dir, config, .. } = session;
            return done(daemon::serve(options, state_dir, salt_config_dir, config.as_deref()).await);
        }
        Command::List(args) => return done(list::run(session, args).await),
        Command::Show { id } => return done(session.print_reply(api::Show { id }).await),
        Command::Pool(PoolCommand::List) => return done(session.print_reply(api::ListPools {}).await),
        Command::Master(MasterCommand::List) => return done(session.print_reply(api::ListMasters {}).await),
        Command::Log { id, since, event, actor, follow } => {
            return done(log(session, api::ReadLog { id, since, event, actor, after: 0 }, follow).await);
        }
        Command::Backup { file } => return done(back_up(session, &file).await),
        Command::Token(command) => return done(token::run(session, command).await),
        Command::Ssh(command) => return done(ssh::run(session, command).await),
        Command::Identity(command) => return done(identity::run(session, command).await),
        Command::Migrate { to } => return done(masters::migrate(session, to).await),
        Command::Consul(command) => return consul::run(session, command).await,
        Command::Doctor => return examine(session),
        Command::CheckConfig => {
            return done(session.settings().map(|_| session.say("ok", true, "the settings are valid")));
        }
        Command::Status => {
            let status = session.server().ask(&api::GetStatus {}).await?;
            session.print(&status);
            return Ok(cli::verdict(status.ok));
        }
    };
    orders::run(session, order, &care).await
}

fn examine(session: &Session) -> Result<ExitCode> {
    let salt = MasterConfig::load(&session.salt_config_dir)?;
    for failure in &salt.skipped {
        cli::warn(format_args!("Salt skips a file, and so does saltward: {failure}"));
    }
    let findings = doctor::examine(&salt)?;
    session.print(&findings);
    let history = doctor::sum_up_history(&salt)?;
    if session.json {
        cli::note(history)
    } else {
        cli::print(format_args!("\n{history}"))
    }
    Ok(cli::verdict(findings.is_empty()))
}

/// As JSON, the log is one array, or with `follow` one object on each line.
async fn log(session: &Session, mut request: api::ReadLog, follow: bool) -> Result<()> {
    let (server, mut all) = (session.server(), Vec::new());
    loop {
        let page = server.ask(&request).await?;
        match page.last() {
            Some(last) => request.after = last.seq,
            None if follow => tokio::time::sleep(FOLLOW).await,
            None => break,
        }
        if session.json && !follow {
            all.extend(page)
        } else {
            page.iter().for_each(|entry| session.print(entry))
        }
    }
    if session.json {
        cli::print_json(&all);
    }
    Ok(())
}

async fn back_up(session: &Session, file: &Path) -> Result<()> {
    let real = |path: &Path| path.canonicalize().ok();
    let live = ["registry.db", "registry.db-wal", "identity.pem"].map(|name| session.state_dir.join(name));
    if real(file).is_some() && live.iter().any(|own| real(own) == real(file)) {
        let refusal = Kind::Usage.because("usage", "that file is the server's own");
        return Err(refusal.next("Back up to another one."));
    }
    NewFile::with_mode(0o600).write(file, session.server().backup().await?)?;
    let sentence = format!("wrote {}, which holds the server's TLS key: keep it secret", file.display());
    session.say("file", file.to_string_lossy(), &sentence);
    Ok(())
}
