//! What every command has: the global options, the way to the server, and the way to print.

use std::cell::OnceCell;
use std::path::PathBuf;

use saltward_base::{Result, cli};
use saltward_proto::messages::Request;
use serde::Serialize;

use super::client::Client;
use super::render::Render;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Session {
    /// The server's registry, TLS key and socket
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(env = "SALTWARD_STATE_DIR", default_value = "/var/lib/saltward")]
    pub state_dir: PathBuf,
    /// The folder that holds Salt's master config
    #[arg(long, global = true, value_name = "DIR", default_value = "/etc/salt")]
    pub salt_config_dir: PathBuf,
    /// The settings [default: /etc/saltward/server.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Ask from any host, with the operator credential in this file, or - for stdin
    #[arg(long, global = true, value_name = "FILE", env = "SALTWARD_OPERATOR_FILE")]
    pub credential_file: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[arg(skip)]
    client: OnceCell<Result<Client>>,
}

impl Session {
    pub fn server(&self) -> Result<&Client> {
        let connect = || match &self.credential_file {
            Some(file) => Client::with_credential(file),
            None => Client::on_master(&self.state_dir),
        };
        self.client.get_or_init(connect).as_ref().map_err(Clone::clone)
    }

    pub fn settings(&self) -> Result<Settings> {
        Settings::load(self.config.as_deref())
    }

    pub fn print(&self, reply: &(impl Render + Serialize)) {
        if self.json { cli::print_json(reply) } else { cli::print(reply.render().trim_end()) }
    }

    pub fn say(&self, field: &str, value: impl Serialize, sentence: &str) {
        if self.json { cli::print_json(&serde_json::json!({ field: value })) } else { cli::print(sentence) }
    }

    pub async fn print_reply(&self, request: impl Request<Reply: Render>) -> Result<()> {
        self.server()?.ask(&request).await.map(|reply| self.print(&reply))
    }
}
