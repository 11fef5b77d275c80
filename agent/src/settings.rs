//! `agent.toml`. `docs/settings.md` explains each setting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use saltward_base::{Kind, Result};
use saltward_proto::ssh::UserName;
use serde::Deserialize;

use crate::proof::ProofSource;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub salt_config_dir: Option<PathBuf>,
    pub minion_unit: Option<UnitName>,
    pub restart_minion: Option<Vec<String>>,
    pub restart_syndic: Option<Vec<String>>,
    pub token_file: PathBuf,
    pub id_from_hostname: bool,
    pub proof_command: Option<String>,
    pub proof_file: Option<PathBuf>,
    pub tpm: Option<PathBuf>,
    pub consul_token_files: Vec<PathBuf>,
    pub ssh: Option<SshSettings>,
}

/// It becomes a file name, and an argument of `systemctl`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UnitName(pub String);

impl TryFrom<String> for UnitName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:@".contains(c);
        if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed) {
            Ok(Self(name))
        } else {
            Err(format!("{name:?} is not the name of a systemd unit"))
        }
    }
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
        Self {
            salt_config_dir: None,
            minion_unit: None,
            restart_minion: None,
            restart_syndic: None,
            token_file: "/etc/saltward/token".into(),
            id_from_hostname: false,
            proof_command: None,
            proof_file: None,
            tpm: None,
            consul_token_files: Vec::new(),
            ssh: None,
        }
    }
}

impl Settings {
    pub fn load(named: Option<&Path>) -> Result<Self> {
        let settings: Self = saltward_base::settings::load(named, Path::new("/etc/saltward/agent.toml"))?;
        if settings.proof_command.is_some() && settings.proof_file.is_some() {
            let cause = "agent.toml sets both proof-command and proof-file";
            return Err(Kind::Config.because("bad-config", cause).next("Take one of them out."));
        }
        Ok(settings)
    }

    pub fn proof(&self) -> Option<ProofSource> {
        ProofSource::of(self.proof_command.clone(), self.proof_file.clone())
    }
}
