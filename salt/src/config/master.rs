use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{AccessFlags, Uid, User, access};
use saltward_base::durable::Owner;
use saltward_base::{Failure, Kind, Result, text};
use saltward_proto::KeyId;

use super::files::{self, Loaded};
use super::options::{Options, is_looked_up};
use super::sign_in::{self, USUAL_PORT};
use crate::bus::Endpoint;
use crate::rights::{Right, has_right};
use crate::{CacheOptions, Folder, HashType, KeyText, PlainKey, RunningMaster};

/// What saltward needs of a master's configuration, with Salt's defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MasterConfig {
    pub config_dir: PathBuf,
    /// The folder that holds `minions/`: `pki_dir`, or a cluster's shared one.
    pub key_dir: PathBuf,
    pub cluster_id: Option<String>,
    pub public_key_file: PathBuf,
    pub cache_dir: PathBuf,
    pub user: Option<String>,
    pub id: Option<String>,
    pub hash_type: HashType,
    pub(crate) interface: String,
    pub port: u16,
    pub(crate) publish_port: u16,
    pub loop_interval: Duration,
    pub rotate_aes_key: bool,
    pub preserve_minion_cache: bool,
    pub cache: CacheOptions,
    pub auto_accept: bool,
    pub open_mode: bool,
    pub autoreject_file: Option<PathBuf>,
    pub event_source: Endpoint,
    pub event_sink: Endpoint,
    /// Whether it is the master of syndics.
    pub order_masters: bool,
    /// With `master_sign_pubkey`, the public half of the key that signs the master's own.
    pub signing_key_file: Option<PathBuf>,
    pub transport: String,
    pub uses_tls: bool,
    pub(crate) tls_files: Option<TlsFiles>,
    pub max_minions: Option<usize>,
    /// Why each included file that Salt skips was skipped.
    pub skipped: Vec<Failure>,
}

/// The certificate and key of the `ssl` option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    fn of(options: &Options) -> Option<Self> {
        let certificate = options.text_in("ssl", "certfile")?;
        let key = options.text_in("ssl", "keyfile").unwrap_or(certificate);
        Some(Self { certificate: certificate.into(), key: key.into() })
    }
}

impl MasterConfig {
    /// As Salt's files have it.
    pub fn load(config_dir: &Path) -> Result<Self> {
        Self::load_as_running(config_dir, &RunningMaster::default())
    }

    /// As Salt's files have it, except where the master has said otherwise.
    pub fn load_as_running(config_dir: &Path, running: &RunningMaster) -> Result<Self> {
        let Loaded { mut options, skipped, .. } = files::load(config_dir, "master", None)?;
        options.follow(running);
        check_keys_are_files(&options, "master")?;
        let or =
            |name, default: &str| Ok::<_, Failure>(options.path(name)?.unwrap_or_else(|| default.into()));

        let pki_dir = options.under_root(&or("pki_dir", "/etc/salt/pki/master")?)?;
        let cache_dir = or("cachedir", "/var/cache/salt/master")?;
        let mut sock_dir = or("sock_dir", "/var/run/salt/master")?;
        // Salt's own guard against a socket path that is too long.
        let length = |path: &Path| path.to_string_lossy().chars().count();
        if !running.has_answered() && length(&sock_dir) > length(&cache_dir) + 10 {
            sock_dir = cache_dir.join(".salt-unix");
        }
        let endpoint = |file: &str, port_option: &str, port: u16| {
            Ok::<_, Failure>(match options.text("ipc_mode")? {
                Some("tcp") => {
                    Endpoint::Tcp((Ipv4Addr::LOCALHOST, options.number(port_option)?.unwrap_or(port)).into())
                }
                _ => Endpoint::Unix(options.under_root(&sock_dir)?.join(file)),
            })
        };
        let cluster_id = options.text("cluster_id")?.map(str::to_owned);
        let (key_dir, public_key) = match &cluster_id {
            Some(_) => {
                let shared = options.text("cluster_pki_dir")?.filter(|folder| !folder.is_empty());
                (shared.map_or_else(|| pki_dir.clone(), PathBuf::from), "cluster.pub")
            }
            None => (pki_dir.clone(), "master.pub"),
        };
        let signing_key =
            pki_dir.join(format!("{}.pub", options.text("master_sign_key_name")?.unwrap_or("master_sign")));
        let autoreject_file = options.path("autoreject_file")?;
        let domain = options.domain()?;
        Ok(Self {
            config_dir: config_dir.to_owned(),
            public_key_file: key_dir.join(public_key),
            key_dir,
            cluster_id,
            cache_dir: options.under_root(&cache_dir)?,
            user: options.text("user")?.map(str::to_owned),
            // If the id is looked up, Salt is asked for it.
            id: options.id()?.filter(|id| !is_looked_up(id)).map(|id| domain.qualify(&id)),
            hash_type: options.hash_type()?,
            interface: options.text("interface").ok().flatten().unwrap_or("0.0.0.0").to_owned(),
            port: options.number("ret_port")?.unwrap_or(USUAL_PORT),
            publish_port: options.number("publish_port").ok().flatten().unwrap_or(4505),
            loop_interval: Duration::from_secs(options.number("loop_interval")?.unwrap_or(60).min(86_400)),
            rotate_aes_key: options.flag("rotate_aes_key", true)?,
            preserve_minion_cache: options.flag("preserve_minion_cache", false)?,
            cache: CacheOptions::of(&options),
            auto_accept: options.is_exactly_true("auto_accept")?,
            open_mode: options.is_exactly_true("open_mode")?,
            autoreject_file: autoreject_file.map(|path| options.under_root(&path)).transpose()?,
            event_source: endpoint("master_event_pub.ipc", "tcp_master_pub_port", 4512)?,
            event_sink: endpoint("master_event_pull.ipc", "tcp_master_pull_port", 4513)?,
            order_masters: options.flag("order_masters", false)?,
            signing_key_file: options.flag("master_sign_pubkey", false)?.then_some(signing_key),
            transport: sign_in::transport(&options)?,
            uses_tls: options.flag("ssl", false)?,
            tls_files: TlsFiles::of(&options),
            max_minions: options.number("max_minions").unwrap_or_default().filter(|&most| most > 0),
            skipped,
        })
    }

    /// What `master.pub` holds, which need not be [the key in use](RunningMaster::key).
    pub(crate) fn public_key(&self) -> Result<Option<PlainKey>> {
        Ok(text::read(&self.public_key_file)?.and_then(|text| PlainKey::from_text(&text)))
    }

    /// The key that signs the master's own. It need not be on the master, which can hold just the signature.
    pub fn signing_key(&self) -> Option<KeyId> {
        KeyText::found(&text::read(self.signing_key_file.as_ref()?).ok()??).map(|key| key.id())
    }

    /// Who the master runs as, and so must own every file that it is given.
    pub fn owner(&self) -> Result<Owner> {
        match self.user.as_deref().and_then(|name| User::from_name(name).ok().flatten()) {
            Some(user) if !user.uid.is_root() => Ok(Owner { uid: user.uid.as_raw(), gid: user.gid.as_raw() }),
            _ => Owner::of(&self.key_dir),
        }
    }

    /// Checks that both this process and the master can change what saltward has to change.
    pub fn check_usable(&self) -> Result<()> {
        self.check_key_dir()?;
        let owner = self.owner()?;
        let folders = Folder::ALL.map(|folder| self.key_dir.join(folder.name()));
        let paths = [&self.key_dir].into_iter().chain(&folders).chain([&self.cache_dir]);
        for path in paths.filter(|path| !matches!(path.try_exists(), Ok(false))) {
            if let Err(error) = access(path, AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK) {
                return Err(self.unusable(path, Uid::effective().as_raw(), "write to", error.desc()));
            }
            // For this process the kernel has just answered.
            if owner.uid != Uid::effective().as_raw() && !has_right(owner, path, Right::Change) {
                return Err(self.unusable(path, owner.uid, "write to", "its owner or mode forbids it"));
            }
        }
        Ok(())
    }

    /// Checks that there is a key store to read.
    pub fn check_key_dir(&self) -> Result<()> {
        let accepted = self.key_dir.join(Folder::Accepted.name());
        match fs::read_dir(&accepted) {
            Ok(_) => Ok(()),
            Err(error) => {
                let failure = self.unusable(&accepted, Uid::effective().as_raw(), "read", &error.to_string());
                Err(match error.kind() {
                    std::io::ErrorKind::NotFound => failure.next(format_args!(
                        "Start salt-master once, so that it makes its folders, or check --salt-config-dir ({}).",
                        self.config_dir.display()
                    )),
                    _ => failure,
                })
            }
        }
    }

    fn unusable(&self, path: &Path, uid: u32, action: &str, cause: &str) -> Failure {
        let master = self.user.clone().or_else(|| self.owner().ok().map(|owner| user_name(owner.uid)));
        let master = master.unwrap_or_else(|| "root".into());
        Kind::Config
            .because(
                "store-unusable",
                format_args!("user {} cannot {action} {}: {cause}", user_name(uid), path.display()),
            )
            .next(format_args!("Run saltward as the master's user, {master}, and let that user write there."))
    }
}

/// Salt 3008 can keep its keys elsewhere.
pub(super) fn check_keys_are_files(options: &Options, role: &str) -> Result<()> {
    match options.text("keys.cache_driver")? {
        None | Some("localfs_key") => Ok(()),
        Some(driver) => Err(Kind::Config
            .because(
                "unsupported-key-store",
                format_args!(
                    "keys.cache_driver has Salt keep its keys in {driver}, where files have no effect"
                ),
            )
            .next(format_args!(
                "saltward needs Salt's default store. Remove that option from the {role}'s config."
            ))),
    }
}

pub fn user_name(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

#[cfg(test)]
mod tests {
    use super::super::files::tests::folder_with;
    use super::*;

    fn load(text: &str) -> Result<MasterConfig> {
        MasterConfig::load(folder_with(&[("master", text)]).path())
    }

    #[test]
    fn a_store_that_ignores_files_is_refused_by_name() {
        assert!(load("keys.cache_driver: mmap_key").unwrap_err().message.contains("mmap_key"));
    }

    #[test]
    fn a_cluster_uses_its_shared_folder() {
        assert_eq!(load("cluster_id: c\ncluster_pki_dir: /shared").unwrap().key_dir, Path::new("/shared"));
        assert_eq!(load("cluster_pki_dir: /shared").unwrap().key_dir, Path::new("/etc/salt/pki/master"));
    }

    #[test]
    fn a_long_socket_folder_moves_into_the_cache() {
        let config = load("cachedir: /c\nsock_dir: /a/long/way/down").unwrap();
        assert_eq!(config.event_source, Endpoint::Unix("/c/.salt-unix/master_event_pub.ipc".into()));
    }
}
