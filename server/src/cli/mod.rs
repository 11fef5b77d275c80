//! The command line: parse it, ask the server, print the reply.

mod args;
mod client;
mod consul;
mod identity;
mod inventory;
mod join;
mod list;
mod master_key;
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
mod tpm;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use args::{Cli, Command, PoolCommand};
use clap::{CommandFactory, Parser};
use masters::MasterCommand;
use saltward_base::durable::NewFile;
use saltward_base::{Failure, Kind, Result, cli};
use saltward_salt::{MasterConfig, PlainKey};
use session::Session;
use tokio::runtime::Builder;

use crate::api::{self, Keys};
use crate::policy::access::Denial;
use crate::{daemon, doctor, web};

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
    if session.credential_file.is_some() && command.stays_on_master() {
        let next = "Run it on the master, without --credential-file or SALTWARD_OPERATOR_FILE.";
        return Err(Failure::from(Denial::OnlyOnMaster).next(next));
    }
    macro_rules! give {
        ($request:expr, $arguments:expr) => {{
            let (fields, care) = $arguments.split();
            orders::run(session, $request(fields), &care).await
        }};
    }
    match command {
        Command::Approve { id, fingerprint, glob, missing, care } => {
            orders::run(session, api::Approve { keys: Keys { id, fingerprint, glob }, missing }, &care).await
        }
        Command::Admit { id, public_key, pool, care } => {
            let public_key = PlainKey::from_named_file(&public_key)?.as_str().to_owned();
            orders::run(session, api::Admit { id, public_key, pool }, &care).await
        }
        Command::Decline(keys) => give!(api::Decline, keys),
        Command::Retire(keys) => give!(api::Retire, keys),
        Command::Ban(key) => give!(api::Ban, key),
        Command::Unban(key) => give!(api::Unban, key),
        Command::Restore { id, fingerprint, replace, since, glob, only, include_deleted, care } => {
            let keys = Keys { id, fingerprint, glob };
            orders::run(
                session,
                api::Restore { keys, replace, since, only, include_deleted, entries: None },
                &care,
            )
            .await
        }
        Command::Protect(ids) => give!(api::Protect, ids),
        Command::Unprotect(ids) => give!(api::Unprotect, ids),
        Command::Pool(PoolCommand::Set { pool, ids }) => give!(|ids| api::SetPool { pool, ids }, ids),
        Command::Master(MasterCommand::Forget { name, care }) => {
            orders::run(session, api::ForgetMaster { name }, &care).await
        }
        Command::Pause(care) => orders::run(session, api::Pause {}, &care).await,
        Command::Resume { pool, care } => orders::run(session, api::Resume { pool }, &care).await,
        Command::Web => done(session.print_reply(api::GetSignInLink {}).await),
        Command::Whoami => done(session.print_reply(api::WhoAmI {}).await),
        Command::Openapi => {
            cli::print(format_args!("{:#}", api::openapi::document()));
            Ok(ExitCode::SUCCESS)
        }
        Command::Prune(args) => prune::run(session, args).await,
        Command::Rotate(args) => rotate::run(session, args).await,
        Command::Serve(options) => {
            let Session { state_dir, salt_config_dir, config, .. } = session;
            done(daemon::serve(options, state_dir, salt_config_dir, config.as_deref(), web::routes).await)
        }
        Command::List(args) => done(list::run(session, args).await),
        Command::Show { id } => done(session.print_reply(api::Show { id }).await),
        Command::Pool(PoolCommand::List) => done(session.print_reply(api::ListPools {}).await),
        Command::Master(MasterCommand::List) => done(session.print_reply(api::ListMasters {}).await),
        Command::Master(MasterCommand::Key) => done(session.print_reply(api::ShowMasterKey {}).await),
        Command::Log { id, since, event, actor, follow } => {
            done(log(session, api::ReadLog { id, since, event, actor, ..Default::default() }, follow).await)
        }
        Command::Backup { file } => done(back_up(session, &file).await),
        Command::Token(command) => done(token::run(session, command).await),
        Command::Ssh(command) => done(ssh::run(session, command).await),
        Command::Identity(command) => done(identity::run(session, command).await),
        Command::Migrate { to } => done(masters::migrate(session, to).await),
        Command::Consul(command) => consul::run(session, command).await,
        Command::Join(command) => join::run(session, command).await,
        Command::Tpm(command) => tpm::run(session, command).await,
        Command::Inventory(command) => inventory::run(session, command).await,
        Command::Doctor => examine(session).await,
        Command::CheckConfig => done(
            session.settings()?.web_certificate().map(|_| session.say("ok", true, "the settings are valid")),
        ),
        Command::Status => {
            let status = session.server()?.ask(&api::GetStatus {}).await?;
            session.print(&status);
            Ok(cli::verdict(status.ok))
        }
    }
}

async fn examine(session: &Session) -> Result<ExitCode> {
    let asked = daemon::ask_master_once(&session.salt_config_dir, &session.state_dir).await?;
    let salt = MasterConfig::load_as_running(&session.salt_config_dir, &asked.answers)?;
    for failure in &salt.skipped {
        cli::warn(format_args!("Salt skips a file, and so does saltward: {failure}"));
    }
    // Salt's files can be examined even if server.toml cannot be read.
    let bin_dir = session.settings().ok().and_then(|settings| settings.salt_bin_dir);
    let mut findings = doctor::examine(&salt, &asked.answers, bin_dir.as_deref()).await?;
    if let Some(failure) = &asked.failure {
        findings.push(api::Problem::from_failure("master-unknown", [], failure));
    } else if let Err(failure) = asked.answers.check_key_file(&salt) {
        findings.push(api::Problem::from_failure("master-key", [], &failure));
    }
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
    let (server, mut all) = (session.server()?, Vec::new());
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
    NewFile::with_mode(0o600).write(file, session.server()?.backup().await?)?;
    let sentence = format!("wrote {}, which holds the server's TLS key: keep it secret", file.display());
    session.say("file", file.to_string_lossy(), &sentence);
    Ok(())
}
