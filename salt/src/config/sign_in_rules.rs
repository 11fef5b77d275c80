//! Further options of a master that bear on sign-ins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use saltward_base::Result;

use super::files;
use super::options::Options;
use crate::{KeyKind, RunningMaster};

/// Those that count at each sign-in, with Salt's defaults filled in.
#[derive(Clone, Debug)]
pub(crate) struct SignInRules {
    pub autosign_file: Option<PathBuf>,
    /// How long a file may lie in `minions_autosign`. `None` if Salt never removes one.
    pub autosign_timeout: Option<Duration>,
    /// How long a file in `sessions` is used before it is written anew.
    pub session_lifetime: Duration,
    /// A cluster that shares no file system works out session keys, and keeps no files of them.
    pub derives_sessions: bool,
    /// `None` if `key_type` names a kind that saltward does not know.
    pub key_kind: Option<KeyKind>,
}

impl SignInRules {
    /// As the master has said, or else as its files have them.
    pub fn in_force(config_dir: &Path, running: &RunningMaster) -> Result<Self> {
        let mut options = Options::default();
        if running.has_answered() {
            options.follow(running);
        } else {
            options = files::load(config_dir, "master", None)?.options;
        }
        let autosign_file = options.path("autosign_file")?;
        let autosign_minutes: i64 = options.number("autosign_timeout")?.unwrap_or(120);
        let autosign_seconds = u64::try_from(autosign_minutes.saturating_mul(60)).unwrap_or(0);
        Ok(Self {
            autosign_file: autosign_file.map(|path| options.under_root(&path)).transpose()?,
            autosign_timeout: (autosign_seconds > 0).then(|| Duration::from_secs(autosign_seconds)),
            session_lifetime: Duration::from_secs(options.number("publish_session")?.unwrap_or(86_400)),
            derives_sessions: options.flag("cluster_id", false)?
                && options.flag("cluster_isolated_filesystem", false)?,
            key_kind: key_kind(&options)?,
        })
    }
}

/// What the master will want of its own key files at its next start. So these come from its files.
#[derive(Clone, Debug)]
pub(crate) struct StartRules {
    pub key_kind: Option<KeyKind>,
    /// Whether the master sends a signature of its key that was made beforehand.
    pub uses_stored_signature: bool,
    /// `master_pubkey_signature`, whose default differs between releases.
    pub signature_name: Option<String>,
}

impl StartRules {
    pub fn load(config_dir: &Path) -> Result<Self> {
        let options = files::load(config_dir, "master", None)?.options;
        Ok(Self {
            key_kind: key_kind(&options)?,
            uses_stored_signature: options.flag("master_sign_pubkey", false)?
                && options.flag("master_use_pubkey_signature", false)?,
            signature_name: options.text("master_pubkey_signature")?.map(str::to_owned),
        })
    }
}

fn key_kind(options: &Options) -> Result<Option<KeyKind>> {
    Ok(options.text("key_type")?.map_or(Some(KeyKind::Rsa), KeyKind::named))
}
