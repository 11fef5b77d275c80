//! `saltward token`.

mod bootstrap;

use std::fs::{File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use saltward_base::span::Limit;
use saltward_base::{Kind, Result, cli};
use saltward_proto::{IdGlob, MinionId, PoolName};

use super::session::Session;
use crate::api::{CreateToken, ExtendToken, ListAgents, ListTokens, RevokeToken, Scope};

#[derive(Clone, Debug, Subcommand)]
pub enum TokenCommand {
    /// Print a new token. It cannot be shown again
    Create(NewTokenOptions),
    /// List tokens, without their secrets
    List,
    /// End a token, and the grants that it made
    Revoke {
        /// As `token list` shows it
        token_id: String,
    },
    /// Make a token last for a time from now
    Extend {
        /// As `token list` shows it
        token_id: String,
        /// Such as 30d, or never
        #[arg(long, value_name = "TIME")]
        ttl: Limit,
    },
}

#[derive(Clone, Debug, Args)]
#[command(group(ArgGroup::new("kind").args(["id", "glob", "public"]).required(true)))]
pub struct NewTokenOptions {
    /// A grant: one use, for exactly this id, whoever has it now
    #[arg(long, allow_hyphen_values = true)]
    id: Option<String>,
    /// A pool token: reusable, for ids that match
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    /// No secret: enough to adopt an accepted minion, or to ask for approval
    #[arg(long, conflicts_with_all = ["pool", "ttl"])]
    public: bool,
    /// Limit a pool token to this many machines
    #[arg(long, value_name = "N", conflicts_with_all = ["id", "public", "provisioner"], value_parser = clap::value_parser!(u64).range(1..))]
    uses: Option<u64>,
    /// A provisioner credential: it makes grants and retires keys for ids that match
    #[arg(long, conflicts_with_all = ["id", "public"])]
    provisioner: bool,
    /// The pool that its machines join [default: default]
    #[arg(long)]
    pool: Option<PoolName>,
    /// How long it lasts, or never [default: 1h for a grant, else 30d]
    #[arg(long, value_name = "TIME")]
    ttl: Option<Limit>,
    /// What to print
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    salt: bootstrap::SaltInstaller,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Format {
    /// The token alone
    #[default]
    Token,
    /// User data that installs the agent, enrols, and checks that the minion signs in
    CloudInit,
    /// A script that does the same
    Shell,
}

impl NewTokenOptions {
    pub fn request(&self) -> Result<CreateToken> {
        let scope = match (&self.id, self.glob.clone()) {
            (Some(id), _) => Scope::Grant(MinionId::new_id(id)?),
            (None, Some(glob)) if self.provisioner => Scope::Provisioner(glob),
            (None, Some(glob)) => Scope::Pool { glob, uses: self.uses },
            (None, None) => Scope::Public,
        };
        Ok(CreateToken { scope, pool: self.pool.clone().unwrap_or_default(), ttl: self.ttl })
    }

    fn template(&self) -> Result<Option<&'static str>> {
        match self.format {
            Format::Token if self.salt.version.is_some() => Err(Kind::Usage
                .because("usage", "a token alone installs nothing")
                .next("Add --format cloud-init or --format shell.")),
            Format::Token => Ok(None),
            _ if self.provisioner => Err(Kind::Usage
                .because("usage", "a provisioner credential enrols no machine, so it has no script")
                .next("Leave out --format.")),
            Format::CloudInit => Ok(Some(bootstrap::CLOUD_INIT)),
            Format::Shell => Ok(Some(bootstrap::SHELL)),
        }
    }
}

pub async fn run(session: &Session, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create(options) => create_token(session, &options).await?,
        TokenCommand::List => session.print_reply(ListTokens {}).await?,
        TokenCommand::Revoke { token_id } => session.print_reply(RevokeToken { token_id }).await?,
        TokenCommand::Extend { token_id, ttl } => session.print_reply(ExtendToken { token_id, ttl }).await?,
    }
    Ok(())
}

async fn create_token(session: &Session, options: &NewTokenOptions) -> Result<()> {
    let template = options.template()?;
    let new = session.server().ask(&options.request()?).await?;
    new.warnings.iter().for_each(cli::warn);
    if new.token_id.is_some() {
        keep_stdout_private();
    }
    let Some(template) = template else {
        session.print(&new);
        return Ok(());
    };
    if session.server().ask(&ListAgents {}).await?.is_empty() {
        cli::warn("the server's agent-dir holds no agent, so this works only where one is installed");
    }
    let script = bootstrap::script(template, &new.token.expose().parse()?, &options.salt);
    if session.json {
        let mut reply = serde_json::json!(new);
        reply["script"] = script.expose().into();
        cli::print_json(&reply);
    } else {
        cli::print(script.expose().trim_end());
    }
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
