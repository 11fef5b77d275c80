//! `minion.d/saltward.conf`: the one file of Salt's config that saltward writes.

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

/// What saltward would have the minion use, where Salt lacks it.
#[derive(Debug)]
pub struct OwnSettings<'a> {
    pub id: &'a MinionId,
    /// Host and port. `None` leaves a minion that already finds its master alone.
    pub master: Option<(&'a str, u16)>,
}

impl MinionConfig {
    /// Makes saltward's file hold just what the operator's files lack. It is public in 0.1.0, and so stays.
    pub fn write_own(&self, settings: &OwnSettings<'_>) -> Result<()> {
        self.write_own_for(
            settings.id,
            settings.master.as_ref().map(|(host, port)| (std::slice::from_ref(host), *port)),
        )
    }

    /// The same, for one master or several.
    pub fn write_own_for(&self, id: &MinionId, masters: Option<(&[&str], u16)>) -> Result<()> {
        let old = text::read(&self.own_file)?.unwrap_or_default();
        let mut lines = vec![HEADING.to_owned()];
        // Lines that someone added stay, since the minion may need them. Damaged lines are dropped.
        let (own, added): (Vec<_>, Vec<_>) = entries(&old)
            .into_iter()
            .partition(|entry| entry.starts_with(HEADING) || OPTIONS.contains(&name_of(entry)));
        if files::parse(&format!("{}\nid: any", added.join("\n"))).is_ok() {
            lines.extend(added);
        }
        // Where `minion_id` has it, the id stays there, so that an operator can still change it there.
        if self.cached_id()?.as_deref() != Some(id.as_str()) {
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
            let settings = OwnSettings { id: &id.parse().unwrap(), master: None };
            MinionConfig::load(folder.path()).unwrap().write_own(&settings).unwrap();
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
            config.write_own(&OwnSettings { id: &"web1".parse().unwrap(), master: Some(("c", 1)) }).unwrap();
            assert_eq!(own_lines(&config), ["rejected_retry: True"]);
        }
    }

    fn rewritten(main: &str, own: &str) -> Vec<String> {
        let folder = folder_with(&[("minion", main), (PATH, own)]);
        let write = || {
            let config = MinionConfig::load(folder.path()).unwrap();
            config.write_own_for(&"web1".parse().unwrap(), None).unwrap();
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
