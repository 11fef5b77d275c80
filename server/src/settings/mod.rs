//! `server.toml`. `docs/settings.md` explains each setting.

pub mod database;
mod origin;
mod web;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use database::Database;
use saltward_base::Result;
use saltward_base::span::{Limit, Span};
use saltward_proto::{Address, PoolName};
use serde::{Deserialize, Deserializer};

use crate::model::JoinRule;
use crate::policy::{Pool, inventories};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub listen: Option<SocketAddr>,
    pub advertise: Vec<Address>,
    #[serde(deserialize_with = "hosts")]
    pub minion_master: Vec<String>,
    #[serde(deserialize_with = "at_least_a_second")]
    pub heartbeat: Span,
    pub datagrams: bool,
    pub salt_bin_dir: Option<PathBuf>,
    pub agent_dir: PathBuf,
    pub database: Option<Database>,
    pub identity_file: Option<PathBuf>,
    pub on_overwrite: OnOverwrite,
    pub aes_rotation_interval: Span,
    #[serde(deserialize_with = "at_least_a_second")]
    pub forget_after: Span,
    pub master_grace: Span,
    #[serde(deserialize_with = "at_least_a_second")]
    pub ping_timeout: Span,
    pub ping_interval: Limit,
    pub minion_grace: Span,
    pub key_rotations_per_minute: NonZeroU32,
    pub restarts_per_minute: NonZeroU32,
    pub failed_enrolments_per_minute: NonZeroU32,
    pub metrics_listen: Option<SocketAddr>,
    pub web_listen: Option<SocketAddr>,
    pub web_cert_file: Option<PathBuf>,
    pub web_key_file: Option<PathBuf>,
    pub web_url: Option<origin::Origin>,
    #[serde(deserialize_with = "at_least_a_second")]
    pub web_session: Span,
    #[serde(deserialize_with = "at_least_a_second")]
    pub confirm_gone_after: Span,
    #[serde(deserialize_with = "at_least_a_second")]
    pub inventory_stale_after: Span,
    /// A rule's name is spelt like a pool's.
    pub join: BTreeMap<PoolName, JoinRule>,
    pub pools: BTreeMap<PoolName, PoolSettings>,
    pub consul: Option<saltward_consul::Settings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            advertise: Vec::new(),
            minion_master: Vec::new(),
            heartbeat: Span::seconds(30),
            datagrams: true,
            salt_bin_dir: None,
            agent_dir: "/usr/lib/saltward/agents".into(),
            database: None,
            identity_file: None,
            on_overwrite: OnOverwrite::Repair,
            aes_rotation_interval: Span::seconds(3600),
            forget_after: Span::seconds(30 * 86_400),
            master_grace: Span::seconds(60),
            ping_timeout: Span::seconds(10),
            ping_interval: Limit(Some(Duration::from_secs(3600))),
            minion_grace: Span::seconds(30),
            key_rotations_per_minute: const { NonZeroU32::new(60).unwrap() },
            restarts_per_minute: const { NonZeroU32::new(300).unwrap() },
            failed_enrolments_per_minute: const { NonZeroU32::new(3000).unwrap() },
            metrics_listen: None,
            web_listen: None,
            web_cert_file: None,
            web_key_file: None,
            web_url: None,
            web_session: Span::seconds(8 * 3600),
            confirm_gone_after: Span::seconds(300),
            inventory_stale_after: Span::seconds(3600),
            join: BTreeMap::new(),
            pools: BTreeMap::new(),
            consul: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnOverwrite {
    Repair,
    Report,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct PoolSettings {
    replace_after: Option<Limit>,
    retire_after: Option<Limit>,
    rotate_after: Option<Limit>,
    retire_when_gone: bool,
    brake: Option<bool>,
    share_ssh_keys: bool,
    revoke_consul_tokens_on_silence: bool,
}

impl Settings {
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let settings: Self = saltward_base::settings::load(named, Path::new("/etc/saltward/server.toml"))?;
        settings.check_web().map(|()| settings)
    }

    pub fn inventory_limits(&self) -> inventories::Limits {
        inventories::Limits {
            confirm_gone_after: self.confirm_gone_after.0,
            stale_after: self.inventory_stale_after.0,
        }
    }

    /// A pool's policy. One that is not configured has the defaults.
    pub fn pool(&self, name: &PoolName) -> Pool {
        let written = self.pools.get(name).copied().unwrap_or_default();
        Pool {
            replace_after: written.replace_after.map_or(Some(3 * self.heartbeat.0), |limit| limit.0),
            retire_after: written.retire_after.and_then(|limit| limit.0),
            rotate_after: written.rotate_after.and_then(|limit| limit.0),
            retire_when_gone: written.retire_when_gone,
            brake: written.brake.unwrap_or(true),
            share_ssh_keys: written.share_ssh_keys,
            revoke_consul_tokens_on_silence: written.revoke_consul_tokens_on_silence,
        }
    }
}

/// They go into minions' configs, with the master's own `ret_port`.
fn hosts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let hosts = Vec::<String>::deserialize(deserializer)?;
    match hosts.iter().find(|host| !host.parse::<Address>().is_ok_and(|address| address.host() == *host)) {
        Some(host) => Err(serde::de::Error::custom(format_args!(
            "{host:?} is not a host name or address, without a port"
        ))),
        None => Ok(hosts),
    }
}

fn at_least_a_second<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Span, D::Error> {
    let span = Span::deserialize(deserializer)?;
    if span.0 < Duration::from_secs(1) {
        return Err(serde::de::Error::custom(format_args!("{span} is too short: the least is 1s")));
    }
    Ok(span)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Settings> {
        saltward_base::settings::parse(text, Path::new("server.toml"))
    }

    #[test]
    fn a_pool_replaces_after_three_heartbeats_and_never_retires_unless_told() {
        let settings =
            parse("heartbeat = '2s'\n[pools.web]\nreplace-after = 'never'\nretire-after = '1m'").unwrap();
        let [default, web] = ["default", "web"].map(|name| settings.pool(&name.parse().unwrap()));
        assert_eq!((default.replace_after, default.retire_after), (Some(Duration::from_secs(6)), None));
        assert_eq!((web.replace_after, web.retire_after), (None, Some(Duration::from_secs(60))));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, named) in [
            ("\nheartbaet = '1s'", "line 2: unknown field `heartbaet`"),
            ("[pools.web]\n\nretire-after = '30'", "line 3: \"30\" is not a length of time"),
            ("minion-master = ['salt:4506']", "line 1: \"salt:4506\" is not a host name"),
            ("heartbeat = '10ms'", "line 1: 10ms is too short"),
        ] {
            let message = parse(text).unwrap_err().message;
            assert!(message.contains(named), "{message}");
        }
    }
}
