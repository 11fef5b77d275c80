//! `saltward token`.

use std::fs::{File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use clap::{ArgGroup, Args, Subcommand};
use saltward_base::span::Limit;
use saltward_base::{Result, cli};
use saltward_proto::bootstrap::Script;
use saltward_proto::{IdGlob, MinionId, PoolName};

use super::parsers::one_of;
use super::session::Session;
use crate::api::{CreateToken, ExtendToken, ListTokens, Reason, RevokeToken};
use crate::model::{OperatorName, Role};

#[derive(Clone, Debug, Subcommand)]
pub enum TokenCommand {
    /// Print a new token. It cannot be shown again
    Create(Box<NewTokenOptions>),
    /// List tokens, without their secrets
    List,
    /// End a token, and those that it made
    Revoke {
        /// As `token list` shows it
        token_id: String,
        /// Why, for the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<Reason>,
    },
    /// Make a token last for a time from now
    Extend {
        /// As `token list` shows it
        token_id: String,
        /// Such as 30d, or never
        #[arg(long, value_name = "TIME")]
        ttl: Limit,
        /// Why, for the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<Reason>,
    },
}

#[derive(Clone, Debug, Args)]
#[command(group(ArgGroup::new("kind").args(["id", "glob", "public", "operator"]).required(true).multiple(true)))]
pub struct NewTokenOptions {
    /// A grant: one use, for exactly this id, whoever has it now
    #[arg(long, allow_hyphen_values = true, conflicts_with_all = ["glob", "public", "operator"])]
    id: Option<String>,
    /// A pool token: reusable, for ids that match
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    /// No secret: enough to adopt an accepted minion, or to ask for approval
    #[arg(long, conflicts_with_all = ["glob", "operator", "pool", "ttl"])]
    public: bool,
    /// Limit a pool token to this many machines
    #[arg(long, value_name = "N", conflicts_with_all = ["id", "public", "provisioner"], value_parser = clap::value_parser!(u64).range(1..))]
    uses: Option<u64>,
    /// A provisioner credential: it makes grants and retires keys for ids that match
    #[arg(long, conflicts_with_all = ["id", "public"])]
    provisioner: bool,
    /// An operator credential for this person or program; with --match, only for those ids
    #[arg(long, value_name = "NAME", requires = "role", conflicts_with_all = ["provisioner", "uses", "pool"])]
    operator: Option<OperatorName>,
    /// What that operator may do
    #[arg(long, requires = "operator", value_parser = one_of(&Role::ALL))]
    role: Option<Role>,
    /// The pool that its machines join [default: default]
    #[arg(long)]
    pool: Option<PoolName>,
    /// How long it lasts, or never [default: 1h for a grant, else 30d]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Limit>,
    #[command(flatten)]
    script: Script,
    /// With a script that many machines share: the shell command that prints a machine's id [default: its full name]
    #[arg(long, value_name = "CMD", conflicts_with_all = ["id", "operator", "provisioner"])]
    id_command: Option<String>,
    /// With --public and a script: the shell command that prints a machine's proof for $SALTWARD_AUDIENCE
    #[arg(long, value_name = "CMD", requires = "public")]
    proof_command: Option<String>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<Reason>,
}

pub async fn run(session: &Session, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create(options) => create_token(session, *options).await,
        TokenCommand::List => session.print_reply(ListTokens {}).await,
        TokenCommand::Revoke { token_id, reason } => {
            session.print_reply(RevokeToken { token_id, reason }).await
        }
        TokenCommand::Extend { token_id, ttl, reason } => {
            session.print_reply(ExtendToken { token_id, ttl, reason }).await
        }
    }
}

async fn create_token(session: &Session, options: NewTokenOptions) -> Result<()> {
    let NewTokenOptions {
        id,
        glob,
        public,
        uses,
        provisioner,
        operator,
        role,
        pool,
        ttl,
        script,
        id_command,
        proof_command,
        reason,
    } = options;
    let id = id.map(|id| MinionId::new_id(&id)).transpose()?;
    let request = CreateToken {
        id,
        glob,
        uses,
        provisioner,
        public,
        operator,
        role,
        pool,
        ttl,
        script: Script { id_command, ..script },
        proof_command,
        reason,
    };
    request.order()?;
    let new = session.server()?.ask(&request).await?;
    new.warnings.iter().for_each(cli::warn);
    if new.token_id.is_some() {
        keep_stdout_private();
    }
    session.print(&new);
    Ok(())
}

/// A shell makes the file of a redirection readable by all.
fn keep_stdout_private() {
    let Ok(file) = std::io::stdout().as_fd().try_clone_to_owned().map(File::from) else { return };
    if file.metadata().is_ok_and(|file| file.is_file()) {
        file.set_permissions(Permissions::from_mode(0o600)).unwrap_or_else(|error| {
            cli::warn(format_args!("others may be able to read the token's file: {error}"))
        });
    }
}
