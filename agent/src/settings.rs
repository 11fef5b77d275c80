//! `agent.toml`. `docs/settings.md` explains each setting.

use std::path::{Path, PathBuf};

use saltward_base::Result;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub restart_minion: Vec<String>,
    pub token_file: PathBuf,
    pub id_from_hostname: bool,
}

impl Default for Settings {
    fn default() -> Self {
        let under_systemd = sd_notify::booted().unwrap_or(false);
        let restart = if under_systemd {
            ["systemctl", "restart", "salt-minion"].map(String::from).into()
        } else {
            Vec::new()
        };
        Self { restart_minion: restart, token_file: "/etc/saltward/token".into(), id_from_hostname: false }
    }
}

impl Settings {
    pub fn load(named: Option<&Path>) -> Result<Self> {
        saltward_base::settings::load(named, Path::new("/etc/saltward/agent.toml"))
    }
}
