use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};
use saltward_base::span::Span;
use saltward_proto::{IdGlob, MinionId, PoolName};
use saltward_salt::FingerprintPrefix;

use super::consul::ConsulCommand;
use super::identity::IdentityCommand;
use super::inventory::InventoryCommand;
use super::join::JoinCommand;
use super::list::ListArgs;
use super::masters::MasterCommand;
use super::orders::Care;
use super::parsers::{event, one_of};
use super::prune::PruneArgs;
use super::rotate::RotateArgs;
use super::session::Session;
use super::ssh::SshCommand;
use super::token::TokenCommand;
use super::tpm::TpmCommand;
use crate::api::{self, Loss};
use crate::daemon;
use crate::model::Event;

/// Keeps a Salt master's minion keys true to the machines that exist
#[derive(Parser)]
#[command(name = "saltward", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub session: Session,
}

#[derive(Clone, Debug, Subcommand)]
pub enum Command {
    /// Run the server, beside the Salt master and as its user
    Serve(daemon::Options),
    /// Make, list, revoke and extend tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// List every key in Salt's store, and every hold
    List(ListArgs),
    /// Explain one id: what is so, why, and the command that fixes it
    Show {
        /// The minion's id, taken literally
        id: MinionId,
    },
    /// Accept a held, pending or denied key, in place of any other
    #[command(group(ArgGroup::new("which").args(["id", "glob"]).required(true)))]
    Approve {
        /// The minion's id, taken literally
        id: Option<MinionId>,
        /// Only the key whose fingerprint starts like this, as any version of Salt prints it
        #[arg(long, value_name = "PREFIX", conflicts_with = "glob")]
        fingerprint: Option<FingerprintPrefix>,
        /// Every id that matches, is free, and has one key waiting
        #[arg(long = "match", value_name = "GLOB")]
        glob: Option<IdGlob>,
        /// Instead, every such id whose one key some masters accept and others lack
        #[arg(long, conflicts_with = "id")]
        missing: bool,
        #[command(flatten)]
        care: Care,
    },
    /// Accept the key of a machine that runs no agent, before its minion starts
    Admit {
        /// The minion's id, taken literally
        id: MinionId,
        /// Its minion.pub, or - for stdin
        #[arg(long, value_name = "FILE")]
        public_key: PathBuf,
        /// The pool that it joins [default: the one that the id was last in, or default]
        #[arg(long)]
        pool: Option<PoolName>,
        #[command(flatten)]
        care: Care,
    },
    /// Refuse a held, pending or denied key from now on
    Decline(Keys),
    /// Remove an id's key for good, and archive it
    Retire(Keys),
    /// Remove and refuse an id with its key, or with --fingerprint one key under any id
    Ban(Key),
    /// Lift an id's bans and declines
    Unban(Key),
    /// Put an archived key back, and reset its silence
    #[command(group(ArgGroup::new("which").args(["id", "since"]).required(true)))]
    Restore {
        /// The minion's id, taken literally
        id: Option<MinionId>,
        /// This key, instead of the last one
        #[arg(long, value_name = "PREFIX", conflicts_with = "since")]
        fingerprint: Option<FingerprintPrefix>,
        /// Displace the key that has the id now
        #[arg(long, conflicts_with = "since")]
        replace: bool,
        /// Every key that was pruned, retired as silent or gone, or vanished within this time, such as 1h
        #[arg(long, value_name = "TIME")]
        since: Option<Span>,
        /// With --since, only ids that match
        #[arg(long = "match", value_name = "GLOB", conflicts_with = "id")]
        glob: Option<IdGlob>,
        /// With --since, only keys that went in this way
        #[arg(long, value_name = "HOW", conflicts_with = "id")]
        #[arg(value_parser = one_of(&[Loss::Vanished, Loss::Pruned, Loss::Silent, Loss::Gone]))]
        only: Option<Loss>,
        /// With --since, also keys that were deleted outside saltward in that time
        #[arg(long, conflicts_with = "id")]
        include_deleted: bool,
        #[command(flatten)]
        care: Care,
    },
    /// Retire keys that have long been unseen and fail a last ping
    Prune(PruneArgs),
    /// Have agents make new keys, a few at a time
    Rotate(RotateArgs),
    /// Keep ids from being retired, pruned or replaced for silence
    Protect(Ids),
    /// Lift that protection
    Unprotect(Ids),
    /// List pools, and move ids between them
    #[command(subcommand)]
    Pool(PoolCommand),
    /// Try a platform's proof against the join rules
    #[command(subcommand)]
    Join(JoinCommand),
    /// Bind TPMs to ids. TPM support is tested with swtpm only
    #[command(subcommand)]
    Tpm(TpmCommand),
    /// Tell the server which machines are running, stopped or gone
    #[command(subcommand)]
    Inventory(InventoryCommand),
    /// Show the SSH keys that machines have published
    #[command(subcommand)]
    Ssh(SshCommand),
    /// Stop all automatic retirement, replacement and repair
    Pause(Care),
    /// Lift a pause or a brake, and confirm that vanished keys were meant to go
    Resume {
        /// Lift only this pool's brake
        #[arg(long)]
        pool: Option<PoolName>,
        #[command(flatten)]
        care: Care,
    },
    /// Print what happened, and why
    Log {
        /// Only this id
        id: Option<MinionId>,
        /// Only entries of this last stretch of time, such as 1h
        #[arg(long, value_name = "TIME")]
        since: Option<Span>,
        /// Only this event, such as retired
        #[arg(long, value_parser = event)]
        event: Option<Event>,
        /// Only this actor, or a word of it: root, agent, an address, saltward
        #[arg(long)]
        actor: Option<String>,
        /// Keep printing new entries
        #[arg(long, short)]
        follow: bool,
    },
    /// Sum up, and exit 1 if something needs an operator
    Status,
    /// Print a link that signs you in to the page, once
    Web,
    /// Say who the server takes you for, and what you may do
    Whoami,
    /// Print the OpenAPI document of the JSON API; needs no server
    Openapi,
    /// Find faults in Salt's own files; needs no server
    Doctor,
    /// Write the registry and the server's TLS key to one file
    Backup {
        /// The file to write
        file: PathBuf,
    },
    /// Show the master's key; list and forget the masters that share a registry
    #[command(subcommand)]
    Master(MasterCommand),
    /// Copy the registry to an empty PostgreSQL database; stop the server first
    Migrate {
        /// The database, with any password in PGPASSWORD [default: database in server.toml]
        #[arg(long, value_name = "URL")]
        to: Option<String>,
    },
    /// Rotate the deployment's TLS key
    #[command(subcommand)]
    Identity(IdentityCommand),
    /// Clean up Consul's ACL tokens
    #[command(subcommand)]
    Consul(ConsulCommand),
    /// Check the settings file
    CheckConfig,
}

impl Command {
    /// It works on the master's own files.
    pub fn stays_on_master(&self) -> bool {
        use Command::*;
        matches!(
            self,
            Serve(_)
                | Doctor
                | Backup { .. }
                | Migrate { .. }
                | Identity(_)
                | Consul(_)
                | Join(_)
                | CheckConfig
        )
    }
}

#[derive(Clone, Debug, Subcommand)]
pub enum PoolCommand {
    /// List pools with their sizes and policies
    List,
    /// Move ids into a pool
    #[command(override_usage = "saltward pool set [OPTIONS] <POOL> <ID|--match <GLOB>>")]
    Set {
        /// The pool
        pool: PoolName,
        #[command(flatten)]
        ids: Ids,
    },
}

#[derive(Clone, Debug, Args)]
pub struct Key {
    /// The minion's id, taken literally
    id: MinionId,
    /// Only the key whose fingerprint starts like this, as any version of Salt prints it
    #[arg(long, value_name = "PREFIX")]
    fingerprint: Option<FingerprintPrefix>,
    #[command(flatten)]
    care: Care,
}

impl Key {
    pub fn split(self) -> (api::Key, Care) {
        (api::Key { id: self.id, fingerprint: self.fingerprint }, self.care)
    }
}

#[derive(Clone, Debug, Args)]
#[command(group(ArgGroup::new("which").args(["id", "glob"]).required(true)))]
pub struct Keys {
    /// The minion's id, taken literally
    id: Option<MinionId>,
    /// Only the key whose fingerprint starts like this, as any version of Salt prints it
    #[arg(long, value_name = "PREFIX", conflicts_with = "glob")]
    fingerprint: Option<FingerprintPrefix>,
    /// Every id that matches. Without --yes, they are only listed
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    #[command(flatten)]
    care: Care,
}

impl Keys {
    pub fn split(self) -> (api::Keys, Care) {
        (api::Keys { id: self.id, fingerprint: self.fingerprint, glob: self.glob }, self.care)
    }
}

#[derive(Clone, Debug, Args)]
#[command(group(ArgGroup::new("which").args(["id", "glob"]).required(true)))]
pub struct Ids {
    /// The minion's id, taken literally
    id: Option<MinionId>,
    /// Every accepted id that matches
    #[arg(long = "match", value_name = "GLOB")]
    glob: Option<IdGlob>,
    #[command(flatten)]
    care: Care,
}

impl Ids {
    pub fn split(self) -> (api::Ids, Care) {
        (api::Ids { id: self.id, glob: self.glob }, self.care)
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_line_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
