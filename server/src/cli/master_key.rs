//! `saltward master key`.

use std::fmt::Write;

use saltward_base::text::printable;

use super::render::Render;
use crate::api::{MasterKey, MinionGroup};
use crate::model::MasterKeyHold;

/// `--json` has more.
const MAX_IDS_SHOWN: usize = 20;

impl Render for MasterKey {
    fn render(&self) -> String {
        let mut lines = match self.fingerprint.as_ref().zip(self.since) {
            Some((fingerprint, since)) => format!("key       {fingerprint}\nsince     {since}\n"),
            None => "key       unknown, until the running master has shown it\n".to_owned(),
        };
        if let Some(former) = &self.former {
            writeln!(lines, "former    {former}").ok();
        }
        writeln!(lines, "agents    {} of {} have it", self.agents_with_key, self.agents).ok();
        let pace = match self.hold {
            None => format!("at most {} a minute", self.restarts_per_minute),
            Some(MasterKeyHold::Paused) => "none: saltward is paused".to_owned(),
            Some(MasterKeyHold::DryRun) => "none: this is a dry run".to_owned(),
            Some(MasterKeyHold::MastersDiffer) => "none: the masters have different keys".to_owned(),
            Some(MasterKeyHold::KeyUnknown | MasterKeyHold::Unknown) => "none".to_owned(),
        };
        writeln!(lines, "restarts  {pace}").ok();
        lines += &section("Not signed in since the change", &self.not_signed_in);
        lines + &section("Would not follow a change", &self.would_not_follow)
    }
}

fn section(heading: &str, groups: &[MinionGroup]) -> String {
    if groups.is_empty() {
        return String::new();
    }
    let mut lines = format!("\n{heading}:\n");
    for MinionGroup { count, ids, message, .. } in groups {
        let shown: Vec<_> = ids.iter().take(MAX_IDS_SHOWN).map(ToString::to_string).collect();
        let more = match count.saturating_sub(shown.len()) {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        writeln!(lines, "  {}: {}{more}", printable(message), shown.join(", ")).ok();
    }
    lines
}
