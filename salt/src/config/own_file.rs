//! `minion.d/saltward.conf`: the one file of Salt's config that saltward writes. The id goes into Salt's own
//! `minion_id` where it can, since that is where operators change it and scripts remove it.

use std::path::Path;

use saltward_base::durable::{self, NewFile};
use saltward_base::{Result, text};
use saltward_proto::MinionId;

use super::sign_in::USUAL_PORT;
use super::{MinionConfig, files};

/// Under the config folder.
pub(super) const PATH: &str = "minion.d/saltward.conf";

/// All that saltward sets there.
pub(super) const OPTIONS: [&str; 4] = ["id", "master", "master_port", "rejected_retry"];

const HEADING: &str = "# Written by saltward-agent, which drops a line once another file has that setting.";

/// Begins the comment that says which id saltward has written to `minion_id`.
const ID_NOTE: &str = "# saltward-agent wrote this id to minion_id: ";

impl MinionConfig {
    /// Makes saltward's file hold just what the operator's files lack. `masters` are hosts and their port, and
    /// `None` leaves a minion that already finds its master alone.
    pub fn write_own(&self, id: &MinionId, masters: Option<(&[&str], u16)>) -> Result<()> {
        let old = text::read(&self.own_file)?.unwrap_or_default();
        let mut lines = vec![HEADING.to_owned()];
        // Lines that someone added stay, since the minion may need them. Damaged lines are dropped.
        let (own, added): (Vec<_>, Vec<_>) = entries(&old).into_iter().partition(|entry| {
            entry.starts_with(HEADING) || entry.starts_with(ID_NOTE) || OPTIONS.contains(&name_of(entry))
        });
        if files::parse(&format!("{}\nid: any", added.join("\n"))).is_ok() {
            lines.extend(added);
        }
        let note = id_note(id.as_str());
        if self.cached_id()?.as_deref() == Some(id.as_str()) {
            lines.extend(own.iter().find(|entry| **entry == note).cloned());
        } else if self.write_id_cache(id) {
            lines.push(note);
        } else {
            lines.push(format!("id: {}", quoted(id.as_str())));
        }
        match masters {
            Some((hosts, port)) => {
                let listed = hosts.iter().map(|host| quoted(host)).collect::<Vec<_>>().join(", ");
                lines.push(if hosts.len() == 1 {
                    format!("master: {listed}")
                } else {
                    format!("master: [{listed}]")
                });
                lines.extend((port != USUAL_PORT).then(|| format!("master_port: {port}")));
            }
            None => lines.extend(own.into_iter().filter(|entry| entry.starts_with("master"))),
        }
        lines.push("rejected_retry: True".into());
        self.replace_own(&old, &lines)
    }

    /// Says whether Salt will now find `id` in `minion_id`.
    fn write_id_cache(&self, id: &MinionId) -> bool {
        // A master with no `id` is named after this file, and Salt 3008 makes a new key pair for a new name.
        let has_master = ["master", "master.d", "pki/master"].iter().any(|name| {
            let path = self.config_dir.join(name);
            path.is_file() || path.read_dir().is_ok_and(|mut files| files.next().is_some())
        });
        let may_write = self.caches_id
            && self.has_own_id_cache()
            && !self.set_by_operator.contains(&"id")
            && !self.id_cache.is_symlink()
            && !has_master;
        may_write
            && NewFile::with_mode(0o644).write(&self.id_cache, id.as_str()).is_ok()
            && self.cached_id().is_ok_and(|cached| cached.as_deref() == Some(id.as_str()))
    }

    /// A minion with another config folder shares `minion_id` with the usual one.
    fn has_own_id_cache(&self) -> bool {
        let folder = self.id_cache.parent().and_then(|folder| folder.canonicalize().ok());
        folder.is_some() && folder == self.config_dir.canonicalize().ok()
    }

    /// Whether the id in saltward's file keeps Salt from using this minion's `minion_id`.
    pub fn overrules_id_cache(&self) -> bool {
        self.own_id.is_some() && self.has_own_id_cache()
    }

    /// Removes the id that saltward wrote, from wherever it wrote it. Salt's or an operator's stays.
    pub fn forget_own_id(&self) -> Result<()> {
        let Some(old) = text::read(&self.own_file)? else { return Ok(()) };
        let mut entries = entries(&old);
        if self.cached_id()?.is_some_and(|id| entries.contains(&id_note(&id))) {
            durable::remove(&self.id_cache)?;
        }
        entries.retain(|entry| name_of(entry) != "id" && !entry.starts_with(ID_NOTE));
        self.replace_own(&old, &entries)
    }

    /// Drops the lines that would override what an operator has since set in the main file.
    pub fn give_way_to_operator(&self) -> Result<()> {
        text::read(&self.own_file)?.map_or(Ok(()), |old| self.replace_own(&old, &entries(&old)))
    }

    fn replace_own(&self, old: &str, entries: &[String]) -> Result<()> {
        let new: String = entries
            .iter()
            .filter(|entry| !overrides(&self.set_by_operator, entry))
            .flat_map(|entry| [entry, "\n"])
            .collect();
        if new != old {
            durable::make_folder(self.own_file.parent().unwrap_or(Path::new(".")), 0o755)?;
            NewFile::with_mode(0o644).write(&self.own_file, new)?;
        }
        Ok(())
    }
}

/// Each comment, and each option with all the lines of its value.
pub(super) fn entries(text: &str) -> Vec<String> {
    let (mut entries, mut comments) = (Vec::<String>::new(), Vec::new());
    for line in text.lines() {
        if line.is_empty() || line.starts_with('#') {
            comments.push(line);
        } else if let Some(option) =
            entries.last_mut().filter(|_| line.starts_with([' ', '\t']) || line.starts_with("- "))
        {
            option.extend(comments.drain(..).chain([line]).flat_map(|line| ["\n", line]));
        } else {
            entries.extend(comments.drain(..).chain([line]).map(str::to_owned));
        }
    }
    entries.extend(comments.into_iter().map(str::to_owned));
    entries
}

fn id_note(id: &str) -> String {
    format!("{ID_NOTE}{}", quoted(id))
}

fn name_of(entry: &str) -> &str {
    entry.split(':').next().unwrap_or_default()
}

/// The port that saltward wrote belongs to the master that it wrote.
pub(super) fn overrides(set_by_operator: &[&str], entry: &str) -> bool {
    let name = name_of(entry);
    set_by_operator.contains(&name) || (name == "master_port" && set_by_operator.contains(&"master"))
}

/// In single quotes YAML has one escape, and rewrites nothing.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::super::files::tests::folder_with;
    use super::*;

    fn own_lines(config: &MinionConfig) -> Vec<String> {
        std::fs::read_to_string(&config.own_file).unwrap().lines().skip(1).map(str::to_owned).collect()
    }

    #[test]
    fn any_id_is_read_back_as_it_was_written() {
        let folder = folder_with(&[("minion", "root_dir: @")]);
        for id in ["007", "yes", "it's", "a: b #c", "{x}", "null", "é"] {
            MinionConfig::load(folder.path()).unwrap().write_own(&id.parse().unwrap(), None).unwrap();
            assert_eq!(MinionConfig::load(folder.path()).unwrap().current_id().unwrap().unwrap(), id);
        }
    }

    #[test]
    fn only_what_salt_lacks_is_written() {
        for files in [
            [("minion", "id: web1\nmaster: [a, b]"), ("other", "")],
            [("minion", "root_dir: @\nmaster: a"), ("etc/salt/minion_id", "web1\n")],
        ] {
            let folder = folder_with(&files);
            let config = MinionConfig::load(folder.path()).unwrap();
            config.write_own(&"web1".parse().unwrap(), Some((&["c"], 1))).unwrap();
            assert_eq!(own_lines(&config), ["rejected_retry: True"]);
        }
    }

    /// Writes the id web1 where `minion_id` has "image", and gives what that file then holds.
    fn id_cache_after_grant(folder: &str, file: (&str, &str)) -> String {
        let main = format!("{folder}/minion");
        let root = folder_with(&[(&main, "root_dir: @"), ("etc/salt/minion_id", "image"), file]);
        let load = || MinionConfig::load(&root.path().join(folder)).unwrap();
        load().write_own(&"web1".parse().unwrap(), None).unwrap();
        assert_eq!(load().current_id().unwrap().unwrap(), "web1");
        std::fs::read_to_string(load().id_cache).unwrap()
    }

    #[test]
    fn the_id_goes_into_minion_id_unless_another_daemon_reads_that_or_salt_does_not() {
        assert_eq!(id_cache_after_grant("etc/salt", ("other", "")), "web1");
        assert_eq!(id_cache_after_grant("etc/salt2", ("other", "")), "image");
        for file in [
            ("etc/salt/master", ""),
            ("etc/salt/master.d/site.conf", ""),
            ("etc/salt/pki/master/master.pub", ""),
            ("etc/salt/minion.d/site.conf", "minion_id_caching: False"),
        ] {
            assert_eq!(id_cache_after_grant("etc/salt", file), "image", "{file:?}");
        }
    }

    #[test]
    fn only_an_id_that_saltward_wrote_is_forgotten() {
        for (cached, left) in [("image", None), ("web1", Some("web1"))] {
            let root = folder_with(&[("etc/salt/minion", "root_dir: @"), ("etc/salt/minion_id", cached)]);
            let load = || MinionConfig::load(&root.path().join("etc/salt")).unwrap();
            for _ in 0..2 {
                load().write_own(&"web1".parse().unwrap(), None).unwrap();
            }
            load().forget_own_id().unwrap();
            assert_eq!(load().current_id().unwrap().as_deref(), left);
        }
    }

    fn rewritten(main: &str, own: &str) -> Vec<String> {
        let folder = folder_with(&[("minion", main), (PATH, own)]);
        let write = || {
            let config = MinionConfig::load(folder.path()).unwrap();
            config.write_own(&"web1".parse().unwrap(), None).unwrap();
            own_lines(&config)
        };
        let first = write();
        assert_eq!(write(), first);
        first
    }

    #[test]
    fn what_an_operator_added_stays() {
        let added = ["transport: tcp", "# Roles", "grains:", "", "# Not: web", "  id: db"];
        let masters = ["master:", "- a", "- b"];
        let own = [&[HEADING, "id: web1"][..], &masters, &added].concat().join("\r\n");
        let last = ["rejected_retry: True"];
        assert_eq!(rewritten("id: web1", &own), [&added[..], &masters, &last].concat());
        assert_eq!(rewritten("id: web1\nmaster: c", &own), [&added[..], &last].concat());
    }

    #[test]
    fn damaged_text_is_dropped() {
        for damage in ["grains: [", "words", "\0\0", "{a: b}", "a: 1\na: 2", "a: 1\n...", "a: 1\n---"] {
            assert_eq!(rewritten("id: web1", damage), ["rejected_retry: True"], "{damage:?}");
        }
    }

    #[test]
    fn a_master_in_the_main_file_takes_over_from_the_one_that_saltward_wrote() {
        let own = "# Heading\nid: 'web1'\nmaster: 'old'\nmaster_port: 1\n";
        let folder = folder_with(&[("minion", "master: new"), (PATH, own)]);
        let config = MinionConfig::load(folder.path()).unwrap();
        assert_eq!(config.sign_in.masters.as_ref().unwrap()[0].to_string(), "new port 4506");
        config.give_way_to_operator().unwrap();
        assert_eq!(own_lines(&config), ["id: 'web1'"]);
    }
}
