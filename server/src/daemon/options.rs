//! The flags of `saltward serve`.

use std::net::SocketAddr;

use saltward_base::{Kind, Result, cli};
use saltward_proto::Address;

use crate::settings::Settings;

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where to listen for agents [default: 0.0.0.0:4507]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// The address that agents are given; can be repeated [default: the listen address, or the host name]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Vec<Address>,
    /// Watch and report, and write nothing of Salt's
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub log: cli::LogOptions,
}

impl Options {
    pub fn addresses(&self, settings: &Settings, listen: SocketAddr) -> Result<Vec<Address>> {
        Ok(match [&self.advertise, &settings.advertise].into_iter().find(|named| !named.is_empty()) {
            Some(named) => named.clone(),
            None if !listen.ip().is_unspecified() => vec![listen.into()],
            None => {
                let address = format!("{}:{}", host_name(), listen.port()).parse();
                let next = "Name this host's address with --advertise.";
                vec![address.map_err(|cause| Kind::Config.because("bad-config", cause).next(next))?]
            }
        })
    }
}

pub fn host_name() -> String {
    nix::unistd::gethostname().map_or_else(|_| "salt".into(), |name| name.to_string_lossy().into_owned())
}
