//! `agent.toml`. `docs/settings.md` explains each setting.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use saltward_base::{Failure, Kind, Result};
use saltward_proto::ssh::UserName;
use serde::Deserialize;

use crate::id_source::IdSource;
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
    pub id_command: Option<String>,
    /// From the flags of `enroll`. Unlike the two settings, it outranks a grant and Salt's config.
    #[serde(skip)]
    pub id_flag: Option<IdSource>,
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
            id_command: None,
            id_flag: None,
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
            return Err(sets_both("proof-command and proof-file"));
        }
        if settings.id_from_hostname && settings.id_command.is_some() {
            return Err(sets_both("id-from-hostname and id-command"));
        }
        if settings.id_command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err(Kind::Config
                .because("bad-config", "id-command in agent.toml is empty")
                .next("Take it out, or name a command."));
        }
        Ok(settings)
    }

    pub fn id_source(&self) -> Option<IdSource> {
        IdSource::of(self.id_from_hostname, self.id_command.clone())
    }

    pub fn proof(&self) -> Option<ProofSource> {
        ProofSource::of(self.proof_command.clone(), self.proof_file.clone())
    }
}

fn sets_both(names: &str) -> Failure {
    Kind::Config
        .because("bad-config", format_args!("agent.toml sets both {names}"))
        .next("Take one of them out.")
}
