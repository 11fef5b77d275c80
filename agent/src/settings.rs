//! `agent.toml`. `docs/settings.md` explains each setting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use saltward_base::Result;
use saltward_proto::ssh::UserName;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub restart_minion: Vec<String>,
    pub token_file: PathBuf,
    pub id_from_hostname: bool,
    pub consul_token_files: Vec<PathBuf>,
    pub ssh: Option<SshSettings>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SshSettings {
    pub host_keys: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub users: BTreeMap<UserName, SshUser>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SshUser {
    pub dir: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let under_systemd = sd_notify::booted().unwrap_or(false);
        let restart = if under_systemd {
            ["systemctl", "restart", "salt-minion"].map(String::from).into()
        } else {
            Vec::new()
        };
        Self {
            restart_minion: restart,
            token_file: "/etc/saltward/token".into(),
            id_from_hostname: false,
            consul_token_files: Vec::new(),
            ssh: None,
        }
    }
}

impl Settings {
    pub fn load(named: Option<&Path>) -> Result<Self> {
        saltward_base::settings::load(named, Path::new("/etc/saltward/agent.toml"))
    }
}
