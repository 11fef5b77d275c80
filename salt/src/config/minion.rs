use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use saltward_base::durable::{self, NewFile, Owner};
use saltward_base::{Kind, Result, text};
use saltward_proto::MinionId;

use super::files::Options;
use crate::HashType;

/// Where saltward's own settings for the minion go, under the config folder.
const OWN_FILE: &str = "minion.d/saltward.conf";

/// A minion's configuration, with what an operator wrote kept apart from what saltward wrote.
#[derive(Debug)]
pub struct MinionConfig {
    pub pki_dir: PathBuf,
    pub key_bits: usize,
    pub hash_type: HashType,
    /// Who must own the key files, where that is not whoever runs the agent.
    pub owner: Option<Owner>,
    pub id_cache: PathBuf,
    pub own_file: PathBuf,
    operators: Options,
    own: Options,
}

/// What saltward would have the minion use, where Salt lacks it.
#[derive(Debug)]
pub struct OwnSettings<'a> {
    pub id: &'a MinionId,
    /// Host and port. `None` leaves a minion that already finds its master alone.
    pub master: Option<(&'a str, u16)>,
}

impl MinionConfig {
    pub fn load(config_dir: &Path) -> Result<Self> {
        let config_dir = std::path::absolute(config_dir).unwrap_or_else(|_| config_dir.to_owned());
        let own_file = config_dir.join(OWN_FILE);
        let operators = Options::load(&config_dir, "minion", Some(&own_file))?;
        let user = operators.user.as_deref().and_then(|name| User::from_name(name).ok().flatten());
        Ok(Self {
            pki_dir: operators
                .under_root(operators.pki_dir.as_deref().unwrap_or(Path::new("/etc/salt/pki/minion"))),
            key_bits: operators.keysize.unwrap_or(2048),
            hash_type: operators.hash_type.unwrap_or_default(),
            owner: user
                .filter(|_| Uid::effective().is_root())
                .map(|user| Owner { uid: user.uid.into(), gid: user.gid.into() }),
            id_cache: operators.under_root(Path::new("/etc/salt/minion_id")),
            // It is rewritten whole, so damage to it is no reason to stop.
            own: Options::read(&own_file).unwrap_or_default(),
            own_file,
            operators,
        })
    }

    /// The id that an operator configured, as Salt will use it.
    pub fn operators_id(&self) -> Option<String> {
        self.operators.id.as_deref().map(|id| self.operators.qualified(id))
    }

    /// The id that the minion would start with today, unless it has to guess.
    pub fn current_id(&self) -> Result<Option<String>> {
        let written = self.own.id.as_ref().or(self.operators.id.as_ref());
        let id = match written {
            Some(id) => Some(id.clone()),
            None if self.operators.minion_id_caching == Some(false) => None,
            None => text::read(&self.id_cache)?
                .and_then(|text| text.lines().next().map(|line| line.trim().to_owned()))
                .filter(|id| !id.is_empty() && id != "localhost"),
        };
        Ok(id.map(|id| self.qualified(&id)))
    }

    /// What Salt turns a configured `id` into.
    pub fn qualified(&self, id: &str) -> String {
        self.operators.qualified(id)
    }

    pub fn has_master(&self) -> bool {
        self.operators.master.is_some() || self.own.master.is_some()
    }

    /// Makes saltward's file hold just what the operator's files lack.
    pub fn write_own(&self, settings: &OwnSettings<'_>) -> Result<()> {
        let old = text::read(&self.own_file)?.unwrap_or_default();
        let mut lines = vec![
            "# Written by saltward-agent, which drops a line once another file has that setting.".to_owned(),
        ];
        if self.operators.id.is_none() {
            lines.push(format!("id: {}", quoted(settings.id.as_str())));
        }
        if self.operators.master.is_none() {
            match settings.master {
                Some((host, port)) => {
                    lines.push(format!("master: {}", quoted(host)));
                    lines.extend(
                        (port != 4506 && self.operators.master_port.is_none())
                            .then(|| format!("master_port: {port}")),
                    );
                }
                None => {
                    lines.extend(old.lines().filter(|line| line.starts_with("master")).map(str::to_owned))
                }
            }
        }
        if self.operators.rejected_retry.is_none() {
            lines.push("rejected_retry: True".into());
        }
        let new = lines.join("\n") + "\n";
        if new != old {
            durable::make_folder(self.own_file.parent().unwrap_or(Path::new(".")), 0o755)?;
            NewFile::with_mode(0o644).write(&self.own_file, new)?;
        }
        Ok(())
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
            None if qualified != id.as_str() => mismatch(
                format!("append_domain in Salt's config would turn the id {id} into {qualified}"),
                "Enrol the full name.",
            ),
            None if self.operators.default_include.is_some() && !self.reads_own_file() => mismatch(
                format!("default_include in Salt's config leaves out {}", self.own_file.display()),
                "Include that file, or set the id in Salt's config yourself.",
            ),
            _ => Ok(()),
        }
    }

    fn reads_own_file(&self) -> bool {
        [&self.operators.default_include, &self.operators.include]
            .into_iter()
            .flatten()
            .any(|patterns| patterns.would_match(&self.own_file, OWN_FILE))
    }
}

/// In single quotes YAML has one escape, and rewrites nothing.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::super::files::tests::folder_with;
    use super::*;

    #[test]
    fn any_id_is_read_back_as_it_was_written() {
        let folder = folder_with(&[("minion", "root_dir: @")]);
        for id in ["007", "yes", "it's", "a: b #c", "{x}", "null", "é"] {
            let settings = OwnSettings { id: &id.parse().unwrap(), master: None };
            MinionConfig::load(folder.path()).unwrap().write_own(&settings).unwrap();
            assert_eq!(MinionConfig::load(folder.path()).unwrap().current_id().unwrap().unwrap(), id);
        }
    }

    #[test]
    fn only_what_salt_lacks_is_written() {
        let folder = folder_with(&[("minion", "id: web1\nmaster: [a, b]")]);
        let config = MinionConfig::load(folder.path()).unwrap();
        config.write_own(&OwnSettings { id: &"web1".parse().unwrap(), master: Some(("c", 1)) }).unwrap();
        let text = std::fs::read_to_string(&config.own_file).unwrap();
        assert_eq!(text.lines().skip(1).collect::<Vec<_>>(), ["rejected_retry: True"]);
    }

    #[test]
    fn the_cached_id_counts_last_and_gets_the_domain() {
        let folder = folder_with(&[
            ("minion", "root_dir: @\nappend_domain: example"),
            ("etc/salt/minion_id", "\u{feff}web1\r\nx"),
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
}
