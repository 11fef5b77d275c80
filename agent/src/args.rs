use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};
use saltward_base::cli::LogOptions;
use saltward_base::span::{Limit, Span};
use saltward_proto::bootstrap::Script;
use saltward_proto::inventory::InventoryName;
use saltward_salt::FingerprintPrefix;

use crate::proof::ProofSource;

/// Makes a Salt minion's key on the minion, enrols it with saltward, and heartbeats
#[derive(Debug, Parser)]
#[command(name = "saltward-agent", version, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Where the agent keeps its state
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "SALTWARD_STATE_DIR",
        default_value = "/var/lib/saltward-agent"
    )]
    #[arg(help_heading = "Global options")]
    pub state_dir: PathBuf,

    /// The folder that holds Salt's minion config [default: the one that the minion's unit uses, such as /etc/salt]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Global options")]
    pub salt_config_dir: Option<PathBuf>,

    /// The settings [default: /etc/saltward/agent.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Global options")]
    pub config: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Keep or make the minion's key, and have the master accept it
    Enroll(Enroll),
    /// Heartbeat, and enrol again when the key files change or the server forgets this machine
    Run(LogOptions),
    /// Exit 0 only once the minion has really signed in to the master
    Verify {
        /// How long to wait for that
        #[arg(long, value_name = "TIME", default_value = "1m")]
        wait: Span,
    },
    /// Say whether this minion works, and how to fix it if not
    Status,
    /// Replace the minion's key with a new one, and restart the minion
    Rotate {
        /// How long to keep trying, also while held [default: 3m, and a hold returns at once]
        #[arg(long, value_name = "TIME")]
        wait: Option<Span>,
        /// Even if the minion may use a master that this server does not manage
        #[arg(long)]
        force: bool,
    },
    /// Retire this machine's key on the master, permanently
    Leave {
        /// How long to keep trying to reach the server
        #[arg(long, value_name = "TIME", default_value = "10s")]
        wait: Span,
    },
    /// Tell the server that this machine is shutting down. Under systemd, run does that by itself
    AnnounceShutdown,
    /// Print the hash of the TPM's endorsement key. TPM support is tested with swtpm only
    TpmId {
        /// A device or a Unix socket [default: tpm in agent.toml, or /dev/tpmrm0]
        #[arg(long, value_name = "PATH")]
        tpm: Option<PathBuf>,
    },
    /// Before making an image: remove the keys, the id and the state, and keep a pool token
    Seal,
    /// On a provisioning host: print a grant for a machine that is being built
    Grant {
        /// The machine's id
        id: String,
        /// How long the grant lasts, up to 24h [default: 1h]
        #[arg(long, value_name = "TIME")]
        ttl: Option<Limit>,
        #[command(flatten)]
        script: Script,
        #[command(flatten)]
        provisioner: Provisioner,
    },
    /// On a provisioning host: have the master accept the key of a machine that runs no agent
    Admit {
        /// The machine's id
        id: String,
        /// Its minion.pub, or - for stdin
        #[arg(long, value_name = "FILE")]
        public_key: PathBuf,
        #[command(flatten)]
        provisioner: Provisioner,
    },
    /// On a provisioning host: retire the key of a machine that was destroyed
    #[command(group(ArgGroup::new("which").args(["fingerprint", "grant"]).required(true)))]
    Retire {
        /// The machine's id
        id: String,
        /// Its key's fingerprint, so that a newer key of that id is never retired
        #[arg(long, value_name = "F")]
        fingerprint: Option<FingerprintPrefix>,
        /// Instead, whichever key this grant let in, and its rotations. An unused grant is revoked
        #[arg(long, value_name = "TOKEN_ID")]
        grant: Option<String>,
        #[command(flatten)]
        provisioner: Provisioner,
    },
    /// On a provisioning host: report which machines are running, stopped or gone
    Inventory {
        /// The inventory's name
        name: InventoryName,
        /// The report, or - for stdin
        #[arg(default_value = "-")]
        file: PathBuf,
        #[command(flatten)]
        provisioner: Provisioner,
    },
    /// Check the settings file
    CheckConfig,
}

#[derive(Clone, Debug, Args)]
pub struct Enroll {
    /// The file that holds the token, or - for stdin [default: $SALTWARD_TOKEN, then /etc/saltward/token]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    #[command(flatten)]
    pub proof: Proof,
    /// The id to ask for [default: the grant's, then Salt's]
    #[arg(long, allow_hyphen_values = true)]
    pub id: Option<String>,
    /// Ask for the id that Salt would choose: this machine's full name
    #[arg(long, conflicts_with = "id")]
    pub id_from_hostname: bool,
    /// Ask for the id that this shell command prints
    #[arg(long, value_name = "CMD", conflicts_with_all = ["id", "id_from_hostname"])]
    pub id_command: Option<String>,
    /// How long to keep trying, also while held [default: 3m, and a hold returns at once]
    #[arg(long, value_name = "TIME")]
    pub wait: Option<Span>,
    /// For the boot gate: exit 0 within seconds if this minion has ever worked, and restart nothing
    #[arg(long)]
    pub if_needed: bool,
}

#[derive(Clone, Debug, Args)]
#[group(id = "proof", multiple = false)]
pub struct Proof {
    /// A shell command that prints the platform's JWT for the audience in $SALTWARD_AUDIENCE
    #[arg(long, value_name = "CMD")]
    proof_command: Option<String>,
    /// A file that holds such a JWT, where the platform fixes its audience
    #[arg(long, value_name = "FILE")]
    proof_file: Option<PathBuf>,
}

impl Proof {
    pub fn source(&self) -> Option<ProofSource> {
        ProofSource::of(self.proof_command.clone(), self.proof_file.clone())
    }
}

#[derive(Debug, Args)]
pub struct Provisioner {
    /// The file that holds the provisioner credential, or - for stdin
    #[arg(long, value_name = "FILE", required_unless_present = "token_file", conflicts_with = "proof")]
    pub credential_file: Option<PathBuf>,
    /// Instead, a public token, with a proof that this job may provision
    #[arg(long, value_name = "FILE", requires = "proof", conflicts_with = "credential_file")]
    pub token_file: Option<PathBuf>,
    #[command(flatten)]
    pub proof: Proof,
    /// How long to keep trying to reach the server
    #[arg(long, value_name = "TIME", default_value = "10s")]
    pub wait: Span,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_line_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
