//! `saltward token`.

use clap::{ArgGroup, Args, Subcommand};
use saltward_base::span::Limit;
use saltward_base::{Result, cli};
use saltward_proto::{IdGlob, MinionId, PoolName};

use super::args::Cli;
use super::client::Client;
use crate::admin::{CreateToken, ExtendToken, ListTokens, RevokeToken, Scope};

#[derive(Clone, Debug, Subcommand)]
pub enum TokenCommand {
    /// Print a new token. It cannot be shown again
    Create(NewTokenOptions),
    /// List tokens, without their secrets
    List,
    /// End a token, and the unused grants that it made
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
}

impl Cli {
    pub(super) async fn token(&self, server: &Client, command: TokenCommand) -> Result<()> {
        match command {
            TokenCommand::Create(options) => {
                let new = server.ask(&options.request()?).await?;
                new.warnings.iter().for_each(cli::warn);
                self.print(&new);
            }
            TokenCommand::List => self.print(&server.ask(&ListTokens {}).await?),
            TokenCommand::Revoke { token_id } => self.print(&server.ask(&RevokeToken { token_id }).await?),
            TokenCommand::Extend { token_id, ttl } => {
                self.print(&server.ask(&ExtendToken { token_id, ttl }).await?)
            }
        }
        Ok(())
    }
}
