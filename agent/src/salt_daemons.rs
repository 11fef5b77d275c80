//! The Salt daemons of this machine: minions, a syndic and proxies. Any of them may use the same key file.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use saltward_base::{Kind, Result};
use saltward_proto::messages::Terms;
use saltward_proto::{MinionId, Token, TokenKind};
use saltward_salt::{Build, BuildPaths, MinionConfig, PathSource, ProxyConfig};
use tokio::time::{Instant, sleep};

use crate::key_files::{KeyFiles, PRIVATE, SYNDIC_MASTER};
use crate::machine::Machine;
use crate::salt_processes::{Daemon, is_same, running_daemons};

/// How long a minion that is starting has to make its key. One that cannot find its master makes none.
const KEY_WAIT: Duration = Duration::from_secs(10);
const KEY_POLL: Duration = Duration::from_millis(50);

pub struct SaltDaemons<'a> {
    salt: &'a MinionConfig,
    daemons: Vec<Daemon>,
}

impl<'a> SaltDaemons<'a> {
    pub fn of(salt: &'a MinionConfig) -> Self {
        Self { salt, daemons: running_daemons().collect() }
    }

    fn running(&self, program: &'static str) -> impl Iterator<Item = &Daemon> {
        self.daemons.iter().filter(move |daemon| daemon.program == program)
    }

    /// The paths of the Salt that uses `config_dir`, going by a daemon that runs with it.
    fn build_for(&self, config_dir: &Path) -> BuildPaths {
        let is_known = |daemon: &&Daemon| {
            is_same(&daemon.config_dir, config_dir) && daemon.build.source != PathSource::NotFound
        };
        match (self.daemons.iter().find(is_known), Build::named_by(config_dir)) {
            (Some(daemon), _) => daemon.build.clone(),
            (None, Some(build)) if build != self.salt.build.build => build.into(),
            (None, _) => self.salt.build.clone(),
        }
    }

    fn minion_in(&self, config_dir: &Path) -> Result<MinionConfig> {
        MinionConfig::load_for(self.build_for(config_dir), config_dir)
    }

    fn proxy_in(&self, config_dir: &Path) -> Result<ProxyConfig> {
        ProxyConfig::load(&self.build_for(config_dir), config_dir)
    }

    /// The config folder of another minion with this key file: one that runs, has an agent, or lies beside this one.
    pub fn minion_with_this_key(&self) -> Option<PathBuf> {
        let beside = self.salt.config_dir.parent().and_then(|parent| fs::read_dir(parent).ok());
        let beside = beside.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut folders: Vec<_> = beside.filter(|folder| folder.join("minion").is_file()).collect();
        folders.extend(self.running("salt-minion").map(|daemon| daemon.config_dir.clone()));
        folders.extend(KeyFiles(self.salt).recorded_config_dirs());
        folders.retain(|folder| !is_same(folder, &self.salt.config_dir));
        folders.sort();
        folders
            .into_iter()
            .find(|folder| self.minion_in(folder).is_ok_and(|minion| self.is_this_key(&minion.pki_dir)))
    }

    fn proxies(&self) -> impl Iterator<Item = ProxyConfig> {
        let folders =
            self.running("salt-proxy").map(|daemon| &daemon.config_dir).chain([&self.salt.config_dir]);
        folders.filter_map(|folder| self.proxy_in(folder).ok())
    }

    fn running_syndic(&self) -> Option<&Daemon> {
        let has_this_key = |daemon: &&Daemon| {
            self.minion_in(&daemon.config_dir)
                .is_ok_and(|config| is_same(&config.pki_dir, &self.salt.pki_dir))
        };
        self.running("salt-syndic").find(has_this_key)
    }

    /// The command that restarts a syndic which runs with this minion's key. It is empty if none is known.
    pub fn syndic_restart(&self, machine: &Machine) -> Option<Vec<String>> {
        let is_the_usual_unit = self.running_syndic()?.cgroups.contains("/salt-syndic.service");
        let usual =
            || is_the_usual_unit.then(|| ["systemctl", "restart", "salt-syndic"].map(String::from).into());
        Some(machine.settings.restart_syndic.clone().or_else(usual).unwrap_or_default())
    }

    /// Salt's deb starts the minion. While Salt 3008 makes its first key, it overwrites any key that appears.
    pub async fn let_minion_make_its_key(&self) {
        let has_key = || KeyFiles(self.salt).path(PRIVATE).exists();
        let is_own = |daemon: &Daemon| is_same(&daemon.config_dir, &self.salt.config_dir);
        if has_key() || !self.running("salt-minion").any(is_own) {
            return;
        }
        tracing::info!("waiting for the running minion to make its key");
        let deadline = Instant::now() + KEY_WAIT;
        while !has_key() && Instant::now() < deadline {
            sleep(KEY_POLL).await;
        }
    }

    /// Refuses to make a first key while a minion runs whose config folder is not known.
    pub fn check_no_minion_runs(&self) -> Result<()> {
        if self.running("salt-minion").next().is_none() {
            return Ok(());
        }
        Err(Kind::Config
            .because(
                "bad-salt-config",
                format_args!("a minion is running, but has no key in {}", self.salt.pki_dir.display()),
            )
            .next("Its unit does not show which config folder it uses. Set salt-config-dir in agent.toml."))
    }

    /// Refuses to enrol a key that this minion would not use, in place of the one that it does use.
    pub fn check_key_is_not_elsewhere(&self, token: Option<&Token>) -> Result<()> {
        let pki_dir = &self.salt.pki_dir;
        let refuse = |cause: String| {
            Err(Kind::Config
                .because("bad-salt-config", cause)
                .next("Set pki_dir in Salt's config to the folder that it uses."))
        };
        if let Ok(running) = self.minion_in(&self.salt.config_dir)
            && !is_same(&running.pki_dir, pki_dir)
        {
            let (used, expected) = (running.pki_dir.display(), pki_dir.display());
            return refuse(format!(
                "the running Salt was built to keep its key in {used}, not in {expected}"
            ));
        }
        // Salt makes its key folder at each start, and writes the schedule once it has signed in. Only a grant
        // replaces a key that works.
        let is_unseen = self.salt.build.source == PathSource::NotFound
            && !self.salt.sets_pki_dir
            && !pki_dir.exists()
            && self.salt.own_file.with_file_name("_schedule.conf").exists();
        if is_unseen && token.is_some_and(|token| token.kind == TokenKind::Grant) {
            return refuse(format!(
                "this minion has signed in before, but salt-minion is not in PATH, and {} does not exist",
                pki_dir.display()
            ));
        }
        Ok(())
    }

    /// Refuses an id that a proxy of this machine has, since the master can accept only one key for it.
    pub fn check_no_proxy_has_id(&self, id: &MinionId) -> Result<()> {
        let runs_here = |daemon: &Daemon| {
            daemon.proxy_id.as_deref() == Some(id.as_str())
                && is_same(&daemon.config_dir, &self.salt.config_dir)
        };
        let is_in_config =
            self.proxy_in(&self.salt.config_dir).is_ok_and(|proxy| proxy.has_proxy(id.as_str()));
        if is_in_config || self.running("salt-proxy").any(runs_here) {
            return Err(Kind::Config
                .because(
                    "proxy-id",
                    format_args!("{id} is a proxy minion of this machine, and has a key of its own"),
                )
                .next(
                    "Enrol the machine's own minion. A proxy needs no agent: approve its key on the master.",
                ));
        }
        Ok(())
    }

    fn is_this_key(&self, pki_dir: &Path) -> bool {
        is_same(&pki_dir.join(PRIVATE), &KeyFiles(self.salt).path(PRIVATE))
    }

    fn refuse_shared_key(&self, user: impl Display, next: &str) -> Result<()> {
        let path = KeyFiles(self.salt).path(PRIVATE);
        let cause = format!("{user} also uses {}, so it stays as it is", path.display());
        Err(Kind::Config.because("shared-key-file", cause).next(next))
    }

    /// Refuses to remove a key that another running minion or proxy uses. For an image they have all been
    /// stopped.
    pub fn check_none_runs_with_this_key(&self) -> Result<()> {
        let pki_dir = |daemon: &Daemon| match daemon.program.as_str() {
            "salt-proxy" => self.proxy_in(&daemon.config_dir).ok().map(|proxy| proxy.pki_dir),
            _ if is_same(&daemon.config_dir, &self.salt.config_dir) => None,
            _ => self.minion_in(&daemon.config_dir).ok().map(|minion| minion.pki_dir),
        };
        match self.daemons.iter().find(|daemon| pki_dir(daemon).is_some_and(|dir| self.is_this_key(&dir))) {
            Some(Daemon { program, config_dir, .. }) => self.refuse_shared_key(
                format_args!("the running {program} in {}", config_dir.display()),
                "Give that one a pki_dir of its own, with a copy of the key. For an image, stop it.",
            ),
            None => Ok(()),
        }
    }

    /// Refuses to change the key if another daemon would then be locked out.
    pub fn check_all_can_use_new_key(&self, machine: &Machine, terms: &Terms) -> Result<()> {
        let files = KeyFiles(self.salt);
        if let Some(folder) = self.minion_with_this_key() {
            let user = format!("the minion in {}", folder.display());
            return self.refuse_shared_key(user, "Give each minion a pki_dir of its own.");
        }
        if self.proxies().any(|proxy| self.is_this_key(&proxy.pki_dir)) {
            return self.refuse_shared_key("a proxy minion", "Give the proxies a pki_dir of their own.");
        }
        let restart = self.syndic_restart(machine);
        if restart.is_none() && !files.path(SYNDIC_MASTER).exists() {
            return Ok(());
        }
        let masters = self.salt.syndic_masters()?.map_or(Some(0), |masters| Some(masters?.len()));
        let is_only_here = files.syndic_trusts(terms) && masters.is_some_and(|count| terms.covers(count));
        match restart {
            None if masters == Some(0) => Ok(()),
            _ if !is_only_here => self.refuse_shared_key(
                "a syndic, whose master would not learn of a new key,",
                "Change that key by hand, on each master that accepts it.",
            ),
            Some(command) if command.is_empty() => self.refuse_shared_key(
                "a running syndic",
                "Set restart-syndic in agent.toml, or stop the syndic first.",
            ),
            _ => Ok(()),
        }
    }
}
