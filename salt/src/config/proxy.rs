//! Where the proxy minions of a config folder keep their files.

use std::path::{Path, PathBuf};

use saltward_base::Result;

use super::{BuildPaths, files};

#[derive(Debug)]
pub struct ProxyConfig {
    /// One for all of a host's proxies, unless each has a folder in it.
    pub pki_dir: PathBuf,
    /// Holds a folder for each proxy that has ever run.
    cache_dir: PathBuf,
    id: Option<String>,
}

impl ProxyConfig {
    pub fn load(build: &BuildPaths, config_dir: &Path) -> Result<Self> {
        let options = files::load(config_dir, "proxy", None)?.options;
        let folder = |name, default| build.under_root(&options, &options.path(name)?.unwrap_or(default));
        Ok(Self {
            pki_dir: folder("pki_dir", build.default_pki_dir(&options, "proxy")?)?,
            cache_dir: folder("cachedir", build.cache_dir.join("proxy"))?,
            id: options.id()?,
        })
    }

    /// Whether a proxy with a key has run here as `id`, or is configured to.
    pub fn has_proxy(&self, id: &str) -> bool {
        let has_key = [self.pki_dir.clone(), self.pki_dir.join(id)]
            .iter()
            .any(|folder| folder.join("minion.pem").exists());
        has_key && (self.id.as_deref() == Some(id) || self.cache_dir.join(id).is_dir())
    }
}
