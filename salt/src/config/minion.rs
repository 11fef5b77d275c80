use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use saltward_base::durable::Owner;
use saltward_base::{IoContext, Kind, Result, text};
use saltward_proto::MinionId;

use super::files::{self, Loaded};
use super::options::{Domain, Options, is_looked_up, unusable};
use super::sign_in::{MasterAddress, SignInOptions};
use super::yaml::Value;
use super::{BuildPaths, master, own_file};
use crate::HashType;

/// Salt's default paths are fixed when it is built, and `-c` does not move them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Build {
    #[default]
    Usual,
    /// The Salt Bundle of Uyuni and SUSE Manager.
    Bundle,
}

impl Build {
    /// The build whose own config folder has that name.
    pub fn named_by(config_dir: &Path) -> Option<Self> {
        [Self::Usual, Self::Bundle].into_iter().find(|build| config_dir.ends_with(build.folder_name()))
    }

    fn folder_name(self) -> &'static str {
        match self {
            Self::Usual => "salt",
            Self::Bundle => "venv-salt-minion",
        }
    }

    pub fn config_dir(self) -> PathBuf {
        Path::new("/etc").join(self.folder_name())
    }

    /// The name of its minion's program, and of its unit.
    pub fn minion(self) -> &'static str {
        match self {
            Self::Usual => "salt-minion",
            Self::Bundle => "venv-salt-minion",
        }
    }
}

/// A minion's configuration, with what an operator wrote kept apart from what saltward wrote.
#[derive(Debug)]
pub struct MinionConfig {
    pub config_dir: PathBuf,
    pub build: BuildPaths,
    pub pki_dir: PathBuf,
    /// Whether `pki_dir` is from the config, and so does not depend on how Salt was built.
    pub sets_pki_dir: bool,
    pub key_bits: usize,
    pub hash_type: HashType,
    /// Who must own the key files, where that is not whoever runs the agent.
    pub owner: Option<Owner>,
    pub id_cache: PathBuf,
    pub own_file: PathBuf,
    pub sign_in: SignInOptions,
    /// Which of the options in saltward's file an operator has set.
    pub(super) set_by_operator: Vec<&'static str>,
    operators_id: Option<String>,
    pub(super) own_id: Option<String>,
    has_own_master: bool,
    domain: Domain,
    pub(super) caches_id: bool,
    reads_own_file: bool,
    /// `append_minionid_config_dirs` gives each id a key folder of its own.
    pki_dir_has_id: bool,
}

impl MinionConfig {
    pub fn load(config_dir: &Path) -> Result<Self> {
        Self::load_for(Build::named_by(config_dir).unwrap_or_default(), config_dir)
    }

    pub fn load_for(build: impl Into<BuildPaths>, config_dir: &Path) -> Result<Self> {
        let build = build.into();
        let config_dir = std::path::absolute(config_dir).unwrap_or_else(|_| config_dir.to_owned());
        let own_file = config_dir.join(own_file::PATH);
        let Loaded { mut options, skipped, would_read_exception: reads_own_file } =
            files::load(&config_dir, "minion", Some(&own_file))?;
        master::check_keys_are_files(&options, "minion")?;

        let operators_id = options.id()?;
        let is_set = |name: &&str| if *name == "id" { operators_id.is_some() } else { options.has(name) };
        let set_by_operator: Vec<_> = own_file::OPTIONS.into_iter().filter(is_set).collect();
        let own = own_options(&own_file, &set_by_operator).filter(|_| reads_own_file).unwrap_or_default();
        options.replace_with(&own);

        let user = options.text("user")?.and_then(|name| User::from_name(name).ok().flatten());
        let mut config = Self {
            pki_dir: PathBuf::new(),
            sets_pki_dir: options.has("pki_dir"),
            key_bits: options.number("keysize")?.unwrap_or(2048),
            hash_type: options.hash_type()?,
            owner: user
                .filter(|_| Uid::effective().is_root())
                .map(|user| Owner { uid: user.uid.into(), gid: user.gid.into() }),
            id_cache: build.id_cache(&options)?,
            sign_in: SignInOptions::of(&options, skipped),
            own_id: own.id().unwrap_or_default(),
            has_own_master: own.has("master"),
            domain: options.domain()?,
            caches_id: options.flag("minion_id_caching", true)?,
            pki_dir_has_id: has_pki_dir_for_each_id(&options)?,
            config_dir,
            build,
            own_file,
            set_by_operator,
            operators_id,
            reads_own_file,
        };
        config.pki_dir = config.find_pki_dir(&options)?;
        Ok(config)
    }

    /// The config as its files are now, for the same installation of Salt.
    pub fn read_again(&self) -> Result<Self> {
        Self::load_for(self.build.clone(), &self.config_dir)
    }

    fn find_pki_dir(&self, options: &Options) -> Result<PathBuf> {
        let mut path = options.path("pki_dir")?.unwrap_or(self.build.default_pki_dir(options, "minion")?);
        if self.pki_dir_has_id {
            let unknown =
                || unusable("id", "is not known, though append_minionid_config_dirs puts it in pki_dir");
            path.push(self.current_id()?.ok_or_else(unknown)?);
        }
        let path = self.build.under_root(options, &path)?;
        if !options.has("pki_dir") && !self.pki_dir_has_id {
            self.build.check_default_pki_dir(options, &self.config_dir, &path)?;
        }
        Ok(path)
    }

    /// Whether Salt looks its id up when it starts, so that saltward cannot know it.
    pub fn looks_up_id(&self) -> bool {
        self.operators_id.as_deref().is_some_and(is_looked_up)
    }

    /// The id that an operator configured, as Salt will use it.
    pub fn operators_id(&self) -> Option<String> {
        self.operators_id.as_deref().filter(|id| !is_looked_up(id)).map(|id| self.qualified(id))
    }

    /// The id that the minion would start with today, unless it has to guess or to look it up.
    pub fn current_id(&self) -> Result<Option<String>> {
        match (&self.operators_id, &self.own_id) {
            (Some(_), _) => Ok(self.operators_id()),
            (None, Some(id)) => Ok(Some(self.qualified(id))),
            (None, None) => self.cached_id(),
        }
    }

    /// Salt keeps a byte-order mark as part of the id, so this does too.
    pub fn cached_id(&self) -> Result<Option<String>> {
        let bytes =
            std::fs::read(&self.id_cache).if_present("read", &self.id_cache)?.filter(|_| self.caches_id);
        let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
        let id = text.split(['\n', '\r']).next().map(str::trim);
        Ok(id.filter(|id| !id.is_empty() && *id != "localhost").map(|id| self.qualified(id)))
    }

    /// What Salt turns a configured `id` into.
    pub fn qualified(&self, id: &str) -> String {
        self.domain.qualify(id)
    }

    pub fn has_master(&self) -> bool {
        self.set_by_operator.contains(&"master") || self.has_own_master
    }

    /// Whether the `master` that the minion uses is one that saltward wrote.
    pub fn has_own_master(&self) -> bool {
        self.has_own_master
    }

    /// Refuses an id that the minion would not end up using.
    pub fn check_will_use(&self, id: &MinionId) -> Result<()> {
        let mismatch =
            |message: String, next: &str| Err(Kind::Config.because("id-mismatch", message).next(next));
        let qualified = self.qualified(id.as_str());
        match self.operators_id() {
            Some(configured) if configured != id.as_str() => mismatch(
                format!("Salt's config gives this minion the id {configured}, not {id}"),
                "Make the two agree. Quote an id such as 007 or yes in Salt's config, or YAML rewrites it.",
            ),
            _ if self.looks_up_id() || self.current_id()?.as_deref() == Some(id.as_str()) => Ok(()),
            _ if qualified != id.as_str() => mismatch(
                format!("append_domain in Salt's config would turn the id {id} into {qualified}"),
                "Enrol the full name.",
            ),
            _ if !self.reads_own_file => mismatch(
                format!("default_include in Salt's config leaves out {}", self.own_file.display()),
                "Include that file, or set the id in Salt's config yourself.",
            ),
            _ if self.pki_dir_has_id => mismatch(
                format!("append_minionid_config_dirs in Salt's config would give {id} another key folder"),
                "Set the id in Salt's config first.",
            ),
            _ => Ok(()),
        }
    }

    /// The masters above the syndic that is configured in this folder, which signs in with this minion's key.
    /// The inner `None` is for masters that only Salt can work out.
    pub fn syndic_masters(&self) -> Result<Option<Option<Vec<MasterAddress>>>> {
        let mut options = files::load(&self.config_dir, "master", None)?.options;
        options.replace_with(&files::load(&self.config_dir, "minion", None)?.options);
        // Salt's default, which is how a master says that it is no syndic.
        let is_set = options
            .raw("syndic_master")
            .is_some_and(|master| master.is_true() && master.printed().as_deref() != Some("masterofmasters"));
        Ok(is_set.then(|| MasterAddress::list(&options, "syndic_master", &["syndic_master_port"])))
    }
}

/// Damage to saltward's own file is not an error, since the file is written again.
fn own_options(path: &Path, set_by_operator: &[&str]) -> Option<Options> {
    let text = text::read(path).ok()??;
    let mut entries = own_file::entries(&text);
    entries.retain(|entry| !own_file::overrides(set_by_operator, entry));
    files::parse(&entries.join("\n")).ok()
}

fn has_pki_dir_for_each_id(options: &Options) -> Result<bool> {
    match options.raw("append_minionid_config_dirs") {
        Some(Value::List(options)) => Ok(options.contains(&Value::Text("pki_dir".into()))),
        // Salt goes through a text letter by letter, and so finds no option in it.
        Some(Value::Text(_)) | None => Ok(false),
        Some(_) => Err(unusable("append_minionid_config_dirs", "is not a list")),
    }
}

#[cfg(test)]
mod tests {
    use super::super::files::tests::folder_with;
    use super::*;

    #[test]
    fn the_cached_id_counts_last_and_gets_the_domain() {
        let folder = folder_with(&[
            ("minion", "root_dir: @\nappend_domain: example"),
            ("etc/salt/minion_id", "web1\r\nx"),
        ]);
        let config = MinionConfig::load(folder.path()).unwrap();
        assert_eq!(config.current_id().unwrap().unwrap(), "web1.example");
        assert!(config.check_will_use(&"other.example".parse().unwrap()).is_ok());
        assert_eq!(config.check_will_use(&"other".parse().unwrap()).unwrap_err().code, "id-mismatch");
    }

    #[test]
    fn an_id_in_a_file_that_salt_would_not_read_is_refused() {
        let check = |text| {
            MinionConfig::load(folder_with(&[("minion", text)]).path())
                .unwrap()
                .check_will_use(&"a".parse().unwrap())
        };
        assert!(check("default_include: minion.d/*.conf").is_ok());
        assert!(check("default_include: other.d/*.conf").is_err());
    }

    #[test]
    fn a_key_beside_the_config_is_not_passed_over_for_the_usual_folder() {
        let folder = folder_with(&[("minion", "root_dir: @"), ("pki/minion/minion.pem", "")]);
        assert!(MinionConfig::load(folder.path()).unwrap_err().message.contains("pki_dir"));
    }
}
